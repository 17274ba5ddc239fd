"""On AF_XDP the host's firewall judges each new flow, and the flows that it admits bypass it."""

import select
import socket

import pytest

from generations import check_clean_exit, line_on
from host_policy import (AS_NOBODY, ECHO, PORT, SILENCE, accept_dialed, begin_connect, counted,
                         dial,
                         is_echoed, is_silent, kernel_has, load_rules, path_of, stranger_of,
                         udp_flow, upstream)
from support import (HTTPD, PROGRAMS, check_datagrams, check_echo, get, reset, rig_fixture,
                     rig_for)
from test_multicast import V4, feed_on
from harness.program import wait_for
from wire import Wire, syn

rig = rig_fixture("xdp-4q-2r")
both_families = pytest.mark.parametrize("rig", ["xdp-4q-2r", "xdp-4q-2r-v6"], indirect=True)


def stateful(inward="drop", outward="drop"):
    """Drops by default in both directions, as ufw and firewalld can."""
    common = ("meta l4proto ipv6-icmp accept; ct state established,related accept; "
              "ct state invalid drop")
    return (chain("input", f"policy drop; iif lo accept; {common}; {inward}") + "\n"
            + chain("output", f"policy drop; oif lo accept; {common}; {outward}"))


def chain(hook, rules, kind="filter"):
    return f"table inet host {{ chain {hook} {{ type {kind} hook {hook} priority 0; {rules}; }}; }}"


def match(field, ip):
    return f"{'ip6' if ':' in ip else 'ip'} {field} {ip}"


def serve(rig, program=HTTPD, *options):
    return rig.start(program, "--listen", f":{PORT}", *options), (rig.ip, PORT)


def tracked(rig):
    return rig.link.weft.run(f"grep 'port={PORT} ' /proc/net/nf_conntrack || true").splitlines()


@both_families
@pytest.mark.parametrize("hook, field", [("input", "saddr"), ("output", "daddr")])
def test_a_dropped_source_is_refused_and_others_bypass(rig, hook, field):
    stranger = stranger_of(rig)
    load_rules(rig, chain(hook, f"meta l4proto tcp {match(field, stranger)} counter drop"))
    _, address = serve(rig)
    refused = begin_connect(rig, stranger, address)
    assert path_of(rig, rig.peer_ip, address) == "bypass"
    assert is_silent(refused) and counted(rig) > 0


def test_with_the_firewall_off_no_rule_is_asked(rig):
    load_rules(rig, chain("input", f"tcp dport {PORT} counter drop"))
    _, address = serve(rig, HTTPD, "--firewall", "off")
    assert path_of(rig, rig.peer_ip, address) == "bypass" and counted(rig) == 0


def test_with_no_rule_no_packet_goes_by_the_kernel(rig):
    load_rules(rig, chain("input", "policy accept"))
    rig.link.weft.run("iptables-legacy -nL")
    server, address = serve(rig)
    assert path_of(rig, rig.peer_ip, address) == "bypass"
    assert not {"firewall_admissions", "left_to_kernel"} & server.stop().keys()


@both_families
@pytest.mark.parametrize("prefix", ["", "bypass:"])
def test_under_a_stateful_firewall_only_the_handshake_passes_through_it(rig, prefix):
    load_rules(rig, stateful(f"th dport {PORT} ct state new accept"))
    load_rules(rig, chain("prerouting", f"th dport {PORT} counter"))
    server = rig.start(ECHO, "--listen", f"{prefix}:{PORT}")
    check_echo(rig.connect((rig.ip, PORT)), 1 << 20)
    assert counted(rig) == 1 and tracked(rig) == []
    with udp_flow(rig, rig.peer_ip, (rig.ip, PORT)) as client:
        assert all(is_echoed(client) for _ in range(200))
    assert counted(rig) < 10
    if not prefix:
        check_datagrams(rig, (rig.ip, PORT))
    counters = server.stop()
    rig.check_path(counters)
    assert "tcp_resets_sent" not in counters


