"""Socket options as Linux sees them on the wire, and sockets that systemd passes."""

import errno
import socket
from contextlib import ExitStack, contextmanager

import pytest

from support import (HTTPD, KERNEL_DRIVERS, PROGRAMS, Rig, add_ipv6, check_one_message, endpoint,
                     family_of, get, need, rig_for, run)
from wire import Wire
from harness import rigs
from harness.program import Program, wait_for

DSCP, TTL, MSS = 46, 9, 700
MARKED = [f"--dscp={DSCP}", f"--ttl={TTL}", f"--mss={MSS}"]
SECOND_IP = "198.18.0.7"
BYPASS = ["xdp-4q-2r", "dpdk-2q-2r"]


@contextmanager
def linked(shape):
    """A kernel driver is on a veth too, so that every driver's packets can be seen."""
    if shape.removesuffix("-v6") not in KERNEL_DRIVERS:
        with rig_for(shape) as rig:
            yield rig
        return
    need("root", shape.removesuffix("-v6"))
    with rigs.veth(1) as link:
        link.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0")
        rig = Rig(["--driver", shape.removesuffix("-v6")], rigs.WEFT_IP, rigs.PEER_IP, link)
        if shape.endswith("-v6"):
            add_ipv6(rig)
        with rig.programs:
            yield rig


def serve(rig, *options):
    program = rig.start(PROGRAMS / "options_peer", *options)
    return program, (rig.ip, int(program.line(msg="serving")["port"]))


def listen_on_peer(rig):
    with rig.on_peer():
        return socket.create_server((rig.peer_ip, 0), family=family_of(rig.peer_ip))


def dial(control, listener):
    control.sendall(f"dial {endpoint(*listener.getsockname()[:2])}\n".encode())
    return control.recv(1)[0]


def add_address(rig):
    if "--ip" in rig.options:
        rig.options[rig.options.index("--ip") + 1] += f",{SECOND_IP}/16"
    else:
        rig.link.weft.run(f"ip address add {SECOND_IP}/16 dev weft0")


@pytest.mark.parametrize("family", ["", "-v6"])
@pytest.mark.parametrize("shape", KERNEL_DRIVERS + BYPASS)
def test_a_listener_a_connect_and_a_udp_socket_mark_their_packets(shape, family):
    with linked(shape + family) as rig, Wire(rig, listening=True) as wire:
        program, address = serve(rig, *MARKED)
        with (rig.connect(address) as control, listen_on_peer(rig) as listener,
              rig.socket(socket.SOCK_DGRAM) as udp):
            assert dial(control, listener) == 0
            udp.sendto(b"ping", (rig.ip, 5000))
            assert udp.recv(9) == b"ping"
            sent = [wire.receive(5) for _ in range(3)]
        assert [(each.kind, each.dscp, each.hop_limit, each.mss) for each in sent] == [
            ("SYN-ACK", DSCP, TTL, MSS), ("SYN", DSCP, TTL, MSS), ("UDP", DSCP, TTL, 0)]
        assert ("frames_sent" in program.stop()) == (shape in BYPASS)


@pytest.mark.parametrize("shape", KERNEL_DRIVERS + BYPASS)
def test_an_open_connection_changes_its_dscp(shape):
    with linked(shape) as rig, Wire(rig, listening=True) as wire:
        _, address = serve(rig, *MARKED)
        with rig.connect(address) as control, listen_on_peer(rig) as listener:
            assert dial(control, listener) == 0
            control.sendall(b"unmark\n")
            assert control.recv(1) == b"\0"
        replies = []
        wire.socket.settimeout(5)
        while len(replies) < 2:
            frame, (_, _, direction, *_) = wire.socket.recvfrom(2000)
            is_tcp = frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_TCP
            has_data = is_tcp and int.from_bytes(frame[16:18], "big") > 20 + frame[46] // 16 * 4
            if direction != socket.PACKET_OUTGOING and has_data:
                replies.append(frame[15] >> 2)
        assert replies == [DSCP, 0]


@pytest.mark.parametrize("shape", KERNEL_DRIVERS + BYPASS)
def test_a_connect_comes_from_the_address_and_port_that_it_asks_for(shape):
    with linked(shape) as rig:
        add_address(rig)
        _, address = serve(rig, "--source", f"{SECOND_IP}:4321")
        with rig.connect(address) as control, listen_on_peer(rig) as listener:
            assert dial(control, listener) == 0
            accepted, source = listener.accept()
            with accepted:
                assert source == (SECOND_IP, 4321)
                assert dial(control, listener) == errno.EADDRINUSE


@pytest.mark.parametrize("shape", KERNEL_DRIVERS + ["xdp-4q-2r"])
def test_a_socket_that_is_bound_to_an_interface_hears_no_other(shape):
    with linked(shape) as rig:
        _, address = serve(rig, "--interface", "lo")
        with pytest.raises(ConnectionRefusedError):
            rig.connect(address)
        with rig.on_weft(), socket.create_connection(("127.0.0.1", address[1]), 5) as local:
            local.sendall(b"unmark\n")
            assert local.recv(1) == b"\0"


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_the_kernels_connect_moves_on_to_another_source_address(driver):
    ports = 4
    with linked(driver) as rig, ExitStack() as stack:
        add_address(rig)
        _, address = serve(rig, "--listen", ":7000")
        rig.link.weft.run(f"sysctl -q net.ipv4.ip_local_port_range='40000 {40000 + ports - 1}'")
        control = stack.enter_context(rig.connect(address))
        listener = stack.enter_context(listen_on_peer(rig))
        results = [dial(control, listener) for _ in range(2 * ports + 1)]
        assert results == [0] * 2 * ports + [errno.EADDRNOTAVAIL]
        sources = [stack.enter_context(listener.accept()[0]).getpeername()[0]
                   for _ in range(2 * ports)]
        assert sources == [rigs.WEFT_IP] * ports + [SECOND_IP] * ports


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_systemd_starts_a_server_on_its_sockets_and_the_first_client_is_served(driver):
    need("root")
    with rig_for(driver) as rig, rig.on_weft():
        server = rig.programs.enter_context(Program([
            "systemd-socket-activate", "--listen", "127.0.0.1:81", "--listen", "[::1]:82",
            "--fdname", "web:other", HTTPD, "--listen", "fd://other", "--listen", "fd://web",
            *rig.options]))
        wait_for(lambda: ":82" in rig.host.run("ss -Htln"), "systemd to listen")
        for address in (("127.0.0.1", 81), ("::1", 82)):
            with rig.connect(address) as client:
                assert get(client, "/plaintext") == "Hello, World!"
        server.line(msg="ready")
        assert server.stop()["accepted"] == 2


def test_a_server_that_systemd_did_not_start_says_so():
    check_one_message(run(HTTPD, "--listen", "fd://"), 1, "systemd has passed no sockets",
                      ".socket")
