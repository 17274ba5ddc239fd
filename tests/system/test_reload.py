"""weft-reload, with a socket in systemd's place. tests/deploy has the real one."""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import BUILD, HTTPD, PROGRAMS, get, port_of
from harness.program import Program, wait_for

RELOAD = BUILD / "deploy/weft-reload"


@pytest.fixture
def service():
    """A running server, a way to reload it, and what systemd has heard since it was ready."""
    notices = []

    def heard():
        with suppress(BlockingIOError):
            while True:
                notices.extend(systemd.recv(4096, socket.MSG_DONTWAIT).decode().split("\n"))
        return notices

    def main_pids():
        return [int(line[8:]) for line in heard() if line.startswith("MAINPID=")]

    def reload(*command, **more):
        given = env | {"MAINPID": str(server.process.pid), "WEFT_LISTEN": f"127.0.0.1:{port}"}
        with Program([RELOAD, *command], given | more) as reloader:
            return reloader.process.wait(20), reloader.log()

    def answers():
        with socket.create_connection(("127.0.0.1", port), 20) as client:
            return get(client, "/plaintext") == "Hello, World!"

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(os.environ["WEFT_RUNTIME_DIR"] + "/notify")
        env = {"NOTIFY_SOCKET": systemd.getsockname()}
        watchdog = {"WATCHDOG_USEC": "4000000"}
        with Program([HTTPD, "--listen", "127.0.0.1:0"], env | watchdog) as server:
            port = port_of(server)
            wait_for(main_pids, "READY")
            notices.clear()
            yield SimpleNamespace(old=server.process, reload=reload, answers=answers, heard=heard,
                                  main_pids=main_pids)
            for pid in main_pids():
                os.kill(pid, signal.SIGKILL)


def test_the_successor_becomes_the_main_process_and_feeds_the_watchdog(service):
    status, log = service.reload(HTTPD)
    assert status == 0, log
    assert len(service.main_pids()) == 1
    assert service.old.wait(20) == 0
    feeds = service.heard().count("WATCHDOG=1")
    wait_for(lambda: service.heard().count("WATCHDOG=1") > feeds, "the watchdog")
    assert service.answers() and "STOPPING=1" not in service.heard()


@pytest.mark.parametrize("command, cause", [
    ([HTTPD, "--drain", "soon"], "--drain: expected"),
    ([HTTPD, "--root", "/no/such/directory"], "/no/such/directory"),
    ([PROGRAMS / "phases", "--fail", "ready"], "is=ready"),
    (["no-such-program"], "no-such-program: not found")])
def test_a_successor_that_fails_leaves_the_service_running(service, command, cause):
    status, log = service.reload(*command)
    assert status == 1 and cause in log and "ended before it was ready" in log
    assert set(service.heard()) <= {"WATCHDOG=1"}
    assert service.answers()


def test_a_successor_that_hangs_is_ended(service, tmp_path):
    status, log = service.reload("sh", "-c", f"echo $$ >{tmp_path}/pid; exec sleep 60",
                                 RELOAD_TIMEOUT="1")
    assert status == 1 and "not ready in 1s" in log
    command_line = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")

    def has_ended():
        with suppress(FileNotFoundError, ProcessLookupError):
            return not command_line.read_text()
        return True

    wait_for(has_ended, "its end")
    assert service.answers()


@pytest.mark.parametrize("variable, value, cause", [("RELOAD_TIMEOUT", "1m", "number of seconds"),
                                                    ("MAINPID", "", "no service")])
def test_wrong_use_is_named(service, variable, value, cause):
    status, log = service.reload(HTTPD, **{variable: value})
    assert status == 1 and cause in log and not service.main_pids()


def test_a_program_that_only_inherits_the_variable_leaves_its_own_file_alone(tmp_path):
    script = 'exec "$0" 3>"$1"'
    with Program(["sh", "-c", script, PROGRAMS / "phases", tmp_path / "file"],
                 {"WEFT_READY_FD": "3"}) as child:
        child.line(**{"is": "ready too"})
        time.sleep(0.1)
        child.stop()
    assert (tmp_path / "file").read_text() == ""
