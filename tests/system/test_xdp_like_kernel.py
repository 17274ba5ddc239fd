"""On made-up hosts, AF_XDP sends what the kernel's driver sends, and to the same next hop."""

import os
import random
import socket
from contextlib import ExitStack

import pytest

from host_policy import ECHO, PORT
from support import CPUS, STRESS, PROGRAMS, Rig, endpoint, need
from harness import rigs
from harness.program import wait_for
from wire import RST, Wire, datagram, syn

SEEDS = [int(os.environ["WEFT_TEST_SEED"])] if "WEFT_TEST_SEED" in os.environ else range(
    400 if STRESS else 16)
# It is on the link and no rule touches it, so its answer always comes, and comes last.
WITNESS = "198.18.0.50"


class Family:
    def __init__(self, version, near, other, far, lengths):
        self.version, self.word = version, "ip" if version == 4 else "ip6"
        self.own = [f"{near}1", f"{near}7"]
        self.other_own = f"{other}1"
        self.length = 24 if version == 4 else 64
        self.gateways = {f"{near}11": "weft0", f"{near}12": "weft0", f"{near}13": "weft0",
                         f"{other}11": "other0"}
        self.peers = [f"{far}{host}" for host in (1, 2, 70, 99)] + [f"{near}12"]
        self.prefixes = ["default", f"{far}0/{lengths[0]}", f"{far}0/{lengths[1]}", *self.peers[:4]]


V4 = Family(4, "198.18.0.", "198.19.0.", "192.0.2.", (24, 26))
V6 = Family(6, "fd00::", "fd01::", "2001:db8::", (64, 122))


def base_commands():
    yield "sysctl -q net.ipv6.conf.all.accept_dad=0 net.ipv4.tcp_no_metrics_save=1"
    for family in (V4, V6):
        flags = "nodad" if family is V6 else ""
        for ip in family.own:
            yield f"ip address add {ip}/{family.length} dev weft0 {flags}"
        yield f"ip address add {family.other_own}/{family.length} dev other0 {flags}"
    neighbors = V4.gateways | V6.gateways | {WITNESS: "weft0"}
    for number, (ip, device) in enumerate(neighbors.items()):
        yield f"ip neighbor add {ip} lladdr 02:00:00:00:01:{number:02} dev {device}"


class Host:
    """Makes up commands. The kernel refuses a few, which then are no part of the host."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.commands, self.next_id = [], 0
        self.has_exceptions = False  # something that may leave weft0's own flows to the kernel
        self.hashes_ports = self.maybe(0.15)
        self.add_settings()
        for family in (V4, V6):
            self.add_route(family, "default", "main")
            for _ in range(self.random.randrange(6)):
                self.add_route(family, self.pick(family.prefixes), self.pick(["main", 7, 8]))
            for priority in range(self.random.randrange(4)):
                self.add_rule(family, priority + 100)
            if self.maybe(0.1):
                self.add_ipsec(family)
        self.commands.append(f"ip rule add to {WITNESS} priority 1 table main")
        if self.maybe(0.5):
            self.add_firewall()

    def maybe(self, chance):
        return self.random.random() < chance

    def pick(self, choices):
        return self.random.choice(list(choices))

    def add_settings(self):
        settings = ["ipv4.ip_default_ttl=77", "ipv6.conf.weft0.hop_limit=88",
                    "ipv6.conf.weft0.mtu=1420", "ipv4.nexthop_compat_mode=0",
                    f"ipv4.conf.all.rp_filter={self.pick([1, 2])}"]
        self.commands += [f"sysctl -q net.{setting}" for setting in settings if self.maybe(0.25)]
        if self.hashes_ports:
            self.commands.append("sysctl -q net.ipv4.fib_multipath_hash_policy=1")

    def hop(self, family):
        gateway = self.pick(family.gateways)
        return f"via {gateway} dev {family.gateways[gateway]}"

    def nexthop_object(self, description):
        self.next_id += 1
        self.commands.append(f"ip nexthop add id {self.next_id} {description}")
        return self.next_id

    def next_hops(self, family):
        kind = self.pick(["plain"] * 4 + ["object", "group", "multipath", "inet6", "encap"])
        if kind == "object":
            return f"nhid {self.nexthop_object(self.hop(family))}"
        # IPv6 hashes a flow label, which the kernel makes up for each socket.
        if family is V6 or kind == "plain":
            return self.hop(family)
        if kind == "group":
            members = [self.nexthop_object(self.hop(family)) for _ in range(2)]
            return f"nhid {self.nexthop_object(f'group {members[0]}/{members[1]}')}"
        if kind == "multipath":
            return " ".join(f"nexthop {self.hop(family)}" for _ in range(3))
        if kind == "inet6":
            return self.hop(V6).replace("via", "via inet6")
        self.has_exceptions = True
        return f"encap ip id 1 dst 203.0.113.1 {self.hop(family)}"

    def add_route(self, family, prefix, table):
        start = f"ip -{family.version} route replace"
        if prefix != "default" and self.maybe(0.2):
            kind = self.pick(["blackhole", "unreachable", "prohibit", "throw"])
            self.commands.append(f"{start} {kind} {prefix} table {table}")
            return
        metrics = [f"mtu {self.random.randrange(1300, 1500)}",
                   f"hoplimit {self.random.randrange(2, 255)}", f"src {self.pick(family.own)}",
                   f"advmss {self.random.randrange(1000, 1240)}"]
        chosen = " ".join(metric for metric in metrics if self.maybe(0.3))
        self.commands.append(f"{start} {prefix} table {table} {chosen} {self.next_hops(family)}")

    def add_rule(self, family, priority):
        selector = self.pick([f"from {self.pick(family.own)}", f"to {self.pick(family.peers)}",
                              "ipproto udp", "ipproto tcp", f"sport {PORT}", "dport 1001",
                              "uidrange 0-0", "fwmark 5", f"not to {self.pick(family.peers)}"])
        action = self.pick(["table 7", "table 7", "table 8", "table 8", "prohibit"])
        self.has_exceptions |= "fwmark" in selector
        self.commands.append(f"ip -{family.version} rule add {selector} priority {priority} "
                             + action)

    def add_ipsec(self, family):
        self.has_exceptions = True
        selector = self.pick(["dst {} dir out", "src {} dir in"]).format(self.pick(family.peers))
        self.commands.append(f"ip xfrm policy add {selector} "
                             + self.pick(["action block", "tmpl proto esp mode transport"]))

    def add_firewall(self):
        chains = {"filter hook input": [], "filter hook output": [], "route hook output": [],
                  "nat hook postrouting": []}
        for _ in range(self.random.randrange(1, 6)):
            family, kind = self.pick([V4, V6]), self.pick(chains)
            side = "saddr" if "input" in kind else "daddr"
            action = {"route": "meta mark set 5", "nat": f"snat {family.word} to {family.own[1]}",
                      "filter": self.pick(["drop", "ct state new drop"])}[kind.split()[0]]
            chains[kind].append(f"{family.word} {side} {self.pick(family.peers)} "
                                f"meta l4proto {self.pick(['tcp', 'udp'])} {action};")
        self.commands += [f"nft 'table inet made {{ chain c{number} {{ type {kind} priority 0; "
                          f"{' '.join(rules)} }}; }}'"
                          for number, (kind, rules) in enumerate(chains.items())]


def flows():
    for family in (V4, V6):
        for peer in family.peers:
            for number, own in enumerate(family.own):
                yield peer, own, 1000 + number, PORT
    yield WITNESS, V4.own[0], 1000, PORT


def hear(wire, describe, kinds, expected):
    """All that comes before the witness's answer, and what is expected though it comes later."""
    heard, witnessed = set(), 0
    while sent := wire.receive(20 if witnessed < len(kinds) else 3 if expected - heard else 0.02):
        if sent.kind in kinds:
            heard.add(describe(sent))
            witnessed += sent.destination == WITNESS
    return heard


