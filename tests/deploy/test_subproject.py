"""Weft inside another meson project, from a git URL."""

import pytest

import consumers
from support import need


@pytest.mark.parametrize("options", ["--werror", "--buildtype release -Db_lto=true"])
def test_the_minimal_server_builds_serves_and_installs(tmp_path, options):
    need("root", "dpdk")
    consumers.write_meson_project(tmp_path)
    consumers.shell(f"meson setup build --force-fallback-for weft --prefix {tmp_path}/prefix "
                    f"--libdir lib {options} && meson install -C build", tmp_path)
    assert [path.name for path in tmp_path.glob("prefix/*bin/*")] == ["echo"]
    for driver in ("io_uring", "xdp-1q-1r", "dpdk-1q-1r"):
        consumers.check_server(tmp_path / "build/echo", driver=driver)
    consumers.shell("rm -r build", tmp_path)
    consumers.check_server(f"LD_LIBRARY_PATH={tmp_path}/prefix/lib", tmp_path / "prefix/bin/echo",
                           driver="dpdk-1q-1r")
