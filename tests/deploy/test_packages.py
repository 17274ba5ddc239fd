"""The Debian packages, each installed by apt into a new, minimal Debian."""

import shutil
from pathlib import Path

import pytest

import consumers
from debian_root import Root, bootstrap
from support import NULL_DEVICE, errors_in, get, need, rig_for, run


@pytest.fixture(scope="module")
def base(packages, tmp_path_factory):
    need("root")
    path = tmp_path_factory.mktemp("debian")
    suite = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").stdout.strip()
    bootstrap(suite, path)
    for name, package in packages.items():
        shutil.copy(package, path / f"debs/{name}.deb")
    yield path
    shutil.rmtree(path)


@pytest.fixture
def root(base, tmp_path):
    run("cp", "--archive", base, tmp_path / "root", check=True)
    yield Root(tmp_path / "root")
    shutil.rmtree(tmp_path / "root")


def test_the_minimal_server_builds_and_serves(root):
    root.install("./libweft1.deb ./libweft-dev.deb gcc pkg-config cmake ninja-build")
    consumers.write_cmake_project(root.path / "srv")
    root.run(f"cd /srv; {consumers.recipe('sh', 'pkg-config')} {consumers.CMAKE_BUILD}; "
             "cc echo.c $(pkg-config --cflags weft) -l:libweft.a -Wl,--as-needed "
             "$(pkg-config --static --libs weft) -o static")
    assert "libweft" not in root.run("ldd /srv/static")
    for server in ("/srv/echo", "/srv/build/echo", "/srv/static"):
        for driver in ("io_uring", "xdp-1q-1r"):
            consumers.check_server(*root.enter, server, driver=driver)

    assert "librte" not in root.run("dpkg-query --show")
    assert "weft-dpdk" in errors_in(run(*root.enter, "/srv/echo", *NULL_DEVICE))[0]["msg"]
    root.install("./weft-dpdk.deb 'librte-net-af-packet[0-9]*'")
    for server in ("/srv/echo", "/srv/static"):
        consumers.check_server(*root.enter, server, driver="dpdk-1q-1r")


def test_the_programs_serve_and_a_purge_leaves_nothing(root):
    root.install("./libweft1.deb ./weft.deb")
    assert root.run("id -un weft") == "weft\n"
    for program in root.path.glob("usr/*bin/weft*"):
        assert "(Weft " in root.run(f"{program.name} --version")
    with rig_for("io_uring") as rig:
        rig.start(*root.enter, "weft-httpd")
        with rig.connect((rig.ip, 8080)) as client:
            assert get(client, "/plaintext") == "Hello, World!"

    root.run("apt-get purge -y weft libweft1")
    assert [Path("/", left.relative_to(root.path)) for top in ("etc", "usr")
            for left in (root.path / top).rglob("*weft*")] == []
