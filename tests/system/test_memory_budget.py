"""Clients that take memory and make no progress: it stays bounded, and the others are served."""

import re
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support import (BUILD, HTTPD, KERNEL_DRIVERS, STRESS, check_echo, check_http_echo,
                     check_no_spinning, echo_request, get, need, read_reply, receive, reset,
                     rig_for, run)
from test_tls import identity, secure, trusting
from harness import rigs
from harness.suites import fairness as fairness_suite
from harness.program import wait_for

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
    page = run(BUILD / "weft", "metrics", "-p", server.process.pid).stdout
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
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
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
        server, address = rig.serve(HTTPD, "--hugepages", "off")
        with deaf_clients(rig, address, 1500) as clients:
            check_no_spinning(server)
            assert peak_bytes(server) < 100 * MIB
            assert metric(server, "weft_fibers") < 10
            assert metric(server, "weft_bytes_sent_total") < 1500 * 256 * 1024  # in the sockets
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
def test_past_the_budget_stalled_clients_give_way_and_healthy_ones_go_on(driver):
    with rig_for(driver) as rig:
        server, address = serve(rig, BUILD / "weft-echo", "--memory", "64MiB",
                                *(["--buffers", "16"] if driver in KERNEL_DRIVERS else []))
        old = rig.connect(address)
        before = server.memory_bytes()
        with deaf_clients(rig, address, 600):
            check_echo(old, 1000)
            check_echo(rig.connect(address), MIB)
            assert metric(server, "weft_memory_budget_bytes") == 64 * MIB
            assert 16 * MIB < metric(server, "weft_memory_used_bytes") < 64 * MIB
            # A bypass driver's own frames are not in the budget, and are first touched meanwhile.
            assert peak_bytes(server) - before < (80 if rig.link else 64) * MIB
        wait_for(lambda: server.memory_bytes() - before < 16 * MIB, "the memory to come back")
        assert server.stop()["memory_evictions"] > 0
        assert "budget" in server.line(level="warning", fix="raise --memory")["msg"]


def test_thousands_that_never_read_stay_within_the_budget_on_dpdk():
    count, budget = (15_000, 256 * MIB) if STRESS else (2000, 64 * MIB)
    with rig_for("dpdk-1q-1r") as rig:
        server, address = serve(rig, HTTPD, "--memory", str(budget))
        old = rig.connect(address)
        before = server.memory_bytes()
        with deaf_clients(rig, address, count):
            check_http_echo(old, bytes(MIB))
            assert peak_bytes(server) - before < budget
        assert server.stop()["memory_evictions"] > 0


def test_bodies_that_never_end_give_way_to_one_that_does():
    body = bytes(6 * MIB)
    with rig_for("epoll") as rig, ExitStack() as stack:
        server, address = serve(rig, HTTPD, "--memory", "32MiB", "--buffers", "16")
        before = server.memory_bytes()
        for _ in range(20):
            with suppress(ConnectionError):
                stack.enter_context(rig.connect(address)).sendall(echo_request(body)[:-1])
        wait_for(lambda: metric(server, "weft_memory_used_bytes") < 24 * MIB, "some to give way")
        check_http_echo(rig.connect(address), body[:2 * MIB])
        assert peak_bytes(server) - before < 32 * MIB
        stack.close()
        wait_for(lambda: server.memory_bytes() - before < 8 * MIB, "the memory to come back")
        assert server.stop()["memory_evictions"] > 0


def test_a_body_that_can_never_fit_gets_503():
    with rig_for("epoll") as rig, ThreadPoolExecutor(1) as thread:
        server, address = serve(rig, HTTPD, "--memory", "8MiB")
        with rig.connect(address) as client:
            thread.submit(client.sendall, echo_request(bytes(12 * MIB)))
            assert read_reply(client)[0].startswith("HTTP/1.1 503 ")
        check_http_echo(rig.connect(address), bytes(4 * MIB))
        assert server.stop()["memory_refusals"] == 1


def test_long_bodies_go_on_while_stalled_ones_keep_arriving():
    def echo_until_done(client):
        while not done.is_set():
            check_http_echo(client, bytes(300_000))

    done = threading.Event()
    with rig_for("epoll") as rig, ThreadPoolExecutor(2) as threads, ExitStack() as stack:
        server, address = serve(rig, HTTPD, "--memory", "32MiB")
        stack.callback(done.set)
        echoes = [threads.submit(echo_until_done, rig.connect(address)) for _ in range(2)]
        time.sleep(0.1)  # which makes them the oldest
        for _ in range(600):
            with suppress(OSError):
                client = stack.enter_context(rig.connect(address))
                client.sendall(echo_request(bytes(400_000))[:200_000])
        done.set()
        for echo in echoes:
            echo.result()
        stack.close()
        counters = server.stop()
        assert counters.get("memory_evictions", 0) + counters.get("memory_refusals", 0) > 300


def test_handshakes_that_never_end_stay_within_the_budget():
    hello = fairness_suite.client_hello(trusting())
    with rig_for("epoll") as rig, ExitStack() as stack:
        server, address = serve(rig, HTTPD, "--memory", "32MiB", "--buffers", "16",
                                *identity("localhost"))
        old = secure(rig, address)
        before = server.memory_bytes()
        for _ in range(1500):
            with suppress(ConnectionError):
                client = stack.enter_context(rig.connect(address))
                client.sendall(hello)
                client.recv(1)
        assert get(old, "/plaintext") == "Hello, World!"
        assert peak_bytes(server) - before < 32 * MIB
        stack.close()
        assert server.stop()["memory_evictions"] > 0


@pytest.mark.alone
def test_hugepages_are_counted_and_come_back():
    def huge_bytes():
        return metric(server, "weft_hugepage_bytes")

    need("root")
    with rig_for("epoll") as rig, rigs.free_hugepages(100):
        server, address = serve(rig, BUILD / "weft-echo", "--hugepages", "on")
        idle = huge_bytes()
        with deaf_clients(rig, address, 200):
            held = huge_bytes()
            assert held > idle + 40 * MIB and metric(server, "process_resident_memory_bytes") > held
            top = run(BUILD / "weft", "top", "--count", "1", "-p", server.process.pid)
            assert float(re.search(r"memory ([\d.]+)MB", top.stdout)[1]) * 1e6 > held
        wait_for(lambda: huge_bytes() <= idle + 12 * MIB, "the hugepages to come back")


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_a_client_that_takes_no_replies_is_reset_after_the_idle_timeout(driver):
    with rig_for(driver) as rig:
        server, address = serve(rig, HTTPD, "--idle-timeout", "500ms")
        with deaf_clients(rig, address, 1):
            wait_for(lambda: metric(server, "weft_connections") == 0, "the reset")


def test_the_budget_is_a_quarter_of_what_the_process_may_use(tmp_path):
    need("root")
    (tmp_path / "memory.max").write_text("536870912\n")
    with rig_for("epoll") as rig:
        server = rig.start("unshare", "--mount", "sh", "-c",
                           'for at in "" $(cut -d: -f2 /proc/self/cgroup); do mkdir -p "$0/$at";'
                           'cp -n "$0/memory.max" "$0/$at"; done;'
                           'mount --bind "$0" /sys/fs/cgroup && exec "$@"',
                           tmp_path, HTTPD, "--listen", "127.0.0.1:0")
        assert metric(server, "weft_memory_budget_bytes") == 128 * MIB


def test_a_budget_that_is_too_small_is_refused():
    done = run(HTTPD, "--memory", "1MiB")
    assert done.returncode == 2 and "8MiB or more" in done.stderr
