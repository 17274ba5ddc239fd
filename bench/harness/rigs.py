"""Networks to test on. A namespace here has no name, so nothing outlives the process."""

from __future__ import annotations

import ctypes
import fcntl
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.program import BUILD, LOAD_CPU, Program, on_cpu, wait_for

CLONE_NEWNET = 0x40000000
HUGEPAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")

# From the block that RFC 2544 sets aside for tests.
WEFT_IP = "198.18.0.1"
PEER_IP = "198.18.0.2"

# The hosts of a routed path, by IP version. The IPv6 addresses are unique local ones (RFC 4193).
PREFIX_LENGTH = {4: 24, 6: 64}
ROUTED_WEFT = {4: WEFT_IP, 6: "fd00:1::1"}
WEFT_GATEWAY = {4: "198.18.0.254", 6: "fd00:1::fe"}
PEER_GATEWAY = {4: "198.18.1.254", 6: "fd00:2::fe"}
ROUTED_PEER = {4: "198.18.1.2", 6: "fd00:2::2"}

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _returning_home() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    """A host with loopback and no route out."""

    def __init__(self) -> None:
        with _returning_home():
            _check(_libc.unshare(CLONE_NEWNET))
            self._fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.run("ip link set lo up")

    def __enter__(self) -> Namespace:
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._fd)

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._fd}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets, threads and processes made inside belong to this host, and stay there."""
        with _returning_home():
            _check(_libc.setns(self._fd, CLONE_NEWNET))
            yield

    def run(self, *commands: str) -> str:
        """Runs shell commands, and returns the last one's output."""
        with self.entered():
            return [subprocess.check_output(command, shell=True, text=True, timeout=30)
                    for command in commands][-1]


@dataclass
class Link:
    """A veth: weft0 on one host, and peer0, with PEER_IP, on the other."""

    weft: Namespace
    peer: Namespace


@contextmanager
def veth(queues: int = 1) -> Iterator[Link]:
    with Namespace() as weft, Namespace() as peer:
        counts = f"numrxqueues {queues} numtxqueues {queues}"
        weft.run(f"ip link add weft0 {counts} type veth peer name peer0 {counts} netns {peer.path}",
                 "ethtool -K weft0 tx off",
                 "ip link set weft0 up")
        # Linux leaves checksums on a veth to hardware that is not there.
        peer.run("ethtool -K peer0 tx off",
                 f"ip address add {PEER_IP}/16 dev peer0",
                 "ip link set peer0 up")
        yield Link(weft, peer)


def steer(host: Namespace, device: str, cpu: int) -> None:
    """Has the kernel's receive work for the device done on this CPU, and not on the sender's."""
    host.run("unshare --mount sh -c 'mount -t sysfs sysfs /sys && echo "
             f"{1 << cpu:x} >/sys/class/net/{device}/queues/rx-0/rps_cpus'")


def _add_addresses(host: Namespace, device: str, addresses: dict[int, str]) -> None:
    host.run(*(f"ip address add {ip}/{PREFIX_LENGTH[version]} dev {device}"
               for version, ip in addresses.items()))


def _add_routes(host: Namespace, gateways: dict[int, str], options: str = "") -> None:
    # A namespace may make CUBIC its default only if the machine lists it, but a route always may.
    host.run(*(f"ip -{version} route add default via {ip} congctl cubic {options}"
               for version, ip in gateways.items()))


@dataclass
class RoutedPath:
    """weft0 on one host, a router, and peer0, with ROUTED_PEER, on another."""

    weft: Namespace
    router: Namespace
    peer: Namespace

    def address_weft(self) -> None:
        """Gives weft0 its addresses and routes, for Linux or AF_XDP. DPDK keeps its own."""
        _add_addresses(self.weft, "weft0", ROUTED_WEFT)
        _add_routes(self.weft, WEFT_GATEWAY)

    def lose(self, percent: float, spare_syns: bool = False) -> None:
        """Drops this share of the forwarded packets, each way."""
        spare = "tcp flags syn accept;" if spare_syns else ""
        drop = f"numgen random mod 10000 < {round(percent * 100)} counter drop"
        self._filter("forward", f'{spare} iifname "to-peer" {drop}; oifname "to-peer" {drop}')

    def narrow(self, mtu: int) -> None:
        """Lowers the MTU of the link from the router to the peer, whose MSS does not show it."""
        self.router.run(f"ip link set to-peer mtu {mtu}")
        self.peer.run(f"ip link set peer0 mtu {mtu}",
                      "ip -4 route delete default", "ip -6 route delete default")
        _add_routes(self.peer, PEER_GATEWAY, "advmss 1460")

    def drop_icmp_errors(self) -> None:
        """Makes a narrow link a black hole."""
        self._filter("output", "icmp type destination-unreachable counter drop; "
                               "icmpv6 type packet-too-big counter drop")

    def drops(self) -> list[int]:
        """How many packets each of the router's rules has dropped."""
        return [int(count) for count in
                re.findall(r"counter packets (\d+)", self.router.run("nft list ruleset"))]

    def _filter(self, hook: str, rules: str) -> None:
        self.router.run(f"nft 'table inet path {{ chain {hook} "
                        f"{{ type filter hook {hook} priority 0; {rules}; }}; }}'")


