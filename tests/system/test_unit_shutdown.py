"""The order of start-up and shutdown, its deadlines, and what systemd hears."""

import resource
import signal
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support import CPUS, KERNEL_DRIVERS, PROGRAMS, need, port_of, receive_all, run
from harness.program import Program, parse_log, wait_for

PHASES = [PROGRAMS / "phases", "--cpus", str(CPUS[0])]
STOPPED = ["stopped first", "stopped", "exit handler"]


def events_in(log):
    return [line["is"] for line in parse_log(log) if line["msg"] == "event"]


@contextmanager
def serving(*options, env=None):
    """Gives the program, and a function that begins a request."""
    with Program([*PHASES, *options], env) as server, ExitStack() as clients:
        def ask(letter):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", port), 20))
            client.sendall(letter)
            assert client.recv(1) == letter
            return client

        port = port_of(server)
        server.line(**{"is": "ready too"})
        yield server, ask


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_the_order_across_threads(driver):
    need(driver)
    with serving("--driver", driver, "--shutdown-delay", "500ms", "--drain", "1s") as (server, ask):
        idle, request, endless = ask(b"i"), ask(b"r"), ask(b"c")
        server.process.send_signal(signal.SIGTERM)
        server.line(**{"is": "not-ready"})
        ask(b"t")
        assert receive_all(idle) == b""
        with pytest.raises(ConnectionRefusedError):
            ask(b"i")
        request.sendall(b"!")
        assert receive_all(request) == b""
        with pytest.raises(ConnectionResetError):
            endless.recv(1)
        assert server.process.wait(20) == 0
        events = events_in(server.log())
        readiness = {line["is"]: line["ready"] for line in parse_log(server.log()) if "is" in line}
    assert events.index("draining") < events.index("task ended") < events.index("teardown")
    events.remove("task ended")
    assert events == ["starting", "started", "start", "ready", "ready too", "not-ready", "draining",
                      "request finished", "cancelling", "handler cancelled", "finishing",
                      "teardown", "stopping", *STOPPED]
    assert [event for event in events if readiness[event] == "yes"] == ["ready", "ready too"]


@pytest.mark.parametrize("letter, options, culprit", [
    (b"l", [], {"reactor": "0", "fiber": "handler"}),
    (b"T", [], {"pool": "default"}),
    (b"c", ["--hang", "cancelling"], {"hook": "cancelling"})])
def test_what_is_stuck_is_named_and_nothing_is_cleaned_up(letter, options, culprit):
    with serving("--drain", "0", "--stall", "250ms", *options) as (server, ask):
        client = ask(letter)
        if "pool" in culprit:
            server.line(**{"is": "task began"})
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(10) == 1
        server.line(level="error", msg="shutdown ran out of time", **culprit)
        assert not {"teardown", *STOPPED} & set(events_in(server.log()))
        with pytest.raises(ConnectionResetError):
            client.recv(1)


@pytest.mark.parametrize("descriptors_left", [True, False])
def test_a_second_signal_cuts_the_delay_short_and_resets(descriptors_left):
    with serving("--shutdown-delay", "1m") as (server, ask):
        client = ask(b"c")
        if not descriptors_left:
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, 3))
        server.process.send_signal(signal.SIGTERM)
        server.line(**{"is": "not-ready"})
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 1
        with pytest.raises(ConnectionResetError):
            client.recv(1)


@pytest.mark.parametrize("phase, events", [
    ("starting", ["starting"]),
    ("started", ["starting", "started", "not-ready", "draining", "cancelling", "finishing",
                 "stopping"]),
    ("ready", ["starting", "started", "start", "ready", "not-ready", "draining", "cancelling",
               "finishing", "teardown", "stopping"])])
def test_a_hook_that_fails_at_start_stops_the_program(phase, events):
    done = run(*PHASES, "--fail", phase)
    assert (done.returncode, events_in(done.stderr)) == (1, events + STOPPED)
    assert f'msg="a hook failed: Input/output error" phase={phase}' in done.stderr


def test_a_hook_that_fails_at_shutdown_changes_only_the_status():
    with serving("--fail", "draining") as (server, _):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 1
        assert events_in(server.log())[-4:] == ["stopping", *STOPPED]


def test_systemd_hears_ready_and_stopping_and_no_watchdog_during_a_stall(tmp_path):
    def heard():
        notices = []
        with suppress(BlockingIOError):
            while True:
                notices.append(systemd.recv(4096, socket.MSG_DONTWAIT).decode())
        return notices

    def is_silent():
        heard()
        time.sleep(0.5)
        return not heard()

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "400000"}
        with serving("--drain", "1m", "--stall", "250ms", env=env) as (server, ask):
            wait_for(lambda: f"READY=1\nMAINPID={server.process.pid}" in heard(), "READY")
            wait_for(lambda: "WATCHDOG=1" in heard(), "the watchdog")
            ask(b"l")
            wait_for(is_silent, "the watchdog to starve")
            server.process.send_signal(signal.SIGTERM)
            state, extension = wait_for(heard, "STOPPING")[0].split("\nEXTEND_TIMEOUT_USEC=")
            assert state == "STOPPING=1" and 60e6 < int(extension) <= 90e6
