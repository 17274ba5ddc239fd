"""A transmit queue that refuses frames or stops, and frames that arrive too long."""

import random
import socket

import pytest

from model_nic import ECHO, model_rig
from support import HTTPD, PROGRAMS, check_echo, check_http_echo, rig_for
from harness.program import Program


def give_fault(rig, fault):
    rig.environment["QUEUE_FAULT"] = fault
    rig.environment["LD_PRELOAD"] = f"{PROGRAMS}/libfaulty_queue.so:{rig.environment['LD_PRELOAD']}"


def test_a_device_that_keeps_refusing_chains_is_no_longer_asked_to_segment():
    with model_rig("ice", link_delay_ms=0) as rig:
        give_fault(rig, "chains")
        server, address = rig.serve(HTTPD)
        with rig.connect(address) as client:
            for seed in range(8):
                check_http_echo(client, random.Random(seed).randbytes(1 << 20))
        server.line(msg="the device keeps refusing to segment TCP", level="warning")
        assert rig.tell_model("report")["resets"] == 0


@pytest.mark.parametrize("fault", ["full", "silent"])
def test_a_queue_that_has_stopped_is_reset_and_its_connections_go_on(fault):
    with model_rig("ice", reactors=1, link_delay_ms=0) as rig:
        give_fault(rig, fault)
        server, address = rig.serve(ECHO)
        client = rig.connect(address)
        with rig.on_peer(), Program(["ping", "-i0.02", "-w30", rig.ip]):
            server.line(msg="resetting the port, which has stopped sending")
        check_echo(client, 1 << 20)
        assert rig.tell_model("report")["resets"] == 1


def test_frames_too_long_for_the_buffers_are_logged_with_the_fix():
    with rig_for("pcap-1q-1r") as rig, rig.socket(socket.SOCK_DGRAM) as client:
        rig.link.weft.run("ip link set weft0 mtu 9000")
        rig.link.peer.run("ip link set peer0 mtu 9000")
        server, address = rig.serve(ECHO)
        client.sendto(bytes(5000), address)
        warning = server.line(msg="dropping frames that are too long for the buffers")
        assert "--mtu" in warning["fix"]
        client.sendto(b"short", address)
        assert client.recv(9000) == b"short"
        assert server.stop()["frames_malformed"] == 1