@pytest.mark.parametrize("how", ["", "with tcp reset"])
def test_a_rejected_client_is_told_at_once(rig, how):
    load_rules(rig, chain("input", f"tcp dport {PORT} reject {how}"))
    with pytest.raises(ConnectionRefusedError):
        rig.connect(serve(rig)[1])


# With several queues, a SYN could overtake the last connection's reset, and be sent twice.
@pytest.mark.parametrize("rig", ["xdp-1q-1r"], indirect=True)
def test_a_rate_limit_counts_each_connection_once_though_the_port_is_the_same(rig):
    load_rules(rig, stateful(f"tcp dport {PORT} limit rate 1/day burst 3 packets accept"))
    _, address = serve(rig)
    for _ in range(3):
        client = begin_connect(rig, rig.peer_ip, address, 5000)
        assert get(client, "/plaintext") and not kernel_has(rig, client)
        reset(client)
    assert is_silent(begin_connect(rig, rig.peer_ip, address, 5000))


def test_a_connection_limit_leaves_connections_to_the_kernel_and_says_so(rig):
    load_rules(rig, chain("input", f"tcp dport {PORT} ct state new ct count over 2 drop"))
    server, address = serve(rig)
    assert "ct count" in server.line(effect="new flows go through kernel sockets")["msg"]
    held = [begin_connect(rig, rig.peer_ip, address) for _ in range(2)]
    assert all(get(client, "/plaintext") and kernel_has(rig, client) for client in held)
    assert is_silent(begin_connect(rig, rig.peer_ip, address))


@pytest.mark.parametrize("rig, tool, prefix", [
    ("xdp-4q-2r", "iptables-nft", []), ("xdp-4q-2r", "iptables-legacy", []),
    ("xdp-4q-2r-v6", "ip6tables-legacy", AS_NOBODY)], indirect=["rig"])
def test_rules_that_come_and_go_while_it_runs_spare_open_connections(rig, tool, prefix):
    stranger, address = stranger_of(rig), (rig.ip, PORT)
    rig.start(*prefix, HTTPD, "--listen", f":{PORT}", "--control=off")
    old = begin_connect(rig, stranger, address)
    assert get(old, "/plaintext")
    rig.link.weft.run(f"{tool} -A INPUT -s {stranger} -p tcp -j REJECT --reject-with tcp-reset")

    def is_refused():
        with begin_connect(rig, stranger, address) as client:
            select.select([], [client], [], 20)
            return client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0

    def kernel_sees_strays():
        wire.send(syn(stranger, rig.ip, 9, PORT, flags=0x10))
        return int(rig.link.weft.run(f"{tool} -vxnL INPUT 1").split()[0]) > before

    wait_for(is_refused, "the rule")
    before = int(rig.link.weft.run(f"{tool} -vxnL INPUT 1").split()[0])
    with Wire(rig) as wire:
        wait_for(kernel_sees_strays, "every unknown segment to be judged")
    assert get(old, "/plaintext") and path_of(rig, rig.peer_ip, address) == "bypass"
    rig.link.weft.run(f"{tool} -F")
    assert not is_refused() and get(old, "/plaintext")


def test_a_chains_policy_is_a_rule_and_its_end_ends_the_detour(rig):
    rig.link.weft.run("iptables-legacy -P INPUT DROP")
    _, address = serve(rig)
    assert is_silent(begin_connect(rig, rig.peer_ip, address))
    rig.link.weft.run("iptables-legacy -P INPUT ACCEPT")
    client = begin_connect(rig, rig.peer_ip, address)
    wait_for(lambda: "127.0.0.1" not in rig.link.weft.run("ss -Hltn"), "the sinks to close")
    assert get(client, "/plaintext") and path_of(rig, rig.peer_ip, address) == "bypass"


