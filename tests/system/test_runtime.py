"""Shutdown, crashes and limits, seen from outside the process."""

import errno
import signal
import socket
import time
from pathlib import Path

import pytest

from support import (CPUS, DRIVERS, HTTPD, KERNEL_DRIVERS, PROGRAMS, errors_in, get, need, port_of,
                     read_reply, receive_all, rig_for, run)
from harness.program import Program, parse_log, wait_for

SCENARIO = PROGRAMS / "scenario"
GUARDS = {"regions": [], "mappings": [PROGRAMS / "deny", "guard_regions", str(errno.EINVAL)]}


def begin_sleep(rig, address, milliseconds):
    """Once the first reply is back, the second request is in its handler."""
    client = rig.connect(address)
    client.sendall(b"GET /json HTTP/1.1\r\nHost: a\r\n\r\n"
                   b"GET /sleep?ms=%d HTTP/1.1\r\nHost: a\r\n\r\n" % milliseconds)
    read_reply(client)
    return client


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_signal_closes_idle_connections_and_lets_requests_finish(driver, number):
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD)
        with rig.connect(address) as idle, begin_sleep(rig, address, 500) as busy:
            get(idle, "/json")
            server.process.send_signal(number)
            assert receive_all(idle) == b""
            head, body = read_reply(busy)
            assert "Connection: close" in head and body == b"Slept 500 ms\n"
            assert receive_all(busy) == b""
            assert server.process.wait(20) == 0


@pytest.mark.parametrize("driver", DRIVERS)
def test_requests_that_outlast_the_drain_are_reset(driver):
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD, "--drain", "50ms")
        with begin_sleep(rig, address, 60000) as busy:
            server.stop()
            with pytest.raises(ConnectionResetError):
                busy.recv(1)


def test_a_second_signal_exits_at_once():
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD)
        with begin_sleep(rig, address, 60000):
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: rig.run("nc", "-z", *address).returncode, "the listener to close")
            time.sleep(0.1)  # sooner, it would be the same signal delivered twice
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(20) == 1


def test_state_is_set_up_before_the_first_handler_and_torn_down_after_the_last():
    with Program([SCENARIO, "order"]) as server:
        with socket.create_connection(("127.0.0.1", port_of(server)), 20):
            server.line(msg="handler began")
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.1)
        assert server.process.wait(20) == 0
        events = [line["msg"] for line in parse_log(server.log()) if "fix" not in line]
    assert events == [*["setup"] * len(CPUS), "ready", "handler began", "handler ended", "served",
                      *["teardown"] * len(CPUS), "stopped"]


def test_a_stuck_reactor_is_named():
    with Program([SCENARIO, "hang", "--drain", "0"]) as program:
        program.line(msg="ready")
        program.process.send_signal(signal.SIGTERM)
        assert program.process.wait(20) == 1
        assert program.line(level="error")["reactor"] == "0"


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_stopping_at_any_moment_with_overfull_rings(driver):
    need(driver, "two CPUs")
    done = run(SCENARIO, "stop-during-flood", "--times", "200", "--driver", driver)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("how", ["recurse", "leap"])
def test_a_stack_overflow_names_the_fiber(how, guard):
    done = run(*GUARDS[guard], SCENARIO, how)
    assert done.returncode == -signal.SIGSEGV
    assert [(line["msg"], line["fiber"]) for line in errors_in(done)] == [("stack overflow",
                                                                           "the culprit")]


def test_touching_another_reactors_connection_aborts():
    need("two CPUs")
    done = run(SCENARIO, "touch-from-afar")
    assert done.returncode == -signal.SIGABRT
    assert "weft_write was given an object that belongs to another reactor" in done.stderr


@pytest.mark.parametrize("guard", GUARDS)
def test_100000_fibers_park_or_spawn_names_the_limit(guard):
    with Program([*GUARDS[guard], SCENARIO, "crowd", "--cpus", str(CPUS[0]),
                  "--stall", "0"]) as server:
        with socket.create_connection(("127.0.0.1", port_of(server)), 60) as client:
            parked = int(get(client, "/park"))
            limit = int(Path("/proc/sys/vm/max_map_count").read_text())
            if guard == "mappings" and limit < 200_000:
                assert limit // 2 - 2000 < parked < limit // 2
            if parked < 100_000:
                assert "vm.max_map_count" in server.line(level="warning")["msg"]
            assert get(client, "/end") == "0"
            assert int(get(client, "/park")) == parked
        server.stop()


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_an_idle_server_stays_asleep(driver):
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD)
        with rig.connect(address) as client:
            get(client, "/json")
            time.sleep(1)
        assert 0 < server.stop()["sleeps"] < 60
