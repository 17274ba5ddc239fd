"""AF_XDP on an interface that stays the kernel's."""

import ctypes
import json
import mmap
import socket
import struct
from contextlib import contextmanager

import pytest

from support import (BUILD, HTTPD, PROGRAMS, UNIT, check_echo, check_one_message, get,
                     is_served_by_bypass, need, port_of, receive, rig_fixture, rig_for, run)
from harness import rigs
from harness.program import wait_for
from watched import weft

ECHO = BUILD / "weft-echo"


rig = rig_fixture("xdp-4q-2r")


def interface(rig):
    return json.loads(rig.link.weft.run("ip -json link show weft0"))[0]


def test_the_kernel_keeps_its_traffic_while_weft_serves_and_after_it_is_killed(rig):
    for _ in range(2):
        server = rig.start(HTTPD, "--listen", ":8080")
        ready = server.line(msg="ready")
        assert (ready["steering"], ready["mode"], ready["queues"]) == ("xdp", "native,copy", "4")
        assert is_served_by_bypass(rig, (rig.ip, 8080))
        rig.check_kernel_traffic()
        server.process.kill()
        server.process.wait()
        assert "xdp" not in interface(rig)
        rig.check_kernel_traffic()


def test_a_claim_is_for_one_address_and_one_protocol(rig):
    rig.link.weft.run("ip address add 198.18.0.7/16 dev weft0")
    _, address = rig.serve(HTTPD)
    assert is_served_by_bypass(rig, address)
    rig.check_kernel_traffic("198.18.0.7", address[1])
    with rig.on_weft(), socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(address)
        server.settimeout(20)
        with rig.socket(socket.SOCK_DGRAM) as client:
            client.sendto(b"not TCP", address)
        assert server.recv(100) == b"not TCP"


def test_a_wildcard_leaves_addresses_of_other_interfaces_to_the_kernel(rig):
    rig.link.weft.run("ip address add 198.18.0.7/32 dev lo")
    rig.start(HTTPD, "--listen", ":8080")
    assert not is_served_by_bypass(rig, ("198.18.0.7", 8080))


@pytest.mark.parametrize("prefix, bypass, local", [("", True, True), ("bypass:", True, False),
                                                   ("kernel:", False, True)])
def test_a_listener_holds_its_port_and_a_prefix_picks_its_driver(rig, prefix, bypass, local):
    address = (rig.ip, port_of(rig.start(HTTPD, "--listen", f"{prefix}{rig.ip}:0")))
    assert is_served_by_bypass(rig, address) == bypass
    with rig.on_weft(), socket.socket() as rival, socket.socket() as client:
        assert (client.connect_ex(address) == 0) == local
        with pytest.raises(OSError, match="in use"):
            rival.bind(address)


def cross_fins(rig, connection):
    """Weft's is lost until the peer has sent its own."""
    rig.link.peer.run("nft 'table ip deaf { chain in { type filter hook input priority 0; "
                      "tcp dport 80 drop; }; }'")
    connection.sendall(b"slow close 0 1\n")
    wait_for(lambda: "FIN-WAIT-1" in weft("connections", "--port", 80), "Weft's FIN")
    connection.shutdown(socket.SHUT_WR)
    wait_for(lambda: "CLOSING" in weft("connections", "--port", 80), "the peer's FIN")
    rig.link.peer.run("nft delete table ip deaf")


@pytest.mark.parametrize("simultaneous", [False, True])
def test_a_connect_holds_its_port_until_it_ends(rig, simultaneous):
    server, address = rig.serve(PROGRAMS / "conformance_peer")
    with rig.on_peer(), socket.create_server((rig.peer_ip, 80)) as listener:
        with rig.connect(address) as control:
            control.sendall(f"dial {rig.peer_ip}:80\n".encode())
            connection, source = listener.accept()

    def is_free():
        with rig.on_weft(), socket.socket() as rival:
            try:
                return rival.bind(source) is None
            except OSError:
                return False

    with connection:
        assert 32768 <= source[1] <= 60999 and not is_free()
        # Other flows to that port, such as the host's NAT makes, are still the kernel's.
        with pytest.raises(ConnectionRefusedError):
            rig.connect(source)
        if simultaneous:
            cross_fins(rig, connection)
        else:
            connection.sendall(b"slow close 0 1\n")
        assert connection.recv(1) == b""
    wait_for(is_free, "the port")
    rig.check_kernel_traffic(*source)
    assert "tcp_resets_sent" not in server.stop()


def test_a_fragmented_datagram_arrives_by_the_kernel_socket_and_leaves_by_the_device(rig):
    server, address = rig.serve(ECHO)
    with rig.socket(socket.SOCK_DGRAM) as client:
        client.sendto(b"x" * 5000, address)
        assert client.recvfrom(9000) == (b"x" * 5000, address)
    counters = server.stop()
    assert "frames_received" not in counters and counters["fragments_sent"] == 4


