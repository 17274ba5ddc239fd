"""IPv6 beside IPv4 on both bypass drivers, against Linux on a veth."""

import json
import socket
from contextlib import ExitStack

import pytest

from support import (BUILD, HTTPD, OVER_IPV6, PEER_IP6, PROGRAMS, WEFT_IP6, check_datagrams,
                     check_echo, check_unreachable, endpoint, get, is_served_by_bypass, receive,
                     rig_fixture, rig_for)
from harness import rigs
from harness.program import wait_for

ECHO = BUILD / "weft-echo"
BOTH = [rigs.WEFT_IP, WEFT_IP6]
FOR_FRAGMENTS = ["xdp-4q-2r-v6", "pcap-1q-2r-v6"]
FAR = "fd00:9::9"


rig = rig_fixture(*OVER_IPV6)


@pytest.fixture
def xdp():
    with rig_for("xdp-4q-2r-v6") as made:
        yield made


def scope_of(host, device):
    with host.entered():
        return socket.if_nametoindex(device)


def link_local_of(rig):
    """On DPDK it is made from the MAC, as RFC 4291 has it."""
    if "xdp" in rig.options:
        return "fe80::1"
    mac = bytes.fromhex(
        json.loads(rig.link.weft.run("ip -json link show weft0"))[0]["address"].replace(":", ""))
    return socket.inet_ntop(socket.AF_INET6, b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) +
                            mac[1:3] + b"\xff\xfe" + mac[3:])


def test_64_mib_are_echoed_with_promiscuous_mode_off(rig):
    server, address = rig.serve(ECHO)
    check_echo(rig.connect(address), 64 << 20)
    assert "promiscuity 0" in rig.link.weft.run("ip -details link show weft0")
    counters = server.stop()
    rig.check_path(counters)
    assert counters["tcp_segments_sent"] >= (64 << 20) // 1440


@pytest.mark.parametrize("rig", FOR_FRAGMENTS, indirect=True)
def test_pings_of_any_size_are_answered(rig):
    server, _ = rig.serve(ECHO)
    targets = [*BOTH, f"{link_local_of(rig)}%peer0"]
    for target in targets:
        for size in (56, 56, 20000, 20000):
            assert " 1 received" in rig.run("ping", "-c1", f"-s{size}", target).stdout
    assert server.stop().get("icmp_echoes") == (None if "xdp" in rig.options else 4 * len(targets))


@pytest.mark.parametrize("rig", ["xdp-1q-1r-v6", "dpdk-1q-1r-v6"], indirect=True)
def test_discovery_gets_through_a_device_that_filters_multicast(rig):
    host = rig.link.weft
    host.run("ip address flush dev weft0", "ip link add link weft0 name filter0 up type macvlan")
    # net_af_packet cannot set the filter itself.
    host.run(f"ip address add {WEFT_IP6}/64 dev filter0 nodad" if "xdp" in rig.options else
             "ip link set filter0 allmulticast on")
    rig.options = [option.replace("weft0", "filter0") for option in rig.options]
    server, address = rig.serve(HTTPD)
    assert is_served_by_bypass(rig, address)
    assert "promiscuity 0" in host.run("ip -details link show filter0")
    rig.check_path(server.stop())


def test_a_link_local_address_serves_and_connects(rig):
    # Another link's route to fe80::/64 comes first.
    rig.link.weft.run("ip link add other0 up type bridge",
                      "ip route add fe80::/64 dev other0 metric 1")
    server = rig.start(PROGRAMS / "conformance_peer", "--listen", ":7000")
    scope = scope_of(rig.link.peer, "peer0")
    own = link_local_of(rig)
    with rig.socket() as listener, rig.connect((own, 7000, 0, scope)) as control:
        listener.bind(("fe80::2", 80, 0, scope))
        listener.listen()
        control.sendall(b"dial [fe80::2%weft0]:80\n" if "xdp" in rig.options else
                        b"dial [fe80::2]:80\n")
        connection, source = listener.accept()
        with connection:
            assert source[0] == own and "ESTAB" not in rig.link.weft.run("ss -Htn")
    rig.check_path(server.stop())


@pytest.mark.parametrize("host, served", [("", BOTH), ("0.0.0.0", BOTH[:1]), ("[::]", BOTH[1:])])
def test_a_wildcard_takes_only_the_families_that_it_names(rig, host, served):
    rig.start(HTTPD, "--listen", f"{host}:8080")
    for ip in BOTH:
        if ip in served:
            assert is_served_by_bypass(rig, (ip, 8080))
        elif "xdp" in rig.options:
            rig.check_kernel_traffic(ip, 8080)
        else:
            with pytest.raises(ConnectionRefusedError):
                rig.connect((ip, 8080))


@pytest.mark.parametrize("rig", ["xdp-1q-1r-v6", "pcap-1q-1r-v6", *FOR_FRAGMENTS], indirect=True)
def test_datagrams_of_any_size_go_both_ways(rig):
    server = rig.start(ECHO, "--listen", ":7000")
    count = sum(check_datagrams(rig, (ip, 7000)) for ip in BOTH for _ in range(4))
    counters = server.stop()
    rig.check_path(counters)
    assert counters["udp_received"] == counters["udp_sent"] == count
    assert counters["fragments_sent"] > 8 * 65507 // 1500


def test_fragments_that_come_on_two_queues_are_joined():
    with rig_for("dpdk-2q-2r-v6") as rig:
        _, address = rig.serve(ECHO)
        for _ in range(10):
            check_datagrams(rig, address)


