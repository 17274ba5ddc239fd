"""What only Weft's own stack has to get right, against Linux on a veth."""

import socket
import struct
import time

import pytest

from support import BUILD, BYPASS_DRIVERS, HTTPD, PROGRAMS, check_echo, get, receive, rig_fixture

ECHO = BUILD / "weft-echo"


rig = rig_fixture(*BYPASS_DRIVERS)


def test_ping_is_answered_and_a_closed_port_refuses(rig):
    server, (ip, port) = rig.serve(ECHO)
    for _ in range(3):  # after a first reply, ping waits only a moment for the others
        assert " 1 received" in rig.run("ping", "-c1", "-s1472", ip).stdout
    with pytest.raises(ConnectionRefusedError):
        rig.connect((ip, port + 1))
    assert server.stop().get("icmp_echoes") == (None if "xdp" in rig.options else 3)


def test_a_lossy_link_delivers_every_byte(rig):
    server, address = rig.serve(ECHO)
    rig.link.peer.run("nft add table ip loss", "nft 'add chain ip loss in { type filter "
                      "hook input priority 0; numgen inc mod 50 == 7 drop; }'")
    check_echo(rig.connect(address), 2 << 20)
    assert server.stop()["tcp_fast_retransmits"] > 0


def test_a_window_update_that_is_lost_is_found_by_probing(rig):
    server, address = rig.serve(ECHO)
    with rig.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(address)
        client.sendall(bytes(100_000))
        time.sleep(0.1)
        rig.link.peer.run("nft add table ip mute", "nft 'add chain ip mute out { type filter "
                          "hook output priority 0; ip protocol tcp drop; }'")
        first = client.recv(100_000)
        rig.link.peer.run("nft delete table ip mute")
        assert first + receive(client, 100_000 - len(first)) == bytes(100_000)
    assert server.stop()["tcp_window_probes"] > 0


def test_unfinished_checksums_are_counted_and_explained(rig):
    server, address = rig.serve(ECHO)
    rig.link.peer.run("ethtool -K peer0 tx on")
    with rig.socket() as client:
        client.setblocking(False)
        client.connect_ex(address)
        assert "ethtool -K" in server.line(level="warning")["fix"]
    assert server.stop()["frames_bad_checksum"] > 0


def test_malformed_frames_are_counted_and_service_goes_on(rig):
    server, address = rig.serve(HTTPD)
    with rig.on_peer(), socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as raw:
        for size in range(20, 45):  # the ports, and then a header that says it is 60 bytes long
            for source in (1000, 2000, 3000, 4000):
                raw.sendto(struct.pack("!HH", source, address[1]).ljust(size, b"\xf0"), address)
    with rig.connect(address) as client:
        assert get(client, "/plaintext") == "Hello, World!"
    assert server.stop()["frames_malformed"] == 100


def test_a_connect_to_an_absent_neighbor_fails_as_unreachable(rig):
    server, address = rig.serve(PROGRAMS / "conformance_peer")
    with rig.connect(address) as control:
        control.sendall(b"dial 198.18.9.9:80\n")
        assert server.line(msg="cannot dial")["result"] == "EHOSTUNREACH"


def test_a_wildcard_listens_on_the_kernel_too(rig):
    server = rig.start(HTTPD, "--listen", ":8080")
    with rig.on_weft(), socket.create_connection(("127.0.0.1", 8080), 20) as local:
        assert get(local, "/plaintext") == "Hello, World!"
    with rig.connect((rig.ip, 8080)) as remote:
        assert get(remote, "/plaintext") == "Hello, World!"
    rig.check_path(server.stop())
