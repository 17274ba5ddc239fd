"""A feed is not lost to other traffic, and what the device does drop is counted and logged."""

import itertools
import signal
import socket
import struct
import time
from contextlib import ExitStack

import pytest

from support import KERNEL_DRIVERS, PROGRAMS, check_no_spinning, freeze, receive, rig_for
from harness.program import parse_log, wait_for

GROUP, PORT = "239.1.1.1", 5000
SIZE = 32


class Feed:
    """Linux's side: a sender, and the subscribers."""

    def __init__(self, rig, stack, *options):
        self.rig, self.stack = rig, stack
        self.sender = stack.enter_context(rig.socket(socket.SOCK_DGRAM))
        self.to = (rig.ip, PORT)
        if rig.link:
            options += ("--group", f"{GROUP}:{PORT}")
            self.sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF,
                                   socket.inet_aton(rig.peer_ip))
            self.to = (GROUP, PORT)
        self.program, self.address = rig.serve(PROGRAMS / "feed_peer", *options)
        self.sizes = itertools.count(1)

    def subscribe(self):
        subscriber = self.stack.enter_context(self.rig.connect(self.address))
        assert subscriber.recv(1) == b"+"
        return subscriber

    def totals(self):
        """Received and dropped. A question is known by its size."""
        size = next(self.sizes)
        self.sender.sendto(b"?" * size, self.to)
        line = self.program.line(msg="totals", size=str(size))
        return int(line["received"]), int(line["drops"])

    def resume(self):
        """Returns once Weft has read all that waited in the device, and has gone to sleep."""
        self.program.process.send_signal(signal.SIGCONT)
        check_no_spinning(self.program)

    def warnings(self):
        return [line for line in parse_log(self.program.log())
                if "device has dropped" in line["msg"]]


@pytest.mark.parametrize("shape", KERNEL_DRIVERS + ["xdp-1q-1r", "xdp-1q-2r", "xdp-4q-2r",
                                                    "dpdk-1q-1r", "dpdk-1q-2r", "dpdk-2q-2r"])
def test_a_feed_to_3000_subscribers_loses_nothing(shape):
    datagrams = [b"%*d" % (SIZE, number) for number in range(60)]
    with rig_for(shape) as rig, ExitStack() as stack:
        feed = Feed(rig, stack)
        subscribers = [feed.subscribe() for _ in range(3000)]
        for datagram in datagrams:
            feed.sender.sendto(datagram, feed.to)
            time.sleep(0.01)
        assert feed.totals()[0] == len(datagrams)
        for subscriber in subscribers:
            assert receive(subscriber, SIZE * len(datagrams)) == b"".join(datagrams)


def send_acks(rig, port, count):
    """For no connection, so Weft's resets are all that comes of them."""
    with rig.on_peer(), socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as raw:
        header = struct.pack("!HHIIBBH", 9, port, 1, 1, 5 << 4, 0x10, 1000)
        pseudo = socket.inet_aton(rig.peer_ip) + socket.inet_aton(rig.ip) + bytes([0, 6, 0, 20])
        checksum = -int.from_bytes(pseudo + header, "big") % 0xffff
        for _ in range(count):
            raw.sendto(header + struct.pack("!HH", checksum, 0), (rig.ip, 0))


@pytest.mark.parametrize("mode", ["copy", "generic"])
def test_on_af_xdp_acks_leave_room_for_datagrams_while_the_reactor_is_away(mode):
    with rig_for("xdp-1q-1r") as rig, ExitStack() as stack:
        feed = Feed(rig, stack, "--xdp-mode", mode)
        feed.subscribe()
        freeze(feed.program.process)
        for _ in range(200):
            send_acks(rig, feed.address[1], 50)
            feed.sender.sendto(b"x", feed.to)
        feed.resume()
        assert feed.totals() == (200, 0)
        assert not feed.warnings()


@pytest.mark.parametrize("shape", ["xdp-1q-1r", "xdp-1q-2r", "dpdk-1q-1r", "dpdk-1q-2r"])
def test_what_the_device_drops_is_counted_and_logged_once(shape):
    burst = 6000
    with rig_for(shape) as rig, ExitStack() as stack:
        feed = Feed(rig, stack)
        feed.subscribe()
        for sent in (burst, 2 * burst):
            freeze(feed.program.process)
            for _ in range(burst):
                feed.sender.sendto(b"x", feed.to)
            feed.resume()
            wait_for(lambda: sum(feed.totals()) >= sent, "every datagram to be accounted for")
        received, drops = feed.totals()
        # DPDK cannot tell what it dropped, and Linux sends a few frames of its own.
        assert received + drops <= sent + (20 if "dpdk" in shape else 0)
        stack.close()
        assert 0 < feed.program.stop()["udp_device_drops"] <= drops
        assert len(feed.warnings()) == 1
