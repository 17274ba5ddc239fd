"""Each resource runs out: new work is refused and counted, old work goes on, service returns."""

import random
import re
import resource
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support import (BUILD, HTTPD, KERNEL_DRIVERS, check_echo, check_http_echo,
                     check_no_spinning, echo_request, endpoint, get, need, read_reply, receive,
                     reset, rig_for)
from harness import rigs
from harness.program import wait_for

DRIVERS = [*KERNEL_DRIVERS, "xdp-1q-1r", "dpdk-1q-1r"]


@contextmanager
def limited(server, kind, limit):
    before = resource.prlimit(server.process.pid, kind)
    resource.prlimit(server.process.pid, kind, (limit, before[1]))
    yield
    resource.prlimit(server.process.pid, kind, before)


def with_room_for(server, size):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    used = int(re.search(r"VmData:\s+(\d+)", status)[1]) * 1024
    return limited(server, resource.RLIMIT_DATA, used + size)


def serve(rig, *options):
    """Returns a server on one reactor, its address, and a client that it has served."""
    server, address = rig.serve(HTTPD, "--cpus", "0", *options)
    old = rig.connect(address)
    check_http_echo(old, b"before")
    return server, address, old


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_descriptors(driver):
    with rig_for(driver) as rig:
        server = rig.start("prlimit", "--nofile=40", HTTPD, "--listen", "127.0.0.1:7000")
        old = rig.connect(("127.0.0.1", 7000))
        check_http_echo(old, b"before")
        new = [rig.connect(("127.0.0.1", 7000)) for _ in range(60)]
        assert "open-file limit" in server.line(level="warning")["fix"]
        check_no_spinning(server)
        check_http_echo(old, b"during")

        def finish(client):
            with client:
                check_http_echo(client, b"after")

        with ThreadPoolExecutor(len(new)) as pool:
            list(pool.map(finish, new))
        assert server.stop()["accept_errors"] > 0


@pytest.mark.parametrize("driver", DRIVERS)
def test_stacks(driver):
    with rig_for(driver) as rig:
        server, address, old = serve(rig)
        new = [rig.connect(address) for _ in range(200)]
        for client in new:
            get(client, "/plaintext")
        with with_room_for(server, 4 << 20):
            for client in new:
                client.sendall(b"GET /sleep?ms=100 HTTP/1.1\r\nHost: test\r\n\r\n")
            assert "fiber stack" in server.line(level="warning")["msg"]
            check_no_spinning(server)
            check_http_echo(old, b"during")
            assert all(read_reply(client)[0].startswith("HTTP/1.1 200 ") for client in new)
        assert server.stop()["stack_shortages"] > 0


@pytest.mark.parametrize("driver", DRIVERS)
def test_memory(driver):
    body = random.Random(1).randbytes(12 << 20)

    def hoard(client):
        """The server must gather the whole body, which never ends."""
        with suppress(ConnectionError):
            client.sendall(echo_request(body)[:-1])

    with rig_for(driver) as rig:
        server, address, old = serve(rig)
        with with_room_for(server, 16 << 20):
            greedy = [rig.connect(address) for _ in range(12)]
            for client in greedy:
                hoard(client)
                check_http_echo(old, b"during")
            assert "memory" in server.line(level="warning")["msg"]
            check_no_spinning(server)
            for client in greedy:
                reset(client)
        with rig.connect(address) as client:
            check_http_echo(client, body)
        check_http_echo(old, b"after")
        assert server.stop()["out_of_memory"] > 0


@pytest.mark.alone
def test_a_lack_of_memory_is_not_blamed_on_hugepages():
    need("root")
    with rig_for("epoll") as rig, rigs.free_hugepages(64):
        server, address = rig.serve(HTTPD, "--hugepages", "on")
        with with_room_for(server, 0), suppress(ConnectionResetError), rig.connect(address):
            assert "lack of memory" in server.line(level="warning")["msg"]
        assert "hugepage_shortages" not in server.stop()


def test_room_for_bodies():
    body = random.Random(2).randbytes(1 << 20)
    with rig_for("epoll") as rig:
        server, address, old = serve(rig, "--max-body", "1MiB")
        clients = [rig.connect(address) for _ in range(24)]
        for client in clients:
            client.sendall(echo_request(body)[:-1])
        assert select.select(clients, [], [], 20)[0]
        check_http_echo(old, body[:60000])
        statuses = []
        for client in clients:
            client.sendall(body[-1:])
            statuses.append(read_reply(client)[0].split()[1])
        check_http_echo(old, body)
        assert 12 <= statuses.count("200") < 24
        assert server.stop()["http_body_overflows"] == statuses.count("503")


@pytest.mark.parametrize("driver, options, counters", [
    ("io_uring", ["--buffers", "4"], ["buffer_shortages"]),
    ("xdp-1q-1r", ["--ring-size", "64"], ["frame_shortages", "tcp_out_of_order"]),
    ("dpdk-1q-1r", [], ["frame_shortages", "tcp_out_of_order"])])
def test_frames_and_ring_entries(driver, options, counters):
    with rig_for(driver) as rig:
        rig.options = [re.sub("^net_af_packet.*", "net_af_packet0,iface=weft0,framecnt=32", word)
                       for word in rig.options] + options
        server, address = rig.serve(BUILD / "weft-echo")
        clients = [rig.connect(address) for _ in range(24)]
        with ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(lambda client: check_echo(client, 500_000), clients))
        check_no_spinning(server)
        counted = server.stop()
        assert any(name in counted for name in counters), counted


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-1q-1r"])
def test_source_ports(driver):
    need("root")

    def relayed(upstream):
        client = rig.connect(address)
        client.sendall(b"a")
        far = upstream.accept()[0]
        assert receive(far, 1) == b"a"
        return client, far

    def connect_from(port):
        client = rig.socket()
        client.bind((rig.peer_ip, port))
        client.connect(address)
        return client

    with rig_for(driver) as rig, rig.socket() as upstream:
        host = rig.link.weft if rig.link else rig.host
        host.run("sysctl -q net.ipv4.ip_local_port_range='40000 40007'")
        upstream.bind((rig.peer_ip, 7001))
        upstream.listen()
        address = (rig.ip, 7000)
        server = rig.start(BUILD / "weft-proxy", "--listen", endpoint(*address),
                           "--upstream", endpoint(rig.peer_ip, 7001))
        pairs = [relayed(upstream) for _ in range(6 if rig.link else 8)]  # Linux keeps 2
        with pytest.raises(ConnectionResetError), connect_from(7002) as refused:
            refused.recv(1)
        assert "free port" in server.line(level="warning")["msg"]
        check_no_spinning(server)
        for client, far in pairs:
            far.sendall(b"b")
            assert receive(client, 1) == b"b"
            reset(far)
            client.close()
        wait_for(lambda: ":7001" not in host.run("ss -Htn"), "the ports")
        with connect_from(7003), upstream.accept()[0]:
            pass
        assert server.stop()["port_shortages"] == 1