def test_it_follows_addresses_routes_the_mtu_and_the_link(rig):
    rig.start(HTTPD, "--listen", ":8080")
    rig.link.weft.run("ip address add 198.19.0.1/24 dev weft0")
    rig.link.peer.run("ip address add 198.19.0.2/24 dev peer0", "ip address add 192.0.2.9 dev lo")
    wait_for(lambda: is_served_by_bypass(rig, ("198.19.0.1", 8080)), "the new address")

    rig.link.weft.run("ip link set weft0 down", "ip link set weft0 mtu 1200 up",
                      "ip route add 192.0.2.0/24 via 198.19.0.2")

    def mss_from_afar():
        with rig.socket() as client:
            client.bind(("192.0.2.9", 0))
            client.connect((rig.ip, 8080))
            assert get(client, "/plaintext") == "Hello, World!"
            return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)

    # Less the headers, and the timestamps.
    wait_for(lambda: mss_from_afar() == 1200 - 40 - 12, "the new route and MTU")


@pytest.mark.parametrize("kind", ["nud permanent", "nud stale extern_learn"])
def test_a_neighbor_that_is_not_arps_to_change_is_left_alone(rig, kind):
    mac = json.loads(rig.link.peer.run("ip -json link show peer0"))[0]["address"]
    rig.link.weft.run(f"ip neighbor add {rig.peer_ip} lladdr {mac} dev weft0 {kind}")
    assert is_served_by_bypass(rig, rig.serve(HTTPD)[1])
    assert kind.split()[-1] in rig.link.weft.run("ip neighbor").lower()


def connect_from_afar(rig, address):
    rig.link.peer.run("ip address add 192.0.2.9 dev lo")
    client = rig.socket()
    client.bind(("192.0.2.9", 0))
    client.setblocking(False)
    client.connect_ex(address)
    client.settimeout(20)
    return client


def test_a_reply_takes_a_route_from_a_policy_table(rig):
    rig.link.weft.run(f"ip route add default via {rig.peer_ip} table 100",
                      f"ip rule add from {rig.ip} table 100")
    with connect_from_afar(rig, rig.serve(HTTPD)[1]) as client:
        assert get(client, "/plaintext") == "Hello, World!"


def test_a_blackhole_is_honoured_and_explained(rig):
    rig.link.weft.run(f"ip route add default via {rig.peer_ip}", "ip route add blackhole 192.0.2.9")
    server, address = rig.serve(HTTPD)
    with connect_from_afar(rig, address):
        assert "no route" in server.line(level="warning")["msg"]
    assert "frames_sent" not in server.stop()


def test_a_predecessors_connections_stay_with_the_kernel(rig):
    with rig.on_weft(), socket.create_server((rig.ip, 8080)) as old:
        client, accepted = rig.connect((rig.ip, 8080)), old.accept()[0]
    rig.start(HTTPD, "--listen", f"{rig.ip}:8080")
    with client, accepted:
        client.sendall(b"still here")
        accepted.settimeout(20)
        assert receive(accepted, 10) == b"still here"
    assert is_served_by_bypass(rig, (rig.ip, 8080))


def test_connects_keep_to_the_hosts_sources_and_ports(rig):
    rig.link.weft.run("ip address add 198.18.0.7/16 dev weft0",
                      f"ip route add {rig.peer_ip} dev weft0 src 198.18.0.7",
                      "echo 40000 40099 >/proc/sys/net/ipv4/ip_local_port_range",
                      "echo 40000,40010-40019 >/proc/sys/net/ipv4/ip_local_reserved_ports")
    with rig.on_peer(), socket.create_server((rig.peer_ip, 9), backlog=200) as listener:
        listener.settimeout(20)
        rig.start(PROGRAMS / "scenario", "connect-many", "--drain", "0").process.wait(20)
        sources = [listener.accept()[1] for _ in range(30)]
    assert {ip for ip, _ in sources} == {"198.18.0.7"}
    assert {port for _, port in sources} <= {*range(40001, 40010), *range(40020, 40100)}


def test_once_the_interface_is_gone_connects_go_by_the_kernel(rig):
    server = rig.start(BUILD / "weft-proxy", "--listen", ":8000", "--upstream", f"{rig.peer_ip}:80")
    rig.link.weft.run("ip link delete weft0", f"ip address add {rig.peer_ip} dev lo")
    assert "weft0 has gone" in server.line(level="error")["msg"]
    with rig.on_weft(), socket.create_server((rig.peer_ip, 80)) as upstream:
        upstream.settimeout(20)
        with socket.create_connection(("127.0.0.1", 8000)), upstream.accept()[0] as accepted:
            assert accepted.getsockname() == (rig.peer_ip, 80)