def replies(rig, wire, driver, expected):
    """To SYNs and datagrams. Also returns the peers whose handshakes are the kernel's."""
    server = rig.start(ECHO, "--listen", f":{PORT}", *driver)
    for flow in flows():
        wire.send(syn(*flow))
        wire.send(datagram(*flow))
    heard = hear(wire, lambda sent: sent, {"SYN-ACK", "UDP"}, expected)
    kernels = rig.link.weft.run("ss -Htn state syn-recv").replace("::ffff:", "")
    for flow in flows():
        wire.send(syn(*flow, flags=RST, sequence=1001))
    server.process.kill()
    server.process.wait()
    return heard, kernels.replace("[", "").replace("]", "").split()


def connects(rig, wire, driver, expected, host):
    def describe(sent):
        unpredictable = {"next_mac": "", "device": "", "source": "", "hop_limit": 0, "mss": 0}
        return sent._replace(source_port=0, **unpredictable if host.hashes_ports else {})

    server = rig.start(PROGRAMS / "conformance_peer", "--listen", "unix:" + control_path(), *driver)
    with ExitStack() as stack:
        for peer in (*V4.peers, *V6.peers, WITNESS):
            control = stack.enter_context(socket.socket(socket.AF_UNIX))
            control.connect(control_path())
            control.sendall(f"dial {endpoint(peer, 1001)}\n".encode())
        heard = hear(wire, describe, {"SYN"}, expected)
    server.process.kill()
    server.process.wait()
    return heard


def control_path():
    return os.environ["WEFT_RUNTIME_DIR"] + "/dial"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_made_up_host(seed):
    need("xdp")
    host = Host(seed)
    with rigs.veth() as link, ExitStack() as programs:
        rig = Rig(["--cpus", str(CPUS[0])], link=link, programs=programs)
        link.weft.run(f"ip link add other0 up type veth peer name peer1 netns {link.peer.path}")
        link.peer.run("ip address flush dev peer0; ip link set peer1 up")
        wait_for(lambda: link.weft.run("ip link show type veth").count("state UP") == 2, "links")
        link.weft.run(" && ".join(base_commands()))
        print(link.weft.run("\n".join(f'{command} 2>/dev/null && echo "{command}"'
                                      for command in host.commands) + "\ntrue"))
        wire = programs.enter_context(Wire(rig, listening=True))
        epoll, xdp = ["--driver", "epoll"], rigs.xdp("weft0")

        expected, _ = replies(rig, wire, epoll, set())
        heard, kernels = replies(rig, wire, xdp, expected)
        assert heard == expected
        if not host.has_exceptions:
            assert not [sent for sent in heard if (sent.kind, sent.device) == ("SYN-ACK", "peer0")
                        and f"{sent.destination}:{sent.port}" in kernels]

        expected = connects(rig, wire, epoll, set(), host)
        assert connects(rig, wire, xdp, expected, host) == expected
