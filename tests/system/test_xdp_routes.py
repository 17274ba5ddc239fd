"""On AF_XDP a flow is routed and addressed as the kernel would do it, or is left to the kernel."""

import socket
import struct

import pytest

from host_policy import (ECHO, PORT, SILENCE, accept_dialed, begin_connect, dial, is_echoed,
                         is_silent, kernel_has, load_rules, path_of, udp_flow, upstream)
from support import HTTPD, PROGRAMS, check_echo, get, rig_fixture, rig_for, run
from harness import rigs
from harness.program import wait_for
from wire import Wire, checksum, datagram

FAR, FAR6 = "192.0.2.9", "2001:db8::9"
GATEWAY = rigs.PEER_IP

rig = rig_fixture("xdp-4q-2r-v6")


def route(rig, *commands):
    """Puts FAR and FAR6 behind the peer, and sets up Weft's host."""
    rig.link.peer.run(f"ip address add {FAR} dev lo; ip address add {FAR6} dev lo")
    rig.link.weft.run(*commands)


def serve(rig, program=HTTPD, prefix=""):
    return rig.start(program, "--listen", f"{prefix}:{PORT}"), (rigs.WEFT_IP, PORT)


def add_second_link(rig):
    """other0 on Weft's host, to 198.19.0.2 on the peer."""
    rig.link.weft.run(f"ip link add other0 type veth peer name peer1 netns {rig.link.peer.path}",
                      "ip address add 198.19.0.1/24 dev other0; ip link set other0 up")
    rig.link.peer.run("ip address add 198.19.0.2/24 dev peer1; ip link set peer1 up")


def run_batch(rig, lines):
    with rig.on_weft():
        assert run("ip", "-batch", "-", input="\n".join(lines)).returncode == 0


@pytest.mark.parametrize("metric", ["mtu 1400", "mtu lock 1400", "advmss 1360"])
def test_a_routes_mtu_or_mss_bounds_what_is_offered_and_sent(rig, metric):
    route(rig, f"ip route add default via {GATEWAY} {metric}")
    rig.link.peer.run("nft 'table ip watch { chain in { type filter hook input priority 0; "
                      "meta length > 1400 counter; }; }'")
    server, address = serve(rig, ECHO)
    client = begin_connect(rig, FAR, address)
    client.sendall(b"!")
    assert client.recv(1) == b"!" and not kernel_has(rig, client)
    assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) == 1360 - 12  # timestamps
    check_echo(client, 100000)
    assert "packets 0 " in rig.link.peer.run("nft list ruleset")
    with udp_flow(rig, FAR, address) as flow:
        flow.send(bytes(1400))
        assert len(flow.recv(2000)) == 1400
    assert server.stop().get("fragments_sent", 0) == (2 if "mtu" in metric else 0)


@pytest.mark.parametrize("commands", [
    ["ip -4 route add default via inet6 fe80::2 dev weft0"],
    ["sysctl -q net.ipv4.nexthop_compat_mode=0", f"ip nexthop add id 1 via {GATEWAY} dev weft0",
     "ip route add default nhid 1"],
    ["sysctl -q net.ipv4.fib_multipath_use_neigh=1",
     "ip neighbor add 198.18.0.99 dev weft0 nud failed",
     f"ip route add default nexthop via 198.18.0.99 weight 200 nexthop via {GATEWAY}"],
    [f"ip route add default via {GATEWAY} table 7", f"ip rule add ipproto tcp sport {PORT} table 7",
     f"ip rule add ipproto udp sport {PORT} table 7", "ip route add default via 198.18.0.99"],
], ids=["via inet6", "nexthop object", "dead first hop", "rule by port"])
def test_a_route_of_any_form_is_served_by_bypass(rig, commands):
    route(rig, *commands)
    server, address = serve(rig, ECHO)
    assert is_echoed(udp_flow(rig, FAR, address))
    check_echo(begin_connect(rig, FAR, address), 100000)
    counters = server.stop()
    rig.check_path(counters)
    assert "left_to_kernel" not in counters


def test_an_open_connection_follows_its_route_to_another_gateway_and_another_device(rig):
    add_second_link(rig)
    route(rig, f"ip route add default via {GATEWAY}")
    _, address = serve(rig)
    client = begin_connect(rig, FAR, address)
    assert get(client, "/plaintext")
    rig.link.weft.run("ip neighbor add 198.18.0.99 lladdr 02:00:00:00:00:99 dev weft0")
    with Wire(rig, listening=True) as wire:
        rig.link.weft.run("ip route replace default via 198.18.0.99")
        wait_for(lambda: begin_connect(rig, FAR, address) and any(
            sent.next_mac.endswith(":99") for sent in iter(lambda: wire.receive(0.05), None)),
            "the new gateway")
    rig.link.weft.run("ip route replace default via 198.19.0.2")
    assert get(client, "/plaintext") and not kernel_has(rig, client)


def await_change(rig):
    """Weft learns of changes in order, so once it serves a new address it knows of the rest."""
    rig.link.weft.run("ip address add fd00::77/64 dev weft0 nodad")
    wait_for(lambda: path_of(rig, rig.peer_ip, ("fd00::77", PORT)) == "bypass", "the change")


@pytest.mark.parametrize("count", [1100, 5000])
def test_unrelated_routes_have_no_effect(rig, count):
    route(rig, f"ip route add default via {GATEWAY}", f"ip route add default via {rig.peer_ip}")
    serve(rig)
    run_batch(rig, (f"route add 10.{i // 250}.{i % 250}.0/24 via 198.18.0.99"
                    for i in range(count)))
    await_change(rig)
    assert path_of(rig, FAR6, (rig.ip, PORT)) == path_of(rig, FAR, (rigs.WEFT_IP, PORT)) == "bypass"


