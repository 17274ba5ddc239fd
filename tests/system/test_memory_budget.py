"""Clients that take memory and make no progress: it stays bounded, and the others are served."""

import random
import re
import select
import socket
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support import (BUILD, CPUS, HTTPD, KERNEL_DRIVERS, check_echo, check_http_echo,
                     check_no_spinning, check_one_message, echo_request, get, need, read_reply,
                     receive, reset, rig_for, run)
from tools import certificates, rigs
from tools.program import wait_for

MIB = 1 << 20
REQUEST = b"GET /plaintext HTTP/1.1\r\nHost: test\r\n\r\n"
BYPASS_DRIVERS = ["xdp-1q-1r", "dpdk-2q-2r"]


def serve(rig, program, *options):
    """The kernel's own socket buffers are kept small, so that they fill quickly."""
    need("root")
    for host in [rig.link.peer, rig.link.weft] if rig.link else [rig.host]:
        host.run("sysctl -q net.ipv4.tcp_wmem='4096 16384 131072'")
    return rig.serve(program, "--hugepages", "off", *options)


def peak_bytes(server):
    with open(f"/proc/{server.process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) * 1024


def metric(server, name):
    """The sum of its series."""
    page = run(BUILD / "src/cli/weft", "metrics", "-p", server.process.pid).stdout
    values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)
    assert values, page
    return sum(map(float, values))


@contextmanager
def deaf_clients(rig, address, count, text=REQUEST * 2000):
    """Each sends the text again and again, until the server takes no more, and never reads."""
    with ExitStack() as stack:
        sent = {}
        poller = stack.enter_context(select.epoll())
        for _ in range(count):
            client = rig.socket()
            stack.callback(reset, client)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            with suppress(ConnectionError):
                client.connect(address)
            client.setblocking(False)
            sent[client.fileno()] = [client, 0]
            poller.register(client, select.EPOLLOUT)
        deadline = time.monotonic() + 60
        while ready := poller.poll(0.3):
            assert time.monotonic() < deadline, "the server never stopped reading"
            for fd, _ in ready:
                client, done = sent[fd]
                try:
                    sent[fd][1] += client.send(memoryview(text)[done % len(text):])
                except ConnectionError:
                    poller.unregister(fd)
        yield list(sent.values())


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_clients_that_pipeline_and_never_read_take_little_and_give_it_back(driver):
    with rig_for(driver) as rig:
        server, address = serve(rig, HTTPD)
        with deaf_clients(rig, address, 1500) as clients:
            check_no_spinning(server)
            print(peak_bytes(server) / MIB)
            assert peak_bytes(server) < 100 * MIB
            assert metric(server, "weft_fibers") < 10
            with rig.connect(address) as client:
                assert get(client, "/plaintext") == "Hello, World!"
            late_reader, sent = clients[0]
            late_reader.settimeout(20)
            head, body = read_reply(late_reader)
            owed = sent // len(REQUEST) - 1
            rest = receive(late_reader, owed * (len(head) + len(body)))
            assert rest.count(b"Hello, World!") == owed
        wait_for(lambda: server.memory_bytes() < 32 * MIB, "the memory to come back")
        assert "memory_evictions" not in server.stop()


@pytest.mark.parametrize("driver", KERNEL_DRIVERS + BYPASS_DRIVERS)
@pytest.mark.parametrize("program, count", [("weft-httpd", 1000), ("weft-echo", 200)])
def test_past_the_budget_stalled_clients_give_way_and_healthy_ones_go_on(driver, program, count):
    def check(client):
        if program == "weft-httpd":
            check_http_echo(client, b"healthy")
        else:
            client.sendall(b"healthy")
            assert receive(client, 7) == b"healthy"

    with rig_for(driver) as rig:
        server, address = serve(rig, BUILD / program, "--memory", "24MiB")
        old = rig.connect(address)
        check(old)
        before = server.memory_bytes()
        with deaf_clients(rig, address, count):
            check(old)
            check(rig.connect(address))
            assert metric(server, "weft_memory_used_bytes") < 24 * MIB
            print(before / MIB, peak_bytes(server) / MIB)
        assert server.stop()["memory_evictions"] > 0
        assert "raise --memory" in server.line(level="warning")["fix"]
