"""UDP GSO and GRO, and NAPI busy polling, against Linux's own sockets and counters."""

import os
import re
import signal
import socket
import struct

import pytest

from support import (BUILD, CPUS, KERNEL_DRIVERS, Rig, check_echo, check_no_spinning,
                     check_one_message, freeze, need, rig_fixture, run)
from harness import rigs
from harness.program import wait_for

ECHO = BUILD / "weft-echo"
UDP_SEGMENT, UDP_GRO = 103, 104
SIZE, COUNT = 1200, 20
DATAGRAMS = [bytes([number]) * SIZE for number in range(COUNT)] + [b"last"]

rig = rig_fixture(*KERNEL_DRIVERS)


def send_together(server, client, datagrams):
    """So that the server echoes them all in one turn."""
    freeze(server.process)
    for datagram in datagrams:
        client.send(datagram)
    server.process.send_signal(signal.SIGCONT)


def kernel_counter(host, name):
    return int(re.search(rf"{name}\s+(\d+)", host.run(f"nstat -asz {name}"))[1])


@pytest.mark.parametrize("ip", ["127.0.0.1", "::1"])
def test_replies_in_a_row_leave_as_one_message(rig, ip):
    server = rig.start(ECHO, "--listen", ":7000")
    with rig.socket(socket.SOCK_DGRAM, ip) as client:
        client.connect((ip, 7000))
        send_together(server, client, DATAGRAMS)
        assert [client.recv(65536) for _ in DATAGRAMS] == DATAGRAMS
        # On loopback, a socket with GRO gets a message as it was sent.
        client.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
        send_together(server, client, DATAGRAMS)
        data, control, _, _ = client.recvmsg(65536, 100)
    assert data == b"".join(DATAGRAMS)
    assert control == [(socket.SOL_UDP, UDP_GRO, struct.pack("i", SIZE))]
    assert server.stop()["udp_sent"] == 2 * len(DATAGRAMS)


def test_a_run_over_the_mtu_is_sent_singly_and_smaller_ones_still_as_one(rig):
    need("root")
    rig.host.run("ip link set lo mtu 1280")
    server, address = rig.serve(ECHO)
    large = [bytes([number]) * 2000 for number in range(5)]
    with rig.socket(socket.SOCK_DGRAM) as client:
        client.connect(address)
        client.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
        for _ in range(2):
            send_together(server, client, large)
            assert [client.recv(65536) for _ in large] == large
        send_together(server, client, DATAGRAMS)
        assert client.recv(65536) == b"".join(DATAGRAMS)
    counters = server.stop()
    assert counters["udp_sent"] == 2 * len(large) + len(DATAGRAMS)
    assert "udp_send_errors" not in counters


@pytest.mark.parametrize("options, reads", [([], len(DATAGRAMS)), (["--udp-gro"], 1)])
def test_what_linux_merged_is_parted_again(rig, options, reads):
    need("root")
    server, address = rig.serve(ECHO, *options)
    with rig.socket(socket.SOCK_DGRAM) as client:
        client.connect(address)
        client.sendmsg([b"".join(DATAGRAMS)],
                       [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", SIZE))])
        assert [client.recv(65536) for _ in DATAGRAMS] == DATAGRAMS
    assert server.stop()["udp_received"] == len(DATAGRAMS)
    assert kernel_counter(rig.host, "UdpInDatagrams") == len(DATAGRAMS) + reads


def has_busy_polling():
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 9)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_busy_polling_takes_packets_from_the_nics_driver(driver):
    need(driver, "root", "two CPUs")
    options = ["--driver", driver, "--busy-poll", "--cpus", str(CPUS[0])]
    if not has_busy_polling():
        check_one_message(run(ECHO, *options), 1, "cannot busy poll", "Linux 6.9")
        return
    with rigs.veth() as link:
        # A veth has NAPI only with GRO, and uses it only for a peer that has no TSO.
        link.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0", "ethtool -K weft0 gro on",
                      "unshare --mount sh -c 'mount -t sysfs sysfs /sys && cd /sys/class/net/weft0 "
                      "&& echo 2 >napi_defer_hard_irqs && echo 200000 >gro_flush_timeout'")
        rig = Rig(options, rigs.WEFT_IP, rigs.PEER_IP, link)
        with rig.programs:
            server, address = rig.serve(ECHO)
            with rig.connect(address) as client:
                def polled():
                    for _ in range(200):
                        client.send(b"x")
                        assert client.recv(1) == b"x"
                    return kernel_counter(link.weft, "TcpExtBusyPollRxPackets")

                wait_for(polled, "a packet by busy polling")
            check_echo(rig.connect(address), 1 << 20)
            check_no_spinning(server)
            server.stop()
