"""Multicast on every driver, with two reactors, against Linux's senders, members and bridge."""

import errno
import json
import re
import socket
import struct
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from support import KERNEL_DRIVERS, PROGRAMS, Rig, need, run
from harness import rigs
from harness.program import parse_log, wait_for

PORT = 5000
IP_RECVTTL = 12
# DPDK's second reactor has no queue here, and on AF_XDP either may get a frame.
QUEUES = {"io_uring": 1, "epoll": 1, "xdp": 4, "dpdk": 1}


@dataclass(frozen=True)
class Family:
    number: int
    prefix: str
    length: int
    any_source: str
    one_source: str

    def host(self, number):
        return f"{self.prefix}{number}"

    def text(self, ip, port=PORT):
        return f"[{ip}]:{port}" if self.number == socket.AF_INET6 else f"{ip}:{port}"


V4 = Family(socket.AF_INET, "198.18.0.", 16, "239.1.1.", "232.1.1.")
V6 = Family(socket.AF_INET6, "fd00:1::", 64, "ff15::", "ff35::8000:")
every_driver = pytest.mark.parametrize("driver", KERNEL_DRIVERS + ["xdp", "dpdk"])


def add_hosts(namespace, device, *numbers):
    namespace.run(";".join(f"ip address add {family.host(number)}/{family.length} dev {device}"
                           for family in (V4, V6) for number in numbers))


class Feed:
    """Weft as host 1, and Linux as hosts 2 to 4 on `device`."""

    def __init__(self, rig, device, path, stack):
        self.rig, self.device, self.stack = rig, device, stack
        self.program = rig.start(PROGRAMS / "multicast_peer", "--control", f"unix:{path}")
        control = stack.enter_context(socket.socket(socket.AF_UNIX))
        control.settimeout(20)
        control.connect(str(path))
        self.control = stack.enter_context(control.makefile("rw"))
        self.expected = []

    def result(self, verb, number, *words):
        """Even sockets are reactor 0's, and odd ones reactor 1's."""
        print(number % 2, verb, number, *words, sep="\t", file=self.control, flush=True)
        return self.control.readline().strip()

    def do(self, *words):
        assert self.result(*words) == "ok", self.program.log()

    def join(self, number, group, sources="-"):
        self.do("join", number, group, sources, V4.host(1))

    def socket(self, family, ip, port=0):
        with self.rig.on_peer():
            made = self.stack.enter_context(socket.socket(family.number, socket.SOCK_DGRAM))
            index = socket.if_nametoindex(self.device)
        made.settimeout(20)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self.device.encode())
        made.bind((ip, port))
        return made, index

    def send(self, family, group, taker, port=PORT, host=2, size=100, name=None):
        """`taker` is the socket that must get it, or None. Each has a flow of its own."""
        sender, _ = self.socket(family, family.host(host))
        name = name or f"d{sender.fileno()}"
        sender.sendto((f"{name} " * size).encode()[:size], (group, port))
        if taker is not None:
            self.expected.append({
                "name": name, "size": str(size), "socket": str(taker), "reactor": str(taker % 2),
                "local": family.text(group, port), "peer": family.text(*sender.getsockname()[:2])})
            self.program.line(msg="datagram", name=name)
        return sender

    def finish(self):
        """Stops Weft, which must have got just what was meant for it. Returns its counters."""
        self.control.close()
        self.stack.close()
        counters = self.program.stop()
        assert [{key: line[key] for key in line if key not in ("level", "msg", "time")}
                for line in parse_log(self.program.log())
                if line["msg"] == "datagram"] == self.expected
        assert "frames_bad_checksum" not in counters
        # A bridge asks about a wide IPv6 group from a global address, which MLD forbids.
        assert "frames_malformed" not in counters or self.device == "bridge0"
        return counters


@contextmanager
def feed_on(driver, path, bridge=None, queues=None):
    need("root", "two CPUs", driver)
    queues = queues or QUEUES[driver]
    with rigs.veth(queues) as link, ExitStack() as programs, ExitStack() as sockets:
        device = "bridge0" if bridge else "peer0"
        for host, end in ((link.weft, "weft0"), (link.peer, "peer0")):
            host.run(f"ip link set {end} down; ip address flush dev {end}; sysctl -q "
                     f"net.ipv6.conf.default.accept_dad=0 net.ipv6.conf.{end}.accept_dad=0; "
                     f"ip link set {end} up")
        if bridge:
            link.peer.run(f"ip link add bridge0 type bridge {bridge}",
                          "ethtool -K bridge0 tx off >/dev/null",
                          "ip link set peer0 master bridge0", "ip link set bridge0 up")
        wait_for(lambda: link.peer.run(f"ip -6 address show dev {device} scope link -tentative"),
                 "a link-local address")
        add_hosts(link.peer, device, 2, 3, 4)
        if driver == "dpdk":
            link.weft.run("sysctl -q net.ipv6.conf.weft0.disable_ipv6=1")
            options = rigs.af_packet("weft0", queues)
            if queues == 1:  # an AF_PACKET device would put IPv4 fragments together
                options[3] = "net_af_xdp0,iface=weft0"
            options[-1] += f",{V6.host(1)}/{V6.length}"
        else:
            add_hosts(link.weft, "weft0", 1)
            options = rigs.xdp("weft0") if driver == "xdp" else ["--driver", driver]
        for host in (link.weft, link.peer):
            wait_for(lambda: "NO-CARRIER" not in host.run("ip link") and
                     not host.run("ip address show to fd00::/8 tentative"), "the link")
        yield Feed(Rig(options, link=link, programs=programs), device, path / "control", sockets)