@both_families
@pytest.mark.parametrize("hook, field", [("input", "saddr"), ("output", "daddr")])
def test_a_udp_flow_is_judged_again_when_the_rules_change(rig, hook, field):
    stranger = stranger_of(rig)
    load_rules(rig, chain(hook, "udp dport 9 drop"))
    _, address = serve(rig, ECHO)
    client = udp_flow(rig, stranger, address)
    assert all(is_echoed(client) for _ in range(5))
    load_rules(rig, chain(hook, f"meta l4proto udp {match(field, stranger)} counter drop"))
    wait_for(lambda: not is_echoed(client, SILENCE) and counted(rig), "the rule")
    assert not is_echoed(udp_flow(rig, stranger, address), SILENCE)
    assert is_echoed(udp_flow(rig, rig.peer_ip, address))


@both_families
def test_outgoing_connections_are_judged_and_their_replies_let_in(rig):
    load_rules(rig, stateful(outward="tcp dport 80 accept; tcp dport 81 reject with tcp reset"))
    load_rules(rig, chain("postrouting", "tcp dport 80 counter"))
    server, address = serve(rig, PROGRAMS / "conformance_peer")
    with upstream(rig, rig.peer_ip) as allowed, upstream(rig, rig.peer_ip, 81) as forbidden:
        dial(rig, address, rig.peer_ip, 81)
        assert server.line(msg="cannot dial")["result"] == "ECONNREFUSED"
        for _ in range(4):
            dial(rig, address, rig.peer_ip)
            assert accept_dialed(rig, allowed) == (rig.ip, "bypass")
        assert counted(rig) == 4 and not select.select([forbidden], [], [], 0)[0]


def test_a_dropped_peer_cannot_be_connected_to_either(rig):
    load_rules(rig, chain("input", f"ip saddr {rig.peer_ip} counter drop"))
    _, address = serve(rig, PROGRAMS / "conformance_peer")
    with upstream(rig, rig.peer_ip) as listener:
        dial(rig, address, rig.peer_ip)
        wait_for(lambda: counted(rig), "the SYN-ACK")
        assert not select.select([listener], [], [], SILENCE)[0]


@pytest.mark.parametrize("rule, source, path", [("snat ip to 198.18.0.7", "198.18.0.7", "kernel"),
                                                ("masquerade", "198.18.0.1", "bypass")])
def test_source_nat_is_the_kernels_unless_it_changes_nothing(rig, rule, source, path):
    rig.link.weft.run("ip address add 198.18.0.7/16 dev weft0")
    load_rules(rig, chain("postrouting", f"oif weft0 {rule}", "nat"))
    _, address = serve(rig, PROGRAMS / "conformance_peer")
    with upstream(rig, rig.peer_ip) as listener:
        for _ in range(3):
            dial(rig, address, rig.peer_ip)
            assert accept_dialed(rig, listener) == (source, path)


def test_every_datagram_of_a_translated_flow_is_translated(rig):
    rig.link.weft.run("ip address add 198.18.0.7/16 dev weft0")
    load_rules(rig, chain("postrouting", "udp dport 9 snat ip to 198.18.0.7", "nat"))
    with rig.socket(socket.SOCK_DGRAM) as receiver:
        receiver.bind((rig.peer_ip, 9))
        rig.start(PROGRAMS / "scenario", "burst")
        assert {receiver.recvfrom(4)[1][0] for _ in range(100)} == {"198.18.0.7"}


def test_a_port_that_is_redirected_away_is_not_wefts_though_it_was_so_first(rig):
    stranger = stranger_of(rig)
    load_rules(rig, chain("prerouting", f"ip saddr {stranger} tcp dport {PORT} redirect to 22",
                          "nat"))
    with rig.on_weft(), socket.create_server(("", 22)) as other:
        other.settimeout(20)
        early = begin_connect(rig, stranger, (rig.ip, PORT))
        _, address = serve(rig)
        for client in (early, begin_connect(rig, stranger, address)):
            with other.accept()[0] as accepted:
                accepted.settimeout(20)
                client.sendall(b"!")
                assert accepted.recv(1) == b"!"
    assert path_of(rig, rig.peer_ip, address) == "bypass"


