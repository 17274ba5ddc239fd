"""An installed Weft, used from outside the checkout."""

import json
import re
import socket
from contextlib import ExitStack

import pytest

import consumers
from support import CPUS, NULL_DEVICE, ROOT, check_echo, need, receive_all, rig_for, run
from tools import api_reference
from harness.program import Program

DECLARED = re.compile(r"^(?!typedef|static|inline|WEFT_INLINE|#| |/)[\w *]+\b(weft_\w+)[(;]", re.M)
NO_HINTS = {"LD_LIBRARY_PATH": ""}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("install")
    run("meson", "setup", scratch / "build", ROOT, "--prefix", scratch, "--libdir", "lib",
        "--buildtype", "release", "-Ddevelopment=false", "-Ddebug=false", check=True)
    run("meson", "install", "-C", scratch / "build", seconds=600, check=True)
    return scratch


@pytest.mark.parametrize("flags", [
    "$(pkg-config --cflags --libs weft)",
    "$(pkg-config --cflags weft) lib/libweft.a -Wl,--as-needed $(pkg-config --static --libs weft)"])
def test_the_minimal_server_builds_and_serves(prefix, flags):
    need("root")  # for a network in which port 7000 is free and private
    run("sh", "-c", f"cc -Wall -Werror {ROOT}/examples/minimal.c {flags} -o server", cwd=prefix,
        env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}, check=True)
    assert ("libweft" in run("ldd", prefix / "server").stdout) == ("libweft.a" not in flags)
    for driver in ("epoll", "dpdk-1q-1r"):
        with rig_for(driver) as rig:
            rig.start("env", "LD_LIBRARY_PATH=", prefix / "server")
            check_echo(rig.connect((rig.ip, 7000)), 100_000)


