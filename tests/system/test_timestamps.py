"""`arrived` is when a datagram or a frame came, however long the reactor was busy meanwhile."""

import socket
import time

import pytest

from model_nic import model_rig
from support import KERNEL_DRIVERS, PROGRAMS, rig_for
from test_unit import check
from harness.program import wait_for

PORT = 5000
MILLISECOND = 1_000_000


class Timed:
    """Sends to feed_peer, which knows each message by its size."""

    def __init__(self, rig, sender, *options):
        self.program, _ = rig.serve(PROGRAMS / "feed_peer", *options)
        self.sender = sender
        self.sender.connect((rig.ip, PORT))
        self.size = 100

    def send(self, send=None, head=b"t", more=0):
        """Returns the size, and the times between which it was sent."""
        self.size += 1
        before = time.monotonic_ns()
        (send or self.sender.send)(head.ljust(self.size + more))
        return self.size + more, before, time.monotonic_ns()

    def arrival(self, what, sent):
        return self.program.line(msg=what, size=str(sent[0]))

    def check_while_busy(self, kind, what="datagram", **how):
        # A NIC's clock must first be read twice, and the kernel starts to stamp a moment late.
        wait_for(lambda: self.arrival(what, self.send(**how))["kind"] == kind, f"a {kind} time")
        self.sender.send(b"b")
        sent = []
        for _ in range(10):
            time.sleep(0.02)
            sent.append(self.send(**how))
        for each in sent:
            line = self.arrival(what, each)
            assert line["kind"] == kind
            assert each[1] - MILLISECOND <= int(line["arrived"]) <= each[2] + MILLISECOND
        first = self.arrival(what, sent[0])
        assert int(first["read"]) - int(first["arrived"]) > 10 * MILLISECOND


# With one queue and two reactors, each datagram is handed off to the one that is busy.
@pytest.mark.parametrize("shape, options", [
    *((driver, []) for driver in KERNEL_DRIVERS), ("xdp-1q-1r", []), ("xdp-1q-2r-v6", []),
    ("xdp-1q-1r", ["--xdp-mode", "generic"]), ("dpdk-1q-1r", []), ("dpdk-2q-2r", [])])
def test_a_datagram_has_the_kernels_time(shape, options):
    with rig_for(shape) as rig, rig.socket(socket.SOCK_DGRAM) as sender:
        Timed(rig, sender, *options).check_while_busy("kernel")


@pytest.mark.parametrize("shape", ["xdp-1q-1r", "dpdk-1q-1r"])
def test_a_raw_frame_has_the_kernels_time(shape):
    with rig_for(shape) as rig, rig.socket(socket.SOCK_DGRAM) as sender:
        with rig.on_peer(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind(("peer0", 0))
            Timed(rig, sender, "--frames").check_while_busy(
                "kernel", "frame", send=raw.send, head=b"\xff" * 6 + b"\2" * 6 + b"\x88\xb5")


@pytest.mark.parametrize("fragments", [1, 3])
def test_dpdk_uses_the_nics_clock(fragments):
    with model_rig("mlx5", reactors=1) as rig, rig.socket(socket.SOCK_DGRAM) as sender:
        Timed(rig, sender).check_while_busy("nic", more=1500 * (fragments - 1))


def test_a_device_with_no_timestamps_says_so():
    with model_rig("ixgbe", reactors=1) as rig, rig.socket(socket.SOCK_DGRAM) as sender:
        timed = Timed(rig, sender)
        line = timed.arrival("datagram", timed.send())
        assert line["kind"] == "poll" and int(line["arrived"]) <= int(line["read"])


@pytest.mark.parametrize("name", ["timestamp", "sim_feed"])
def test_unit(name):
    check(name)
