"""More reactors than this machine has CPUs, as a large server would run."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from resp import KV, Client, encode
from support import (BUILD, HTTPD, KERNEL_DRIVERS, PROGRAMS, check_no_spinning, endpoint, get,
                     receive, rig_for)

pytestmark = pytest.mark.alone

COUNTS = [32, 128]
DRIVERS = [*KERNEL_DRIVERS, "xdp-4q-1r", "dpdk-2q-1r"]
MIB = 1 << 20
FIXED_MIB = dict(zip(DRIVERS, [16, 16, 128, 192]))


@contextmanager
def crowded(driver, count):
    """Yields the rig, and a function that starts a program on `count` reactors."""
    def serve(program, *options):
        rig.options[-1] = f"0-{count - 1}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(os.environ, "LD_PRELOAD", str(PROGRAMS / "libmany_cpus.so"))
            patch.setitem(os.environ, "TEST_CPUS", str(count))
            server, address = rig.serve(program, "--hugepages", "off", "--stall", "0", *options)
        assert server.line(msg="ready")["reactors"] == str(count)
        return server, address

    with rig_for(driver) as rig:
        rig.options += ["--cpus", ""]
        yield rig, serve


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("driver", DRIVERS)
def test_every_reactor_serves_and_rests(driver, count):
    with crowded(driver, count) as (rig, serve):
        server, address = serve(HTTPD, "--steering", "hash")
        owners = set()
        for _ in range(30 * count):
            with rig.connect(address) as client:
                owners.add(int(get(client, "/reactor")))
            if len(owners) == count:
                break
        assert owners == set(range(count))
        assert server.memory_bytes() < FIXED_MIB[driver] * MIB + count * MIB
        check_no_spinning(server)
        server.stop()


@pytest.mark.parametrize("count", COUNTS)
def test_every_reactor_calls_every_other_in_little_memory(count):
    keys = [f"key{number}" for number in range(10 * count)]
    with crowded("epoll", count) as (rig, serve), rig.on_weft():
        server, (_, port) = serve(KV, "--steering", "least")
        before = server.memory_bytes()
        with ExitStack() as stack:
            clients = [stack.enter_context(Client(port)) for _ in range(2 * count)]
            for client in clients:
                client.send(encode("EXISTS", *keys))
                assert client.read() == (":", 0)
            assert server.memory_bytes() - before < count ** 2 * 6000 + 2 * MIB
        server.stop()


@pytest.mark.parametrize("driver", ["xdp-4q-1r", "dpdk-2q-1r"])
def test_every_reactor_finds_source_ports_that_come_back_to_it(driver):
    with crowded(driver, 128) as (rig, serve), ExitStack() as stack:
        upstream = stack.enter_context(rig.socket())
        upstream.bind((rig.peer_ip, 7001))
        upstream.listen()
        server, address = serve(BUILD / "weft-proxy", "--upstream", endpoint(rig.peer_ip, 7001))
        for _ in range(1000):
            stack.enter_context(rig.connect(address)).sendall(b"a")
            assert receive(stack.enter_context(upstream.accept()[0]), 1) == b"a"
        stack.close()
        counters = server.stop()
        assert counters["connected"] == 1000 and "tcp_resets_sent" not in counters