def test_unrelated_addresses_have_no_effect_and_all_are_served(rig):
    serve(rig)
    client = begin_connect(rig, rig.peer_ip, (rig.ip, PORT))
    assert get(client, "/plaintext")
    run_batch(rig, (f"address add 198.18.7.{i}/16 dev weft0" for i in range(1, 71)))
    await_change(rig)
    assert get(client, "/plaintext") and not kernel_has(rig, client)
    assert [path_of(rig, GATEWAY, (f"198.18.7.{i}", PORT)) for i in (1, 70)] == ["bypass", "kernel"]


@pytest.mark.parametrize("rules", [False, True])
def test_flows_that_leave_by_another_device_are_the_kernels(rig, rules):
    add_second_link(rig)
    route(rig, f"ip route add {FAR} via 198.19.0.2")
    if rules:
        rig.link.weft.run("iptables-nft -A INPUT -m conntrack --ctstate INVALID -j DROP")
    server, address = serve(rig)
    assert path_of(rig, FAR, address) == "kernel" and path_of(rig, GATEWAY, address) == "bypass"
    assert server.stop()["left_to_kernel"] == 1
    server, address = serve(rig, PROGRAMS / "conformance_peer")
    with upstream(rig, FAR) as listener:
        dial(rig, address, FAR)
        assert accept_dialed(rig, listener) == ("198.19.0.1", "kernel")


def test_a_bypass_listener_replies_by_another_device_too(rig):
    add_second_link(rig)
    route(rig, f"ip route add {FAR} via 198.19.0.2")
    _, address = serve(rig, ECHO, "bypass:")
    check_echo(begin_connect(rig, FAR, address), 100000)
    assert is_echoed(udp_flow(rig, FAR, address))


@pytest.mark.parametrize("protocol", [socket.IPPROTO_TCP, socket.IPPROTO_UDP])
def test_an_icmp_error_about_a_flow_that_is_the_kernels_reaches_the_kernel(rig, protocol):
    add_second_link(rig)
    route(rig, f"ip route add {FAR} via 198.19.0.2")
    client = begin_connect(rig, FAR, serve(rig, ECHO)[1])
    client.sendall(b"!")
    assert client.recv(1) == b"!"
    quoted = datagram(rigs.WEFT_IP, FAR, PORT, client.getsockname()[1])
    body = struct.pack("!I", 1300) + quoted[:9] + bytes([protocol]) + quoted[10:28]
    with rig.on_peer(), socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as router:
        router.sendto(b"\3\4" + checksum(b"\3\4" + body) + body, (rigs.WEFT_IP, 0))
    wait_for(lambda: "IcmpInDestUnreachs" in rig.link.weft.run("nstat -as"), "the error")


def test_what_rp_filter_would_drop_is_dropped(rig):
    add_second_link(rig)
    route(rig, f"ip route add {FAR} via 198.19.0.2", "sysctl -q net.ipv4.conf.weft0.rp_filter=1")
    server, address = serve(rig, ECHO)
    assert is_silent(begin_connect(rig, FAR, address))
    assert not is_echoed(udp_flow(rig, FAR, address), SILENCE)
    assert is_echoed(udp_flow(rig, GATEWAY, address))
    assert server.stop()["udp_received"] == 1


@pytest.mark.parametrize("policy", [f"src {FAR} dir in", f"dst {FAR} dir out"])
def test_nothing_passes_in_the_clear_where_ipsec_is_required(rig, policy):
    route(rig, f"ip route add default via {GATEWAY}",
          f"ip xfrm policy add {policy} tmpl proto esp mode transport")
    _, address = serve(rig, ECHO)
    assert is_silent(begin_connect(rig, FAR, address))
    assert not is_echoed(udp_flow(rig, FAR, address), SILENCE)
    client = begin_connect(rig, GATEWAY, address)
    client.sendall(b"!")
    assert client.recv(1) == b"!" and not kernel_has(rig, client)


def test_a_flow_that_a_mark_would_send_elsewhere_is_the_kernels(rig):
    route(rig, "ip route add default via 198.18.0.99", "ip rule add fwmark 5 table 5",
          f"ip route add {FAR} via {GATEWAY} table 5")
    load_rules(rig, "table ip marks { chain out { type route hook output priority 0; "
                    f"ip daddr {FAR} meta mark set 5; }}; }}")
    _, address = serve(rig)
    assert path_of(rig, FAR, address) == "kernel" and path_of(rig, GATEWAY, address) == "bypass"


def test_a_million_clients_cost_no_memory_and_a_few_route_lookups():
    with rig_for("xdp-1q-1r") as rig, Wire(rig) as wire:
        rig.link.weft.run("ip neighbor add 198.18.0.99 lladdr 02:00:00:00:00:99 dev weft0",
                          "ip route add default via 198.18.0.99")
        server, address = serve(rig, ECHO)
        marker = udp_flow(rig, GATEWAY, address)
        # With no UDP checksum, only the source and the IP checksum change.
        frame = bytearray(wire.macs + b"\x08\x00" + datagram("100.0.0.0", rig.ip, 9, PORT))
        frame[40:42] = bytes(2)
        total = int.from_bytes(frame[24:26], "big")
        wire.socket.bind(("peer0", 0))
        for number in range(1_000_000):
            if number == 50_000:
                settled = server.memory_bytes()
            struct.pack_into("!HI", frame, 24, (total - number) % 0xffff, (100 << 24) + number)
            wire.socket.send(frame)
            if number % 500 == 499:
                assert is_echoed(marker)
        assert server.memory_bytes() - settled < 2 << 20
        counters = server.stop()
        assert counters["udp_sent"] > 1_000_000 and counters["route_lookups"] < 100