def test_a_port_that_is_redirected_to_wefts_is_served_by_the_kernel(rig):
    load_rules(rig, chain("prerouting", f"meta l4proto {{ tcp, udp }} th dport 7 "
                                        f"redirect to {PORT}", "nat"))
    serve(rig, ECHO)
    check_echo(rig.connect((rig.ip, 7)), 100000)
    client = udp_flow(rig, rig.peer_ip, (rig.ip, 7))
    assert all(is_echoed(client) for _ in range(40))


def test_syn_cookies_pass_a_stateful_firewall():
    with rig_for("xdp-1q-1r") as rig, Wire(rig) as wire:
        rig.link.weft.run(f"ip route add default via {rig.peer_ip}")
        load_rules(rig, stateful(f"tcp dport {PORT} ct state new accept"))
        server, address = serve(rig)
        for batch in range(17):
            for port in range(1000):
                wire.send(syn(f"192.0.2.{batch + 1}", rig.ip, 1024 + port, PORT))
            assert path_of(rig, rig.peer_ip, address) == "bypass"
        assert server.stop()["tcp_cookies_accepted"] > 0


def await_filtering(feed):
    """Until the reactors heed the rules. Returns what the rules' counters have reached by then."""
    feed.socket(V4, V4.host(2), 5002)  # or the peer would answer a probe with an ICMP error
    load_rules(feed.rig, chain("output", "udp dport 5002 counter drop"))

    def probe_is_dropped():
        feed.do("send", 0, V4.text(V4.host(2), 5002), 10)
        return counted(feed.rig)

    return wait_for(probe_is_dropped, "the rules to apply")


def test_multicast_is_judged_in_both_directions(tmp_path):
    with feed_on("xdp", tmp_path) as feed:
        group = V4.any_source + "1"
        feed.do("open", 0, ":0")
        feed.join(0, V4.text(group))
        feed.send(V4, group, 0, host=3)
        load_rules(feed.rig, chain("input", f"ip saddr {V4.host(3)} counter drop"))
        load_rules(feed.rig, chain("output", "udp dport 5001 counter drop"))
        before = await_filtering(feed)
        feed.send(V4, group, None, host=3)
        feed.send(V4, group, 0, host=2)
        feed.do("set", 0, V4.host(1), 1)
        feed.do("send", 0, V4.text(group, 5001), 10)
        wait_for(lambda: counted(feed.rig) == before + 2, "both drops")
        feed.finish()


def test_the_reply_to_a_datagram_of_wefts_is_let_in_and_no_other(tmp_path):
    with feed_on("xdp", tmp_path) as feed:
        load_rules(feed.rig, stateful("counter drop", "udp dport 53 accept"))
        server, _ = feed.socket(V4, V4.host(2), 53)
        feed.do("open", 0, ":0")
        before = await_filtering(feed)
        for number in range(5):
            feed.do("send", 0, V4.text(V4.host(2), 53), 10)
            client = server.recvfrom(10)[1]
            feed.socket(V4, V4.host(3))[0].sendto(b"stranger ", client)
            server.sendto(b"reply%d " % number, client)
            feed.program.line(msg="datagram", name=f"reply{number}")
        assert counted(feed.rig) == before + 5 and "stranger" not in feed.program.log()


def test_a_takeover_under_a_firewall_loses_nothing_and_admits_no_one_else():
    with line_on("xdp-4q-2r") as line:
        rig, stranger = line.rig, stranger_of(line.rig)
        load_rules(rig, stateful(f"ip saddr {rig.peer_ip} th dport {PORT} accept"))
        old = line.start()
        with line.under_load() as await_answers_from:
            await_answers_from(old)
            held = rig.programs.enter_context(rig.connect(line.address))
            held.sendall(b"GET / HTTP/1.1\r\n")
            new = line.succeed(old)
            await_answers_from(new)
            kept = rig.programs.enter_context(rig.connect(line.address))
            assert get(kept, "/") and not kernel_has(rig, kept)
            assert is_silent(begin_connect(rig, stranger, line.address))
            held.close()
            check_clean_exit(old)
            assert get(kept, "/") and is_silent(begin_connect(rig, stranger, line.address))
        assert new.stop()["firewall_admissions"] > 0