@pytest.fixture(params=KERNEL_DRIVERS + ["xdp", "dpdk"])
def feed(request, tmp_path):
    with feed_on(request.param, tmp_path) as made:
        yield made


def check_delivery(feed, family):
    a, b, c, unjoined = (f"{family.any_source}{number}" for number in range(1, 5))
    specific = f"{family.one_source}1"
    feed.join(0, family.text(a))
    feed.join(0, family.text(b, PORT + 1))
    feed.join(1, family.text(c))
    feed.join(1, family.text(specific), f" {family.host(2)}, {family.host(3)} ")
    for _ in range(4):
        feed.send(family, unjoined, None)
        feed.send(family, a, None, port=PORT + 1)
        feed.send(family, specific, None, host=4)
        feed.send(family, a, 0)
        feed.send(family, b, 0, port=PORT + 1, host=4)
        feed.send(family, c, 1)
        feed.send(family, specific, 1, host=2)
        feed.send(family, specific, 1, host=3)
    feed.send(family, specific, None, host=4, size=4000)
    feed.send(family, a, 0, size=20_000)
    feed.send(family, c, 1, size=20_000)

    feed.do("leave", 0, family.text(a))
    feed.send(family, a, None)
    feed.send(family, b, 0, port=PORT + 1)


def test_each_socket_gets_its_own_groups_and_sources_once(feed):
    feed.do("open", 0, f":{PORT}")
    feed.do("open", 1, ":0")
    for family in (V4, V6):
        check_delivery(feed, family)
    counters = feed.finish()
    if feed.rig.options[1] not in KERNEL_DRIVERS:
        assert counters["handoffs"] > 0 and counters["frames_received"] >= len(feed.expected)


def test_a_group_has_one_socket_until_that_closes(feed):
    for number in (0, 1):
        feed.do("open", number, ":0")
    groups = [(family, f"{family.any_source}1") for family in (V4, V6)]
    for family, group in groups:
        feed.join(0, family.text(group))
        for number in (0, 1):
            assert feed.result("join", number, family.text(group), "-", V6.host(1)) == "EADDRINUSE"
        feed.send(family, group, 0)
    feed.do("close", 0)
    for family, group in groups:
        feed.join(1, family.text(group))
        asker = feed.send(family, group, 1, name=f"?{family.length}")
        reply, (replier, *_) = asker.recvfrom(10)
        assert (reply, replier) == (b"!", family.host(1))
    feed.finish()


def can_bind(feed, family, ip):
    """As another process of the same user."""
    with feed.rig.on_weft(), socket.socket(family.number, socket.SOCK_DGRAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        try:
            other.bind((ip, PORT))
        except OSError as error:
            assert error.errno == errno.EADDRINUSE
            return False
    return True


@pytest.mark.parametrize("driver", KERNEL_DRIVERS + ["xdp"])
def test_no_other_process_can_bind_a_sockets_port_even_after_joins_on_it(driver, tmp_path):
    addresses = [(V4, "0.0.0.0"), (V4, V4.host(1)), (V6, "::"), (V6, V6.host(1))]
    with feed_on(driver, tmp_path) as feed:
        assert all(can_bind(feed, *address) for address in addresses)
        feed.do("open", 0, f":{PORT}")
        feed.do("open", 1, ":0")
        assert not any(can_bind(feed, *address) for address in addresses)
        for number, family in ((0, V4), (1, V6)):
            group = f"{family.any_source}1"
            feed.join(number, family.text(group))
            assert not any(can_bind(feed, *address) for address in addresses)
            feed.send(family, group, number)
        feed.send(V4, V4.host(1), 0)
        feed.finish()


def linux_member(feed, family, group):
    member, index = feed.socket(family, group, PORT)
    address = socket.inet_pton(family.number, group)
    if family is V4:
        member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP,
                          struct.pack("4s4xi", address, index))
        member.setsockopt(socket.IPPROTO_IP, IP_RECVTTL, 1)
    else:
        member.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP,
                          struct.pack("16si", address, index))
        member.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVHOPLIMIT, 1)
    return member


