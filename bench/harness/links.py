"""The links that a benchmark's server and load meet on. Each is made afresh for one round."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness import rigs
from harness.program import SERVER_CPU

# One address has too few ports for a million connections, or for a million new ones a second.
MANY_IPS = "198.18.1.1-198.18.1.32"


@dataclass(frozen=True)
class End:
    host: rigs.Namespace
    options: list[str] = field(default_factory=list)  # for a Weft program
    device: str = ""  # for testpmd


@dataclass(frozen=True)
class Link:
    server: End
    load: End
    ip: str = rigs.WEFT_IP  # the server's


MakeLink = Callable[[], AbstractContextManager[Link]]


@contextmanager
def loopback(*server_options: str) -> Iterator[Link]:
    with rigs.Namespace() as host:
        yield Link(End(host, list(server_options)), End(host), "127.0.0.1")


@contextmanager
def memif(load_ip: str = rigs.PEER_IP) -> Iterator[Link]:
    with rigs.Namespace() as host, tempfile.TemporaryDirectory() as directory:
        socket = Path(directory, "memif")
        server, load = (End(host, rigs.memif(role, socket, ip), rigs.memif_device(role, socket))
                        for role, ip in (("server", rigs.WEFT_IP), ("client", load_ip)))
        yield Link(server, load)


@contextmanager
def veth(queues: int = 1, steered: bool = False) -> Iterator[Link]:
    """If `steered`, the kernel's receive work for the server is done on the server's core."""
    with rigs.veth(queues) as pair:
        pair.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0")
        if steered:
            rigs.steer(pair.weft, "weft0", SERVER_CPU)
        yield Link(End(pair.weft, rigs.xdp("weft0"), "net_af_xdp0,iface=weft0"),
                   End(pair.peer, rigs.xdp("peer0"), "net_af_xdp0,iface=peer0"))


@contextmanager
def loopback_beside_veth() -> Iterator[Link]:
    """The server has AF_XDP on a veth, which the load does not use."""
    with veth() as link:
        yield Link(link.server, End(link.server.host), "127.0.0.1")


@contextmanager
def af_packet(queues: int = 1) -> Iterator[Link]:
    """DPDK on a veth, with Linux at the other end."""
    with rigs.veth(queues) as pair:
        yield Link(End(pair.weft, rigs.af_packet("weft0", queues)), End(pair.peer))


KERNEL_DRIVERS: dict[str, MakeLink] = {driver: partial(loopback, "--driver", driver)
                                       for driver in ("io_uring", "epoll")}
DRIVERS: dict[str, MakeLink] = KERNEL_DRIVERS | {"xdp on a veth": veth, "dpdk on memif": memif}
