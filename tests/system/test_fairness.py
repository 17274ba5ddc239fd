"""No client holds up the rest. The server is stopped while the work arrives, so order is all."""

import select
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import stalling_disk
from pki import pki
from support import (BUILD, CPUS, HTTPD, KERNEL_DRIVERS, PROGRAMS, freeze, get, need,
                     port_of, read_reply, receive, receive_all, rig_for)
from test_tls import secure, trusting
from harness import certificates
from harness.suites import fairness as fairness_suite
from harness.program import Program, wait_for

ONE_CPU = ["--cpus", str(CPUS[0])]
REQUEST = b"GET /plaintext HTTP/1.1\r\nHost: test\r\n\r\n"


@pytest.fixture(scope="module")
def slow_key():
    """Options for a key whose signature takes a millisecond or more."""
    certificates.issue(pki(), "slow", "root", "DNS:localhost", ("rsa:3072",))
    return ["--tls-cert", pki() / "slow.pem", "--tls-key", pki() / "slow.key"]


@contextmanager
def stopped(server):
    freeze(server.process)
    yield
    server.process.send_signal(signal.SIGCONT)


def order_once_resumed(server, clients):
    """The order in which they become readable, as an epoll that nobody reads meanwhile keeps it."""
    by_descriptor = {client.fileno(): client for client in clients}
    with select.epoll() as recorder:
        for client in clients:
            recorder.register(client, select.EPOLLIN)
        server.process.send_signal(signal.SIGCONT)
        for client in clients:
            poller = select.poll()
            poller.register(client, select.POLLIN)
            assert poller.poll(20_000)
        return [by_descriptor[fd] for fd, _ in recorder.poll(0, len(clients))]


def connect_many(rig, address, stack, count):
    return [stack.enter_context(rig.connect(address)) for _ in range(count)]


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-1q-1r"])
def test_an_open_connection_is_served_ahead_of_a_burst_of_handshakes(driver, slow_key):
    hello = fairness_suite.client_hello(trusting())
    with rig_for(driver) as rig, ExitStack() as stack:
        server, address = rig.serve(HTTPD, *ONE_CPU, *slow_key)
        burst = connect_many(rig, address, stack, 200)
        old = stack.enter_context(secure(rig, address))
        get(old, "/plaintext")
        freeze(server.process)
        for client in burst:
            client.sendall(hello)
        old.sendall(REQUEST)
        order = order_once_resumed(server, [*burst, old])
        assert order.index(old) < 20
        assert read_reply(old)[1] == b"Hello, World!"
        assert all(client.recv(1) == hello[:1] for client in burst)


def test_the_wait_for_a_turn_does_not_count_as_the_clients_delay(slow_key):
    """The last one waits for a thousand signatures, which is longer than the timeout."""
    def request(client):
        with trusted.wrap_socket(client, server_hostname="localhost") as secured:
            return get(secured, "/plaintext")

    trusted = trusting()
    hello = fairness_suite.client_hello(trusted)
    with rig_for("epoll") as rig, ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        server, address = rig.serve(HTTPD, *ONE_CPU, *slow_key, "--head-timeout", "1s")
        with stopped(server):
            for client in connect_many(rig, address, stack, 1000):
                client.sendall(hello)
            last = thread.submit(request, rig.connect(address))
        assert last.result() == "Hello, World!"


def test_handshakes_are_shed_before_they_are_paid_for(slow_key):
    def is_answered(client):
        try:
            return client.recv(1) == hello[:1]
        except ConnectionResetError:
            return False

    hello = fairness_suite.client_hello(trusting())
    with rig_for("epoll") as rig, ExitStack() as stack:
        server, address = rig.serve(HTTPD, *ONE_CPU, *slow_key, "--shed-after", "50ms")
        with stopped(server):
            burst = connect_many(rig, address, stack, 500)
            for client in burst:
                client.sendall(hello)
        answered = sum(map(is_answered, burst))
        stack.close()
        counters = server.stop()
        assert 0 < answered < 250 and counters["shed"] == 500 - answered
        assert counters["tls_handshake_failures"] == answered


@pytest.mark.parametrize("request_line", [b"GET / HTTP/1.1", b"POST /echo HTTP/1.0"])
def test_plain_http_on_the_https_port_is_told_to_use_https(request_line, slow_key):
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD, *slow_key)
        with rig.connect(address) as client:
            client.sendall(request_line + b"\r\nHost: test\r\n\r\n")
            head, body = read_reply(client)
            assert head.startswith("HTTP/1.1 400 ") and b"https://" in body and body[-1:] == b"\n"
            assert receive_all(client) == b""
        assert "plain http" in server.line(msg="a TLS handshake failed")["cause"]


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_a_quiet_client_is_answered_ahead_of_streams_that_take_every_buffer(driver):
    need("root")
    data = bytes(200_000)
    with rig_for(driver) as rig, ExitStack() as stack:
        rig.host.run("sysctl -q net.ipv4.tcp_rmem='4096 4194304 6291456'",
                     "sysctl -q net.ipv4.tcp_wmem='4096 4194304 6291456'")
        server, address = rig.serve(BUILD / "weft-echo", *ONE_CPU, "--buffers", "16")
        *streams, quiet = connect_many(rig, address, stack, 21)
        quiet.sendall(b"a")
        assert receive(quiet, 1) == b"a"
        freeze(server.process)
        for client in streams:
            client.sendall(data)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(data))
        quiet.sendall(b"b")
        assert order_once_resumed(server, [*streams, quiet]).index(quiet) < 5
        assert all(receive(client, len(data)) == data for client in streams)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_many_opens_that_hang_hold_up_no_other_file(driver):
    """They are more than the pool has threads."""
    def ask(address, path):
        client = socket.create_connection(address, 20)
        client.sendall(f"{path}\n".encode())
        return client

    def check_beneath(root):
        command = [PROGRAMS / "io_peer", "serve", root, "--driver", driver, *ONE_CPU]
        with stalling_disk.stalling_disk(root / "dead") as disk, ExitStack() as stack:
            # An open that crosses a mount always goes to another thread.
            subprocess.run(["mount", "-t", "tmpfs", "none", root / "live"], check=True)
            (root / "live/file").write_text("here")
            address = "127.0.0.1", port_of(stack.enter_context(Program(command)))
            stack.callback(disk.resumed.set)
            disk.stall_at = stalling_disk.OPEN
            held = [stack.enter_context(ask(address, "dead/file")) for _ in range(300)]
            assert disk.stalled.wait(20)
            for _ in range(3):
                with ask(address, "live/file") as other:
                    assert receive_all(other) == b"[here]"
            disk.resumed.set()
            assert all(receive_all(one) == b"[" + stalling_disk.CONTENT + b"]" for one in held)

    need("root", driver)
    with tempfile.TemporaryDirectory(dir=BUILD) as name, ThreadPoolExecutor(1) as thread:
        Path(name, "dead").mkdir()
        Path(name, "live").mkdir()
        thread.submit(check_beneath, Path(name)).result()


def test_an_idle_ring_does_not_count_as_iowait():
    """The kernel gives only the machine's count, which a real disk raises now and then."""
    def tasks_in_iowait():
        time.sleep(0.01)
        return int(Path("/proc/stat").read_text().partition("procs_blocked")[2].split()[0])

    with rig_for("io_uring") as rig:
        rig.serve(HTTPD)
        wait_for(lambda: all(tasks_in_iowait() == 0 for _ in range(10)), "no iowait")