def check_sent(feed, family, member, number, size, hop_limit):
    feed.do("send", number, family.text(member.getsockname()[0]), size)
    data, ((_, _, hops),), _, (sender, *_) = member.recvmsg(65536, 100)
    assert (data, struct.unpack("i", hops), sender) == (bytes(size), (hop_limit,), family.host(1))


def test_what_is_sent_reaches_linux_and_no_local_member(feed):
    feed.do("open", 0, ":0")
    feed.do("set", 0, V4.host(1), 7)
    for number, family in ((1, V4), (3, V6)):
        group = f"{family.any_source}1"
        member = linux_member(feed, family, group)
        feed.join(0, family.text(group))
        feed.do("open", number, family.text(family.host(1), 0))
        check_sent(feed, family, member, number, 100, hop_limit=1)
        check_sent(feed, family, member, number, 10_000, hop_limit=1)
        check_sent(feed, family, member, 0, 100, hop_limit=7)
        feed.send(family, group, 0)
    feed.finish()


def test_bad_input_is_refused_with_its_cause(feed):
    feed.do("open", 0, ":0")
    feed.do("open", 1, f"{V4.host(1)}:0")
    eleven = ",".join(V4.host(number) for number in range(2, 13))
    for words, error, cause in [
        (("open", 2, "239.1.1.1:5000"), "EINVAL", "call weft_udp_join"),
        (("join", 0, "198.18.0.9:5000"), "EINVAL", "expected a group and its port"),
        (("join", 0, "239.1.1.1"), "EINVAL", "expected a group and its port"),
        (("join", 0, "239.1.1.1:0"), "EINVAL", "expected a group and its port"),
        (("join", 0, "-"), "EINVAL", "expected a group and its port"),
        (("join", 0, "[ff01::5]:5000"), "EINVAL", "never leaves its host"),
        (("join", 0, "232.1.1.1:5000", "239.1.1.1"), "EINVAL", "is not a host's address"),
        (("join", 0, "232.1.1.1:5000", "feed"), "EINVAL", "is not a host's address"),
        (("join", 0, "232.1.1.1:5000", V6.host(2)), "EAFNOSUPPORT", "not of the group's family"),
        (("join", 1, "[ff15::1]:5000"), "EAFNOSUPPORT", "the socket's address is not of"),
        (("join", 0, "232.1.1.1:5000", eleven), "ENOBUFS", "more than 10 sources"),
        (("join", 0, "239.1.1.1:5000", "-", "absent0"), "ENODEV", "no interface 'absent0'"),
        (("join", 0, "239.1.1.1:5000", "-", V4.host(2)), "ENODEV", "no interface '198.18.0.2'"),
        (("leave", 0, "239.1.1.1:5000"), "EADDRNOTAVAIL", "has not joined it"),
        (("set", 0, "-", 0), "EINVAL", "from 1 to 255"),
        (("set", 0, "-", 256), "EINVAL", "from 1 to 255"),
    ]:
        logged = len(parse_log(feed.program.log()))
        assert feed.result(*words) == error
        assert cause in wait_for(lambda: parse_log(feed.program.log())[logged:], cause)[-1]["msg"]
    feed.do("join", 1, " 232.1.1.1:5000 ", eleven.rpartition(",")[0])
    feed.send(V4, "232.1.1.1", 1)
    feed.finish()


@pytest.mark.parametrize("driver", ["io_uring", "xdp", "dpdk"])
def test_the_most_groups_all_work_and_one_more_is_refused(driver, tmp_path):
    with feed_on(driver, tmp_path) as feed:
        feed.do("open", 1, ":0")
        groups = [f"239.2.{number // 256}.{number % 256}" for number in range(1025)]
        for group in groups[:-1]:
            feed.join(1, V4.text(group))
        assert feed.result("join", 1, V4.text(groups[-1]), "-", V4.host(1)) == "ENOBUFS"
        feed.send(V4, groups[-1], None)
        for group in groups[:-1:93]:
            feed.send(V4, group, 1)
        feed.finish()


