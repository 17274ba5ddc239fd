"""An installed Weft, used from outside the checkout."""

import re
import socket
from contextlib import ExitStack

import pytest

from support import CPUS, NULL_DEVICE, ROOT, check_echo, need, receive_all, rig_for, run
from tools import api_reference
from tools.program import Program

DECLARED = re.compile(r"^(?!typedef|static|#| |/)[\w *]+\b(weft_\w+)[(;]", re.M)
NO_HINTS = {"LD_LIBRARY_PATH": ""}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("install")
    run("meson", "setup", scratch / "build", ROOT, "--prefix", scratch, "--libdir", "lib",
        "--buildtype", "release", "-Dtests=disabled", "-Ddebug=false", check=True)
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


def test_an_installed_program_finds_its_library_and_module(prefix):
    need("dpdk")
    with Program([prefix / "bin/weft-httpd", "--listen", "bypass::80", "--cpus", str(CPUS[0]),
                  *NULL_DEVICE], NO_HINTS) as server:
        assert server.line(msg="ready")["driver"] == "dpdk"


@pytest.mark.parametrize("library, scope", [("libweft.so", "--dynamic"), ("libweft.a", "-g")])
def test_exactly_what_the_headers_declare_is_exported(prefix, library, scope):
    listing = run("nm", scope, "--defined-only", prefix / "lib" / library).stdout
    exported = {line.split()[2] for line in listing.splitlines() if len(line.split()) == 3}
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
                                  for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
                                  if programs_in(page)])
def test_the_code_in_the_docs_builds(prefix, page):
    for code in programs_in(page):
        build(prefix, code)


@pytest.mark.parametrize("step, replies", [(1, b"a\nb\n"), (2, b"1 a\n2 b\n"),
                                           (3, b"a\nb\ntick\n")])
def test_the_tutorials_servers_answer(prefix, step, replies):
    need("root")
    with rig_for("epoll") as rig:
        server = rig.start(build(prefix, programs_in("docs/tutorial.md")[step - 1]))
        with rig.connect((rig.ip, 7000)) as client:
            client.sendall(b"a\nb\n")
            assert client.makefile("rb").read(len(replies)) == replies
        server.stop()


def test_the_tutorials_fan_out_takes_the_first_answer_or_gives_up(prefix):
    need("root")
    code = programs_in("docs/tutorial.md")[3]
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
    page = (ROOT / "docs/api.md").read_text()
    assert page == api_reference.page() + "\n", "run ./dev docs"
    for header in (ROOT / "include/weft").iterdir():
        assert [name for name in DECLARED.findall(header.read_text()) if name not in page] == []
