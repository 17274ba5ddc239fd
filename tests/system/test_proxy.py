"""weft-proxy when a peer resets: what it had sent arrives first, and the relay ends."""

import fcntl
import random
import signal
import socket
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support import (BUILD, KERNEL_DRIVERS, endpoint, freeze, need, receive, receive_all, reset,
                     rig_fixture, rig_for)
from harness.program import wait_for

PROXY = BUILD / "weft-proxy"
# On a link with several queues a reset can overtake the reply, which no receiver could then save.
rig = rig_fixture(*KERNEL_DRIVERS, "xdp-1q-2r", "dpdk-1q-1r")


@pytest.fixture
def proxy(rig):
    """The program, its address, and its upstream's listener."""
    with rig.socket() as upstream:
        upstream.bind((rig.peer_ip, 0))
        upstream.listen()
        yield *rig.serve(PROXY, "--upstream", endpoint(*upstream.getsockname())), upstream


@pytest.fixture
def connect(rig, proxy):
    """Returns a new client and the upstream's end of its relay."""
    def connecting():
        ends = rig.connect(proxy[1]), proxy[2].accept()[0]
        ends[1].settimeout(20)
        return [rig.programs.enter_context(end) for end in ends]

    return connecting


def tcp_state(end):
    return end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


def is_reset(end):
    tcp_close = 7
    return tcp_state(end) == tcp_close


def await_acknowledgement(end):
    wait_for(lambda: fcntl.ioctl(end, termios.TIOCOUTQ, bytes(4)) == bytes(4), "the proxy's ACK")


def fill(end):
    """Sends until every buffer on the path is full."""
    end.settimeout(0.2)
    with pytest.raises(TimeoutError):
        for _ in range(4096):
            end.send(bytes(1 << 16))


def upload(client):
    with suppress(OSError):
        client.sendall(bytes(32 << 20))


def test_an_early_reply_arrives_before_the_reset(connect):
    reply = b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n"
    with ThreadPoolExecutor() as pool:
        for _ in range(25):
            client, upstream = connect()
            uploading = pool.submit(upload, client)
            upstream.recv(100)
            upstream.sendall(reply)
            reset(upstream)
            assert receive(client, len(reply)) == reply
            uploading.result()
            wait_for(lambda: is_reset(client), "the reset")


def test_a_reset_that_is_seen_together_with_the_data_is_passed_on(proxy, connect):
    client, upstream = connect()
    client.sendall(b"?")
    upstream.recv(1)
    freeze(proxy[0].process)
    upstream.sendall(b"!")
    reset(upstream)
    proxy[0].process.send_signal(signal.SIGCONT)
    assert client.recv(1) == b"!"
    wait_for(lambda: is_reset(client), "the reset", 4)


@pytest.mark.parametrize("sender", [0, 1], ids=["client", "upstream"])
def test_all_that_the_proxy_took_is_delivered_to_a_slow_reader(connect, sender):
    ends, data = connect(), random.Random(1).randbytes(300_000)
    ends[sender].sendall(data)
    await_acknowledgement(ends[sender])
    reset(ends[sender])
    received = b""
    with pytest.raises(ConnectionResetError):
        while piece := ends[1 - sender].recv(30_000):
            received += piece
            time.sleep(0.01)
    intact = received == data
    assert intact, len(received)


def test_a_reset_ends_a_relay_that_is_full_or_half_closed(connect):
    full, half_closed, upstream_half_closed = connect(), connect(), connect()[::-1]
    fill(full[0])
    for leaver, other in (half_closed, upstream_half_closed):
        leaver.shutdown(socket.SHUT_WR)
        assert receive_all(other) == b""
    for leaver, _ in (full, half_closed, upstream_half_closed):
        reset(leaver)
    for _, other in (full, half_closed, upstream_half_closed):
        wait_for(lambda: is_reset(other), "the relay to end", 10)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "0.0.0.0"])
def test_a_closed_port_that_is_the_only_source_port_refuses(driver, host):
    need("root")
    with rig_for(driver) as rig:
        proxy = rig.start(PROXY, "--listen", "127.0.0.1:81", "--upstream", f"{host}:5000")
        client = rig.socket()
        client.bind(("127.0.0.1", 82))
        rig.host.run("echo 5000 5000 >/proc/sys/net/ipv4/ip_local_port_range")
        with client, pytest.raises(ConnectionResetError):
            client.connect(("127.0.0.1", 81))
            client.sendall(b"an echo?")
            client.recv(100)
        assert proxy.line(msg="cannot reach the upstream")["cause"] == "Connection refused"