def _join(host: Namespace, device: str, router: Namespace, port: str) -> None:
    host.run(f"ip link add {device} type veth peer name {port} netns {router.path}")
    for owner, name in ((host, device), (router, port)):
        owner.run(f"ethtool -K {name} tx off tso off gso off gro off >/dev/null",
                  f"ip link set {name} up")


@contextmanager
def _delayed(router: Namespace, port: str, round_trip_ms: int) -> Iterator[str]:
    """Puts a delay line behind the port, and yields the device that stands in for it."""
    router.run("ip tuntap add near mode tap", "ip tuntap add far mode tap",
               "ip link add bridge0 arp off up type bridge mcast_snooping 0",
               f"ip link set {port} master bridge0",
               "ip link set near txqueuelen 30000 up master bridge0",
               "ip link set far txqueuelen 30000 up")
    with router.entered():
        line = Program(on_cpu(LOAD_CPU, BUILD / "bench/stream-delay", "near", "far",
                              round_trip_ms * 500))
    with line:
        line.line(msg="ready")
        yield "far"


@contextmanager
def routed(round_trip_ms: int = 0) -> Iterator[RoutedPath]:
    """Dual stack, with no offloads. Linux at either end uses CUBIC, and remembers no metrics."""
    with Namespace() as weft, Namespace() as router, Namespace() as peer, ExitStack() as stack:
        for host in (weft, router, peer):
            host.run("sysctl -q net.ipv4.tcp_no_metrics_save=1 net.ipv6.conf.default.accept_dad=0")
        router.run("sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
        _join(weft, "weft0", router, "to-weft")
        _join(peer, "peer0", router, "to-peer")
        gateway = (stack.enter_context(_delayed(router, "to-weft", round_trip_ms))
                   if round_trip_ms else "to-weft")
        _add_addresses(router, gateway, WEFT_GATEWAY)
        _add_addresses(router, "to-peer", PEER_GATEWAY)
        _add_addresses(peer, "peer0", ROUTED_PEER)
        _add_routes(peer, PEER_GATEWAY)
        for host in (weft, router, peer):
            wait_for(lambda: "NO-CARRIER" not in host.run("ip link"), "the links")
        yield RoutedPath(weft, router, peer)


@contextmanager
def free_hugepages(count: int) -> Iterator[None]:
    """For a while, exactly this many pages of 2 MiB are free. Rigs take turns: do not nest."""
    with open(HUGEPAGES / "nr_hugepages") as pool:
        fcntl.flock(pool, fcntl.LOCK_EX)
        reserved, free = int(pool.read()), int((HUGEPAGES / "free_hugepages").read_text())
        (HUGEPAGES / "nr_hugepages").write_text(str(reserved - free + count))
        try:
            yield
        finally:
            (HUGEPAGES / "nr_hugepages").write_text(str(reserved))


def memif_device(role: str, socket: Path) -> str:
    return f"net_memif0,role={role},socket={socket},socket-abstract=no"


def memif(role: str, socket: Path, ip: str) -> list[str]:
    """Options for one end of a shared-memory link."""
    return ["--driver", "dpdk", "--device", memif_device(role, socket), "--ip", f"{ip}/16"]


def af_packet(interface: str, queues: int) -> list[str]:
    """Options for DPDK, with WEFT_IP, on a kernel interface that has no address itself."""
    device = f"net_af_packet0,iface={interface},framecnt=4096,qpairs={queues}"
    return ["--driver", "dpdk", "--device", device, "--ip", f"{WEFT_IP}/16"]


def routed_dpdk(device: str) -> list[str]:
    """Options for DPDK as the host behind weft0 on a routed path."""
    addresses = (f"{ip}/{PREFIX_LENGTH[version]}" for version, ip in ROUTED_WEFT.items())
    return ["--driver", "dpdk", "--device", device, "--ip", ",".join(addresses),
            "--gateway", ",".join(WEFT_GATEWAY.values())]


def xdp(interface: str) -> list[str]:
    return ["--driver", "xdp", "--device", interface]