def test_cmake_finds_it_through_pkg_config(prefix, tmp_path):
    need("root")
    consumers.write_cmake_project(tmp_path)
    consumers.shell(consumers.CMAKE_BUILD, tmp_path, PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    assert "-fstack-clash-protection" in (tmp_path / "build/build.ninja").read_text()
    consumers.check_server(tmp_path / "build/echo")


def test_a_subproject_adds_only_the_library_and_leaves_the_parent_alone(tmp_path):
    """tests/deploy builds it too."""
    def introspect(what):
        return json.loads(run("meson", "introspect", what, tmp_path / "build").stdout)

    consumers.write_meson_project(tmp_path)
    consumers.shell("meson setup build --auto-features enabled -Dweft:dpdk=auto -Dweft:xdp=auto "
                    "-Dweft:ebpf=auto", tmp_path)
    targets = {target["name"]: target for target in introspect("--targets")}
    assert [name for name in targets if targets[name]["type"] == "executable"] == ["echo"]
    assert not {"cmocka", "libuv", "ncursesw", "libpcap"} & {
        dependency["name"] for dependency in introspect("--dependencies")}
    options = {option["name"]: option["value"] for option in introspect("--buildoptions")}
    assert {"buildtype": "debug", "c_std": "c99", "warning_level": "1"}.items() <= options.items()
    flags = targets["echo"]["target_sources"][0]["parameters"]
    assert "-fstack-clash-protection" in flags
    assert not {"-D_GNU_SOURCE", "-Wshadow", "-Wextra", "-O3"} & set(flags)


def test_one_version_is_everywhere(prefix):
    version = run("pkg-config", "--modversion", prefix / "lib/pkgconfig/weft.pc").stdout.strip()
    assert (ROOT / "debian/changelog").read_text().startswith(f"weft ({version}) ")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
    macros = re.findall(r"#define WEFT_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)",
                        (prefix / "include/weft/version.h").read_text())
    assert ".".join(macros) == version
    [symbols] = ROOT.glob("debian/*.symbols")
    soname = symbols.read_text().split()[0]
    assert f"soname: [{soname}]" in run("readelf", "-d", prefix / "lib/libweft.so").stdout
    for program in prefix.glob("*bin/*"):
        done = run(program, "--version", env=NO_HINTS)
        assert (done.returncode, done.stdout) == (0, f"{program.name} (Weft {version})\n")


def test_each_program_has_a_manual_page_with_its_options(prefix):
    for program in prefix.glob("*bin/*"):
        [page] = prefix.glob(f"share/man/man?/{program.name}.?")
        shown = run("man", "--warnings", "--local-file", page, env={"LC_ALL": "C"})
        assert (shown.returncode, shown.stderr) == (0, "")
        assert re.search(rf"^NAME\n +{program.name} +- +(?!manual +page)", shown.stdout, re.M)
        for option in re.findall(r"^  (--[\w-]+)", run(program, "--help").stdout, re.M):
            assert re.search(rf"^ +{option}\b", shown.stdout, re.M), (program.name, option)


@pytest.mark.parametrize("unit, capabilities", [
    ("weft", set()),
    ("weft-xdp", {"NET_ADMIN", "NET_RAW", "IPC_LOCK"}),
    ("weft-dpdk", {"IPC_LOCK"})])
def test_systemd_accepts_the_unit_and_finds_it_confined(prefix, unit, capabilities):
    path = prefix / f"lib/systemd/system/{unit}@.service"
    verified = run("systemd-analyze", "verify", path, env={"MANPATH": str(prefix / "share/man")})
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    rated = run("systemd-analyze", "security", "--offline=yes", "--threshold=25", path)
    assert rated.returncode == 0, rated.stdout + rated.stderr
    for setting in ("CapabilityBoundingSet", "AmbientCapabilities"):
        granted = " ".join(re.findall(rf"^{setting}=(.*)", path.read_text(), re.M))
        assert set(re.findall(r"CAP_(\w+)", granted)) == {"NET_BIND_SERVICE", "BPF"} | capabilities


def test_an_installed_program_finds_its_library_and_module(prefix):
    need("dpdk")
    with Program([prefix / "bin/weft-httpd", "--listen", "bypass::80", "--cpus", str(CPUS[0]),
                  *NULL_DEVICE], NO_HINTS) as server:
        assert server.line(msg="ready")["driver"] == "dpdk"


@pytest.mark.parametrize("library, scope", [("libweft.so", "--dynamic"), ("libweft.a", "-g")])
def test_exactly_what_the_headers_declare_is_exported(prefix, library, scope):
    listing = run("nm", scope, "--defined-only", prefix / "lib" / library).stdout
    exported = set(re.findall(r" [^A] (\w+)(?:@@WEFT_[\d.]+)?$", listing, re.M))
    headers = "".join(path.read_text() for path in (prefix / "include/weft").iterdir())
    assert exported == set(DECLARED.findall(headers))


def test_each_header_stands_alone_in_strict_c(prefix):
    for header in (prefix / "include/weft").iterdir():
        done = run("cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc", "-",
                   "-I", prefix / "include", input=f"#include <weft/{header.name}>\n")
        assert done.returncode == 0, done.stderr


def programs_in(page):
    blocks = re.findall(r"```c\n(.*?)```", (ROOT / page).read_text(), re.S)
    return [code for code in blocks if "int main(" in code]


def build(prefix, code):
    done = run("sh", "-c", "cc -Wall -Werror -xc - $(pkg-config --cflags --libs weft)", input=code,
               cwd=prefix, env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")})
    assert done.returncode == 0, done.stderr
    return prefix / "a.out"


@pytest.mark.parametrize("page", [page.relative_to(ROOT).as_posix()
                                  for page in [ROOT / "README.md", *ROOT.glob("docs/*/*.md")]
                                  if programs_in(page)])
def test_the_code_in_the_docs_builds(prefix, page):
    for code in programs_in(page):
        build(prefix, code)


@pytest.mark.parametrize("step, replies", [(1, b"a\nb\n"), (2, b"1 a\n2 b\n"),
                                           (3, b"a\nb\ntick\n")])
def test_the_tutorials_servers_answer(prefix, step, replies):
    need("root")
    with rig_for("epoll") as rig:
        server = rig.start(build(prefix, programs_in("docs/guide/tutorial.md")[step - 1]))
        with rig.connect((rig.ip, 7000)) as client:
            client.sendall(b"a\nb\n")
            assert client.makefile("rb").read(len(replies)) == replies
        server.stop()


def test_the_tutorials_fan_out_takes_the_first_answer_or_gives_up(prefix):
    need("root")
    code = programs_in("docs/guide/tutorial.md")[3]
    with rig_for("epoll") as rig, ExitStack() as stack:
        with rig.on_peer():
            silent, quick = (stack.enter_context(socket.create_server((rig.ip, port)))
                             for port in (7001, 7003))
        rig.start(build(prefix, code.replace("200 * WEFT_MILLISECOND", "2 * WEFT_SECOND")))
        with rig.connect((rig.ip, 7000)) as client, quick.accept()[0] as answering:
            answering.sendall(b"first\n")
            assert receive_all(client) == b"first\n"
        with rig.connect((rig.ip, 7000)) as client, pytest.raises(ConnectionResetError):
            client.recv(1)


def test_the_api_reference_is_what_the_headers_say():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert page == api_reference.page() + "\n", "run ./dev docs"
    for header in (ROOT / "include/weft").iterdir():
        assert [name for name in DECLARED.findall(header.read_text())
                if name.removesuffix("_sized") not in page] == []
