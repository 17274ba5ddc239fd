"""Frames that are not plain: jumbo, tagged, or left to the device to cut. All against Linux."""

import ctypes
import errno
import socket
import struct

import pytest

from support import (BUILD, HTTPD, WEFT_IP6, check_datagrams, check_echo, check_one_message, need,
                     rig_for, run)
from harness import rigs
from vhost import virtio_rig

ECHO = BUILD / "weft-echo"
HEADERS = {rigs.WEFT_IP: 20 + 32, WEFT_IP6: 40 + 32}  # IP's, and TCP's with timestamps


def check_both_families(rig, mtu, size):
    """Returns the counters."""
    server = rig.start(ECHO, "--listen", ":7000")
    for ip, headers in HEADERS.items():
        with rig.connect((ip, 7000)) as client:
            assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) == mtu - headers
            check_echo(client, size)
        check_datagrams(rig, (ip, 7000), mtu)
    counters = server.stop()
    rig.check_path(counters)
    assert "csumerrors" not in rig.link.peer.run("nstat --ignore --noupdate").lower()
    return counters


def set_mtu(rig, mtu):
    rig.link.weft.run(f"ip link set weft0 mtu {mtu}")
    rig.link.peer.run(f"ip link set peer0 mtu {mtu}")


@pytest.mark.parametrize("shape, mtu", [("xdp-4q-2r-v6", 9000), ("xdp-1q-2r-v6", 9216),
                                        ("xdp-1q-1r-v6", 3000)])
def test_jumbo_frames_on_af_xdp(shape, mtu):
    with rig_for(shape) as rig:
        set_mtu(rig, mtu)
        if refusal := multi_buffer_refusal(rig):
            check_one_message(refusal, 1, f"MTU of {mtu}, and the limit is 1522", "Linux 6.6")
            return
        # On one queue, it takes more frames than there are, so each must come back.
        counters = check_both_families(rig, mtu, 5000 * mtu)
    assert counters["tcp_segments_sent"] < 2 * 5000 * mtu // 1500


def multi_buffer_refusal(rig):
    """How Weft ends on a kernel that does not know XDP_USE_SG, or None on one that does."""
    family, use_sg = 44, 1 << 4
    with rig.on_weft(), socket.socket(family, socket.SOCK_RAW) as probe:
        nowhere = struct.pack("HHIII", family, use_sg, 0, 0, 0)
        ctypes.CDLL(None, use_errno=True).bind(probe.fileno(), nowhere, len(nowhere))
        return run(ECHO, *rig.options) if ctypes.get_errno() == errno.EINVAL else None


def test_an_mtu_raised_later_is_kept_to_what_the_frames_hold():
    with rig_for("xdp-1q-1r") as rig:
        server, address = rig.serve(ECHO)
        set_mtu(rig, 3000)
        assert "keeps to 1522" in server.line(level="warning")["msg"]
        check_echo(rig.connect(address), 1 << 20)
        rig.check_path(server.stop())


@pytest.mark.parametrize("mtu, vlan", [(1500, 0), (1280, 100), (9000, 0), (9216, 4094)])
def test_dpdk_leaves_segments_and_checksums_to_a_device_that_has_the_offloads(tmp_path, mtu, vlan):
    with virtio_rig(tmp_path / "vhost", mtu, vlan) as (rig, backend):
        # At first, more than the frames hold, so each chain must come back whole.
        counters = check_both_families(rig, mtu, 16 << 20 if mtu == 1500 else 2 << 20)
    assert counters["tcp_segmentations"] > 0 and backend.largest > 2 * mtu


def test_jumbo_frames_on_dpdk_with_no_offloads_and_a_reactor_with_no_queue():
    with rig_for("pcap-1q-2r-v6") as rig:
        set_mtu(rig, 9000)
        rig.options += ["--mtu", "9000"]
        check_both_families(rig, 9000, 2 << 20)


def test_an_mtu_that_the_dpdk_device_cannot_take():
    need("dpdk", "root")
    done = run(HTTPD, *rigs.af_packet("lo", 1), "--mtu", "9216")
    check_one_message(done, 1, "cannot take an MTU of 9216: its limit is", "--mtu")


def arp_request(tag):
    mac = bytes([2, 0, 0, 0, 0, len(tag) and tag[-1]])
    return (b"\xff" * 6 + mac + tag + struct.pack("!HHHBBH", 0x806, 1, 0x800, 6, 4, 1) + mac +
            socket.inet_aton(rigs.PEER_IP) + bytes(6) + socket.inet_aton(rigs.WEFT_IP))


def test_dpdk_answers_only_on_its_own_vlan():
    with rig_for("dpdk-1q-1r") as rig:
        rig.start(HTTPD, "--listen", ":80", "--vlan", "100")
        with rig.on_peer(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind(("peer0", 3))
            raw.settimeout(20)
            for tag in (b"", b"\x81\x00\x00\x65", b"\x81\x00\x01\x63", b"\x81\x00\x00\x64"):
                raw.send(arp_request(tag))
            # Linux takes the tag off what it receives.
            replies = (frame for frame in iter(lambda: raw.recv(2000), b"")
                       if frame[12:14] == b"\x08\x06")
            assert next(replies)[:6] == bytes([2, 0, 0, 0, 0, 100])