def test_a_device_without_native_xdp_gets_generic_mode(rig):
    rig.link.weft.run("ip address flush dev weft0", "ip link add bridge0 up type bridge",
                      "ip link set weft0 master bridge0",
                      f"ip address add {rig.ip}/16 dev bridge0")
    rig.options[-1] = "bridge0"
    server, address = rig.serve(ECHO)
    assert server.line(msg="ready")["mode"] == "generic,copy"
    check_echo(rig.connect(address), 1 << 20)
    rig.check_path(server.stop())


@pytest.mark.alone
def test_busy_polling_on_hugepages(rig):
    with rigs.free_hugepages(40):
        server, address = rig.serve(ECHO, "--busy-poll")
        assert server.line(msg="ready")["hugepages"] == "on"
        check_echo(rig.connect(address), 1 << 20)
        rig.check_path(server.stop())


@pytest.mark.parametrize("shape", ["xdp-1q-1r", "xdp-1q-2r"])
def test_bursts_go_out_with_nothing_coming_in_and_their_frames_come_back(shape):
    with rig_for(shape) as rig, rig.socket(socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE
        receiver.bind((rig.peer_ip, 9))
        rig.start(PROGRAMS / "scenario", "burst")
        numbers = [struct.unpack("I", receiver.recv(4))[0] for _ in range(20 * 1000 + 1)]
        assert numbers == list(range(20 * 1000 + 1))


@pytest.mark.parametrize("name", ["claim", "refill", "health"])
def test_part(name):
    need("xdp")
    done = run(UNIT / f"test_{name}")
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr


def refusal(rig, *prefix):
    before = interface(rig)
    with rig.on_weft():
        done = run(*prefix, HTTPD, "--listen", ":0", *rig.options)
    assert interface(rig) == before
    return done


@pytest.mark.parametrize("name, cause, fix", [("absent0", "no interface named absent0", "ip link"),
                                              ("lo", "not Ethernet", "--driver auto")])
def test_a_wrong_interface(rig, name, cause, fix):
    rig.options[-1] = name
    check_one_message(refusal(rig), 1, cause, fix)


def test_too_large_an_mtu(rig):
    rig.link.weft.run("ip link set weft0 mtu 9217")
    check_one_message(refusal(rig), 1, "MTU of 9217, and the limit is 9216", "mtu 9000")


def with_only(*capabilities):
    return ["setpriv", "--bounding-set=-all" + "".join(f",+{name}" for name in capabilities)]


@pytest.mark.parametrize("missing", ["net_admin", "net_raw", "bpf"])
def test_a_missing_capability(rig, missing):
    rest = {"net_admin", "net_raw", "bpf", "ipc_lock"} - {missing}
    check_one_message(refusal(rig, *with_only(*rest)), 1, "not permitted", missing.upper())


def test_too_little_locked_memory(rig):
    prefix = ["prlimit", "--memlock=1000000", *with_only("net_admin", "net_raw", "bpf")]
    check_one_message(refusal(rig, *prefix), 1, "cannot lock", "CAP_IPC_LOCK")


def test_the_documented_capabilities_are_enough(rig):
    server = rig.start(*with_only("net_admin", "net_raw", "bpf", "ipc_lock"), HTTPD,
                       "--listen", ":8080")
    assert is_served_by_bypass(rig, (rig.ip, port_of(server)))


@pytest.mark.parametrize("mode", ["xdpdrv", "xdpgeneric"])
def test_another_xdp_program_is_never_replaced(rig, mode):
    rig.link.weft.run(f"ip link set weft0 {mode} object {BUILD}/bpf/claim.bpf.o section xdp")
    check_one_message(refusal(rig), 1, "already has an XDP program", "bpftool net")


@contextmanager
def xdp_socket(queue):
    family, level, receive_ring, register, fill_ring, completion_ring = 44, 283, 2, 4, 5, 6
    memory = mmap.mmap(-1, 1 << 16)
    with socket.socket(family, socket.SOCK_RAW) as rival:
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        rival.setsockopt(level, register, struct.pack("QQII", start, len(memory), 2048, 0))
        for ring in (receive_ring, fill_ring, completion_ring):
            rival.setsockopt(level, ring, 8)
        address = struct.pack("HHIII", family, 0, socket.if_nametoindex("weft0"), queue, 0)
        assert ctypes.CDLL(None).bind(rival.fileno(), address, len(address)) == 0
        yield


def test_a_queue_in_use(rig):
    need("xdp")
    with rig.on_weft(), xdp_socket(3):
        check_one_message(refusal(rig), 1, "queue 3 of weft0", "ss --xdp")
