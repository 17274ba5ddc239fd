"""Runs the cmocka programs in tests/unit."""

import re

import pytest

from support import BUILD, CPUS, KERNEL_DRIVERS, NULL_DEVICE, PROGRAMS, UNIT, need, run
from harness import rigs

IN_RUNTIME = ["conn", "server", "socket_options", "udp"]


def check(name, *options, prefix=()):
    done = run(*prefix, UNIT / f"test_{name}", *options)
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["timer", "queue", "text", "http_parser", "owner", "ip", "ipv6",
                                  "fragments", "scoreboard", "congestion", "tcp", "tcp_receive",
                                  "tcp_send", "tcp_loss", "tcp_reordering", "tcp_defence",
                                  "tcp_transfer", "multicast", "igmp_mld", "fiber", "histogram",
                                  "rfc2544"])
def test_part(name):
    check(name)


@pytest.mark.parametrize("name", ["sim", "sim_tcp", "sim_bbr", "sim_multicast", "sim_options",
                                  "scheduling"])
def test_in_simulation(name):
    check(name)


def test_every_simulated_seed_delivers_and_gives_everything_back():
    done = run(PROGRAMS / "sim_seeds", 1, 400)
    assert done.returncode == 0 and done.stdout.count(" ok\n") == 400, done.stdout + done.stderr
    totals = dict(field.split("=") for field in done.stdout.splitlines()[-1].split())
    assert [name for name, total in totals.items() if int(total) <= 0] == ["failures"]


def test_fibers_on_a_kernel_without_guard_regions():
    check("fiber", prefix=[PROGRAMS / "deny", "guard_regions", "22"])


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_reactors_across_threads(driver):
    need(driver, "two CPUs")
    check("reactor", "--driver", driver)


@pytest.mark.parametrize("reactors", [1, 2])
@pytest.mark.parametrize("name", ["chan", "sync", "continuation", "colour"])
def test_fibers_together_across_threads(name, reactors):
    need(*(["two CPUs"] if reactors == 2 else []))
    check(name, "--cpus", ",".join(map(str, CPUS[:reactors])))


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("name", IN_RUNTIME)
def test_on_kernel_driver(name, driver, host):
    need(driver)
    check(name, "--driver", driver, "--host", host)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("name", ["conn", "server"])
def test_with_four_buffers(name, driver):
    need(driver)
    log = check(name, "--driver", driver, "--buffers", "4")
    assert ("buffer_shortages=" in log) == (driver == "io_uring")


@pytest.mark.parametrize("reactors", [1, 2])
@pytest.mark.parametrize("name", IN_RUNTIME)
def test_on_wefts_own_stack(name, reactors):
    need("dpdk", *(["two CPUs"] if reactors == 2 else []))
    log = check(name, *NULL_DEVICE, "--host", rigs.WEFT_IP,
                "--cpus", ",".join(map(str, CPUS[:reactors])))
    totals = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", log.splitlines()[-1])}
    assert totals["frames_received"] > 0
    if reactors == 2 and name == "conn":
        # Both ends are on one reactor. Only a segment of a closed flow may look for another owner.
        assert totals.get("handoffs", 0) < totals["frames_received"] / 100
    elif name != "socket_options":
        assert ("handoffs" in totals) == (reactors == 2)


def test_asan_sees_into_fibers_exactly_when_it_is_built_in():
    sanitized = "libasan" in run("ldd", PROGRAMS / "scenario").stdout
    if sanitized:
        assert "stack-buffer-overflow" in run(PROGRAMS / "scenario", "overrun").stderr
    assert sanitized == ("sanitize" in BUILD.name)
