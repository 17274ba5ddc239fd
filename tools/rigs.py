"""Networks to test on. A namespace here has no name, so nothing outlives the process."""

from __future__ import annotations

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CLONE_NEWNET = 0x40000000
HUGEPAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")

# From the block that RFC 2544 sets aside for tests.
WEFT_IP = "198.18.0.1"
PEER_IP = "198.18.0.2"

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


@contextmanager
def free_hugepages(count: int) -> Iterator[None]:
    """For a while, exactly this many pages of 2 MiB are free."""
    reserved, free = (int((HUGEPAGES / name).read_text())
                      for name in ("nr_hugepages", "free_hugepages"))
    (HUGEPAGES / "nr_hugepages").write_text(str(reserved - free + count))
    try:
        yield
    finally:
        (HUGEPAGES / "nr_hugepages").write_text(str(reserved))


def memif(role: str, socket: Path, ip: str) -> list[str]:
    """Options for one end of a shared-memory link."""
    device = f"net_memif0,role={role},socket={socket},socket-abstract=no"
    return ["--driver", "dpdk", "--device", device, "--ip", f"{ip}/16"]


def af_packet(interface: str, queues: int) -> list[str]:
    """Options for DPDK, with WEFT_IP, on a kernel interface that has no address itself."""
    device = f"net_af_packet0,iface={interface},framecnt=4096,qpairs={queues}"
    return ["--driver", "dpdk", "--device", device, "--ip", f"{WEFT_IP}/16"]


def xdp(interface: str) -> list[str]:
    return ["--driver", "xdp", "--device", interface]