@pytest.mark.parametrize("driver", ["epoll", "xdp"])
def test_one_group_on_two_interfaces_goes_to_each_ones_socket(driver, tmp_path):
    with feed_on(driver, tmp_path) as feed:
        link = feed.rig.link
        link.weft.run("sysctl -q net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0",
                      f"ip link add weft1 up type veth peer name peer1 netns {link.peer.path}",
                      "ip address add 198.19.0.1/16 dev weft1")
        link.peer.run("ip link set peer1 up")
        wait_for(lambda: "peer1" in link.peer.run("ip -6 route show table local ff00::/8"), "IPv6")
        for number in (0, 1):
            feed.do("open", number, ":0")
        for family in (V4, V6):
            group = f"{family.any_source}1"
            for number in (0, 1):
                feed.do("join", number, family.text(group), "-", f"weft{number}")
            for number in (0, 1, 0):
                feed.device = f"peer{number}"
                feed.send(family, group, number)
        feed.finish()


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_a_feed_can_be_tried_on_loopback(driver, tmp_path):
    with feed_on(driver, tmp_path) as feed:
        for number in (0, 1):
            feed.do("open", number, ":0")
        assert feed.result("join", 1, "239.1.1.1:5000") == "ENODEV"
        assert "name an interface" in feed.program.line(level="warning")["fix"]
        feed.do("join", 1, "239.1.1.1:5000", "-", "lo")
        feed.do("set", 0, "lo", 1)
        feed.do("send", 0, "239.1.1.1:5000", 77)
        feed.program.line(msg="datagram", size="77", socket="1", local="239.1.1.1:5000")


def test_a_device_with_a_filter_does_not_take_all_multicast():
    need("dpdk", "root")
    rig = Rig(["--driver", "dpdk", "--device", "net_tap0,iface=tap0", "--ip", f"{V4.host(1)}/16"])
    with rig.programs:
        rig.start(PROGRAMS / "multicast_peer", "--control", "bypass::0")
        assert "ALLMULTI" not in run("ip", "link", "show", "tap0", check=True).stdout


def snooping(igmp, mld):
    """Its times are in hundredths of a second."""
    return (f"mcast_snooping 1 mcast_querier 1 mcast_igmp_version {igmp} mcast_mld_version {mld} "
            "mcast_stats_enabled 1 mcast_query_interval 100 mcast_startup_query_interval 100 "
            "mcast_query_response_interval 10 mcast_last_member_interval 5")


def learnt(feed):
    """The groups that the bridge forwards to Weft, each with a source or None."""
    tables = json.loads(feed.rig.link.peer.run("bridge -json mdb show"))
    return {(entry["grp"], entry.get("src")) for table in tables for entry in table["mdb"]
            if entry["port"] == "peer0"}


def check_relearnt(feed, groups):
    """A join is reported twice, so by the second time here a query has been answered."""
    for _ in range(2):
        feed.rig.link.peer.run("ip link set peer0 nomaster", "ip link set peer0 master bridge0")
        wait_for(lambda: groups <= learnt(feed), f"the bridge to learn {groups}")


@every_driver
def test_a_snooping_bridge_learns_and_forgets_each_join(driver, tmp_path):
    with feed_on(driver, tmp_path, snooping(3, 2)) as feed:
        wanted = {}
        for number in (0, 1):
            feed.do("open", number, ":0")
        for family in (V4, V6):
            for number, group, source in [(0, f"{family.any_source}1", None),
                                          (1, f"{family.one_source}1", family.host(3))]:
                feed.join(number, family.text(group), source or "-")
                wanted[group, source] = family, number
        groups = set(wanted) | {("ff02::1:ff00:1", None)}
        wait_for(lambda: groups <= learnt(feed), "the joins")
        if driver == "dpdk":
            check_relearnt(feed, groups)
        for (group, source), (family, number) in wanted.items():
            feed.send(family, group, number, host=3)
            if source:
                feed.do("leave", number, family.text(group))
        wait_for(lambda: learnt(feed) & set(wanted) == {key for key in wanted if not key[1]},
                 "the leaves")
        feed.finish()
        wait_for(lambda: not learnt(feed) & set(wanted), "the exit to leave the rest")


def test_wefts_stack_follows_an_older_querier(tmp_path):
    with feed_on("dpdk", tmp_path, snooping(2, 1), queues=2) as feed:
        def heard(what):
            statistics = feed.rig.link.peer.run("ip link xstats type bridge_slave dev peer0")
            return int(re.search(rf"{what} (\d+)", statistics)[1])

        feed.do("open", 1, ":0")
        groups = {(f"{family.any_source}1", None) for family in (V4, V6)}
        for family in (V4, V6):
            feed.join(1, family.text(f"{family.any_source}1"))
        wait_for(lambda: heard(r"IGMP reports:\s+RX: v1 0 v2") and heard(r"MLD reports:\s+RX: v1"),
                 "older reports")
        check_relearnt(feed, groups)
        feed.do("close", 1)
        wait_for(lambda: not groups & learnt(feed), "the leaves")
        assert heard(r"IGMP leaves: RX:") == heard(r"MLD leaves: RX:") == 1
        feed.finish()
