"""Weft inside a program that owns its main. That program checks its own signals and limits."""

import errno
import socket
import subprocess

import pytest

from harness.program import parse_log
from support import CPUS, DRIVERS, PROGRAMS, endpoint, errors_in, get, rig_for, run

EMBEDDED = PROGRAMS / "embedded"
ONE_CPU = ["cpus", CPUS[0]]


def result_of(done):
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@pytest.mark.parametrize("driver", DRIVERS)
def test_it_serves_until_the_program_stops_it(driver):
    with rig_for(driver) as rig:
        server = rig.start(EMBEDDED, "serve", "listen", endpoint(rig.ip, 80))
        with rig.connect((rig.ip, 80)) as client:
            assert get(client, "/") == "embedded"
        rig.check_path(server.stop())


def test_it_starts_again_and_ignores_the_environment():
    done = run(EMBEDDED, "repeat", "CPUS", f" {CPUS[0]}\n",
               env={"WEFT_DRIVER": "none", "WEFT_DRIVR": "none"})
    assert result_of(done) == 1
    assert [line["msg"] for line in parse_log(done.stderr)] == [
        "ready", "a runtime is running already", "stopped"] * 3


@pytest.mark.parametrize("settings, error, cause", [
    (["drivr", "epoll"], errno.EINVAL, "unknown setting 'drivr': did you mean 'driver'?"),
    (["drain", "soon"], errno.EINVAL, "--drain: expected"),
    (["takeover"], errno.EINVAL, "the setting 'takeover' needs a value"),
    (["listen", "192.0.2.1:80"], errno.EADDRNOTAVAIL, "192.0.2.1:80")])
def test_a_failure_to_start_is_returned_with_one_message(settings, error, cause):
    done = run(EMBEDDED, "serve", *settings)
    assert result_of(done) == -error
    [line] = errors_in(done)
    assert cause in line["msg"]


def test_systemd_is_left_to_the_program(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0weft-notify-" + tmp_path.name)
        result_of(run(EMBEDDED, "repeat", env={"NOTIFY_SOCKET": "@weft-notify-" + tmp_path.name}))
        with pytest.raises(BlockingIOError):
            systemd.recv(100, socket.MSG_DONTWAIT)


def test_a_stall_is_reported_without_a_signal():
    with subprocess.Popen([EMBEDDED, "compute", "stall", "20ms", *map(str, ONE_CPU)], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as program:
        _, stall = parse_log(program.stderr.readline() + program.stderr.readline())
        assert program.communicate("\n", timeout=30)[0] == "7\n"
    assert (stall["msg"], stall["state"], stall["fiber"]) == (
        "a reactor has stalled", "computing", "start")


def test_a_stuck_fiber_does_not_end_the_process():
    done = run(EMBEDDED, "stick", "drain", 0, *ONE_CPU)
    assert result_of(done) == -errno.ETIMEDOUT
    assert errors_in(done)[0]["msg"] == "shutdown ran out of time"
