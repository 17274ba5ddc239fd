"""Which reactor gets a kernel connection, under each policy and each fallback."""

import errno
import os
import signal
import socket
from collections import Counter
from contextlib import ExitStack

import pytest

from support import (CPUS, HTTPD, KERNEL_DRIVERS, PROGRAMS, WITHOUT_PRIVILEGES, errors_in, freeze,
                     get, need, port_of, run)
from harness.program import Program

MODES = {
    "ebpf": [],
    "cbpf": WITHOUT_PRIVILEGES,
    "kernel": [*WITHOUT_PRIVILEGES, PROGRAMS / "deny", "classic_bpf", str(errno.EPERM)],
}


@pytest.fixture
def stack():
    need("two CPUs")
    affinity = os.sched_getaffinity(0)
    with ExitStack() as made:
        made.callback(os.sched_setaffinity, 0, affinity)
        yield made


def serve(stack, mode, *options, host="127.0.0.1"):
    if mode == "ebpf":
        need("ebpf")
    server = stack.enter_context(Program([*MODES[mode], HTTPD, "--listen", f"{host}:0", *options]))
    ready = server.line(msg="ready")
    assert (ready["steering"], ready["reactors"]) == (mode, "2")
    return server


def connect(stack, server, count, cpu, source="127.0.0.1"):
    """On loopback, the CPU that sends a SYN is the one that receives it."""
    os.sched_setaffinity(0, {CPUS[cpu]})
    address = ("::1" if ":" in source else "127.0.0.1", port_of(server))
    return [stack.enter_context(socket.create_connection(address, 20, (source, 0)))
            for _ in range(count)]


def owners(clients):
    return Counter(int(get(client, "/reactor")) for client in clients)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_by_default_a_burst_on_one_cpu_stays_local_up_to_an_eighth_over_its_share(stack, driver):
    need(driver)
    server = serve(stack, "ebpf", "--driver", driver)
    # Stopped, it publishes no load, so only the program's own count can spread the burst.
    freeze(server.process)
    clients = connect(stack, server, 800, cpu=1)
    server.process.send_signal(signal.SIGCONT)
    counts = owners(clients)
    assert 440 <= counts[1] <= 470
    assert server.stop()["accepted_off_cpu"] == counts[0]


def test_by_default_balanced_arrivals_all_stay_local(stack):
    server = serve(stack, "ebpf")
    for number in range(100):
        assert owners(connect(stack, server, 1, cpu=number % 2)) == {number % 2: 1}


def test_least_loaded_follows_closes(stack):
    server = serve(stack, "ebpf", "--steering", "least")
    clients = [(owners(one := connect(stack, server, 1, cpu=0)), one[0]) for _ in range(100)]
    assert sum((owner for owner, _ in clients), Counter()) == {0: 50, 1: 50}
    for client in [client for owner, client in clients if owner[1]]:
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    assert owners(connect(stack, server, 40, cpu=0)) == {1: 40}


@pytest.mark.parametrize("mode", ["ebpf", "cbpf"])
def test_queue_keeps_every_connection_on_its_cpu(stack, mode):
    server = serve(stack, mode, "--steering", "queue")
    for cpu in (0, 1):
        assert owners(connect(stack, server, 100, cpu)) == {cpu: 100}


def test_source_keeps_a_peer_on_one_reactor_in_both_modes(stack):
    need("root")
    sources = [f"127.0.1.{n}" for n in range(12)] + [f"2001:db8::{n}" for n in range(1, 13)]
    for source in sources[12:]:
        run("ip", "address", "add", source, "dev", "lo", "nodad", check=True)
    servers = [serve(stack, mode, "--steering", "source", host="") for mode in ("ebpf", "cbpf")]
    placed = [owners(client for server in servers for cpu in (0, 1)
                     for client in connect(stack, server, 3, cpu, source)) for source in sources]
    assert all(len(counts) == 1 for counts in placed)
    assert len(sum(placed[:12], Counter())) == len(sum(placed[12:], Counter())) == 2


@pytest.mark.parametrize("mode, policy", [("ebpf", "hash"), ("cbpf", "local"), ("kernel", "local")])
def test_hashing_spreads_what_arrives_on_one_cpu(stack, mode, policy):
    server = serve(stack, mode, "--steering", policy)
    assert 120 <= owners(connect(stack, server, 400, cpu=0))[0] <= 280
    assert ("eBPF" in server.log()) == (mode != "ebpf")


def test_requiring_ebpf_fails_without_it():
    done = run(*WITHOUT_PRIVILEGES, HTTPD, "--listen", "127.0.0.1:0", "--require-ebpf")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert "eBPF" in errors_in(done)[0]["msg"]


@pytest.mark.parametrize("mode", ["ebpf", "cbpf"])
def test_a_second_instance_refuses_and_disturbs_nothing(stack, mode):
    server = serve(stack, mode, "--steering", "queue")
    second = run(*MODES[mode], HTTPD, "--listen", f"127.0.0.1:{port_of(server)}")
    assert second.returncode == 1 and "in use" in second.stderr
    assert owners(connect(stack, server, 20, cpu=1)) == {1: 20}
