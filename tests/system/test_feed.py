"""examples/feed.c: Linux sends the multicast, and is the subscribers."""

import random
import socket
import struct
import time
from contextlib import ExitStack

import pytest

from support import BUILD, KERNEL_DRIVERS, need, receive, receive_all, rig_fixture

FEED = BUILD / "examples/feed-example"
GROUP = ("239.1.1.1", 5000)
GREETING = b"\0\x0e239.1.1.1:5000"
SUBSCRIBERS, SLOW = 3000, 30
PER_SECOND = 100
# A round is about 8 KiB, so one who reads after each round is never as far behind as --max-lag.
ROUNDS, ROUND_SIZES = 5, [40, 1200, 100, 700] * 4

rig = rig_fixture(*KERNEL_DRIVERS, "xdp-4q-2r", "dpdk-2q-2r")


def frame(data):
    return struct.pack("!H", len(data)) + data


def multicast_sender(rig):
    sender = rig.socket(socket.SOCK_DGRAM)
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(rig.peer_ip))
    return sender


def subscribe(rig, address, is_slow):
    subscriber = rig.socket()
    if is_slow:
        subscriber.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    subscriber.connect(address)
    return subscriber


def send_round(sender, source):
    """Returns what a subscriber must get."""
    datagrams = [source.randbytes(size) for size in ROUND_SIZES]
    for datagram in datagrams:
        sender.sendto(datagram, GROUP)
        time.sleep(1 / PER_SECOND)
    return b"".join(map(frame, datagrams))


def test_3000_subscribers_lose_nothing_and_the_slow_ones_are_reset(rig):
    need("root", "two CPUs")
    # Otherwise a kernel socket would take megabytes for a slow subscriber.
    (rig.host or rig.link.weft).run("sysctl -q net.ipv4.tcp_wmem='4096 4096 4096'")
    server, address = rig.serve(FEED, "--group", "%s:%d" % GROUP, "--interface", rig.ip,
                                "--max-lag", "12KiB")
    source = random.Random(1)
    with ExitStack() as stack, multicast_sender(rig) as sender:
        slow, fast = [], []
        for number in range(SUBSCRIBERS + SLOW):
            is_slow = number % 101 == 0
            subscriber = stack.enter_context(subscribe(rig, address, is_slow))
            assert receive(subscriber, len(GREETING)) == GREETING
            (slow if is_slow else fast).append(subscriber)
        assert len(fast) == SUBSCRIBERS
        for _ in range(ROUNDS):
            expected = send_round(sender, source)
            assert all(receive(subscriber, len(expected)) == expected for subscriber in fast)
        for subscriber in slow:
            with pytest.raises(ConnectionResetError):
                receive_all(subscriber)
    counters = server.stop()
    assert server.line(msg="the feed has ended")["lost"] == "0"
    assert counters["broadcast_skips"] == SLOW and counters["bytes_shared"] > 0
    rig.check_path(counters)