@pytest.mark.parametrize("rig", FOR_FRAGMENTS, indirect=True)
@pytest.mark.parametrize("ip", BOTH)
def test_a_closed_port_is_unreachable(rig, ip):
    rig.start(ECHO, "--listen", ":7000")
    for size in (1, 5000):
        with rig.socket(socket.SOCK_DGRAM, ip) as client, pytest.raises(ConnectionRefusedError):
            client.connect((ip, 7001))
            client.send(bytes(size))
            client.recv(1)


def test_extension_headers_are_passed_over(rig):
    server, address = rig.serve(HTTPD)
    padding = bytes([0, 1, 1, 12]) + bytes(12)
    with rig.socket() as client:
        for option in (socket.IPV6_HOPOPTS, socket.IPV6_DSTOPTS):
            client.setsockopt(socket.IPPROTO_IPV6, option, padding)
        client.connect(address)
        assert get(client, "/plaintext") == "Hello, World!"
        assert "ESTAB" not in rig.link.weft.run("ss -Htn")
    rig.check_path(server.stop())


def test_every_reactor_follows_the_gateway_to_its_new_mac(rig):
    rig.link.peer.run(f"ip address add {FAR} dev lo",
                      "echo 1 >/proc/sys/net/ipv6/conf/peer0/ndisc_notify")
    if "xdp" in rig.options:
        rig.link.weft.run("ip route add default via fe80::2 dev weft0")
    else:
        rig.options += ["--gateway", "fe80::2"]
    _, address = rig.serve(HTTPD)
    with ExitStack() as stack:
        clients = [stack.enter_context(rig.socket()) for _ in range(40)]
        for client in clients:
            client.bind((FAR, 0))
            client.connect(address)
        owners = [get(client, "/reactor") for client in clients]
        assert len(set(owners)) == 2
        rig.link.peer.run("ip link set peer0 address 02:00:00:00:00:77")
        assert [get(client, "/reactor") for client in clients] == owners


@pytest.mark.parametrize("upstream", [rigs.PEER_IP, PEER_IP6])
@pytest.mark.parametrize("shape", ["xdp-1q-2r-v6", "dpdk-1q-2r-v6"])
def test_each_reactor_connects_with_no_retry_when_discovery_comes_to_one_queue(shape, upstream):
    with rig_for(shape) as rig, rig.socket(to=upstream) as listener:
        listener.bind((upstream, 9))
        listener.listen(2000)
        program = rig.start("env", f"PEER={endpoint(upstream, 9)}", PROGRAMS / "scenario",
                            "connect-many")
        program.line(msg="done")
        assert program.log().count("msg=connected timeouts=0\n") == 2
        counters = program.stop()
    rig.check_path(counters)
    assert counters["connected"] == 2000


def test_an_icmpv6_error_reaches_the_reactor_that_connected(rig):
    rig.link.peer.run("nft add table ip6 wall", "nft 'add chain ip6 wall in { type filter hook "
                      "input priority 0; tcp dport 80 reject with icmpv6 addr-unreachable; }'",
                      "echo 0 >/proc/sys/net/ipv6/icmp/ratelimit")
    check_unreachable(rig, f"[{PEER_IP6}]:80")


def test_a_claim_is_for_one_address(xdp):
    xdp.link.weft.run("ip address add fd00::7/64 dev weft0 nodad")
    _, address = xdp.serve(HTTPD)
    assert is_served_by_bypass(xdp, address)
    for ip in ("fd00::7", rigs.WEFT_IP):
        xdp.check_kernel_traffic(ip, address[1])


def test_a_predecessors_connections_stay_with_the_kernel(xdp):
    address = (WEFT_IP6, 8080)
    with xdp.on_weft(), socket.create_server(address, family=socket.AF_INET6) as old:
        client, accepted = xdp.connect(address), old.accept()[0]
    xdp.start(HTTPD, "--listen", endpoint(*address))
    with client, accepted:
        client.sendall(b"still here")
        accepted.settimeout(20)
        assert receive(accepted, 10) == b"still here"
    assert is_served_by_bypass(xdp, address)


def test_an_address_is_used_only_once_it_has_proved_unique(xdp):
    # The later that an address is added, the earlier it is listed, and so chosen as a source.
    xdp.link.weft.run(f"ip address add {PEER_IP6}/64 dev weft0")
    wait_for(lambda: "dadfailed" in xdp.link.weft.run("ip address"), "the duplicate")
    xdp.link.weft.run("echo 100 >/proc/sys/net/ipv6/conf/weft0/dad_transmits",
                      "ip address add fd00::7/64 dev weft0")
    xdp.start(PROGRAMS / "conformance_peer", "--listen", ":7000")

    def source():
        with xdp.socket() as listener, xdp.connect((WEFT_IP6, 7000)) as control:
            listener.bind((PEER_IP6, 0))
            listener.listen()
            control.sendall(f"dial {endpoint(*listener.getsockname()[:2])}\n".encode())
            connection, peer = listener.accept()
            connection.close()
            return peer[0]

    assert source() == WEFT_IP6
    xdp.link.weft.run("echo 1 >/proc/sys/net/ipv6/conf/weft0/dad_transmits",
                      "echo 10 >/proc/sys/net/ipv6/neigh/weft0/retrans_time_ms",
                      "echo 0 >/proc/sys/net/ipv6/conf/weft0/router_solicitation_delay",
                      "ip address add fd00::8/64 dev weft0")
    wait_for(lambda: source() == "fd00::8", "the new address")
