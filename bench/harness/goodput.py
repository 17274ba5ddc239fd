"""Bulk TCP through a router that loses and delays: Linux or Weft, against Linux."""

from __future__ import annotations

import argparse
import itertools
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from harness import rigs
from harness.builds import subject
from harness.program import BUILD, LOAD_CPU, SERVER_CPU, Program, on_cpu, parse_log, wait_for
from harness.rounds import Comparison, Figures, within

PORT = 7000
ENDLESS = 1 << 62
DPDK_DEVICES = {"dpdk": "net_af_packet0,iface=weft0,framecnt=4096",
                "dpdk-af-xdp": "net_af_xdp0,iface=weft0"}
DRIVERS = ["xdp", *DPDK_DEVICES]
DIRECTIONS = ["send", "receive"]
CONTROLLERS = ["cubic", "bbr"]


def endpoint(version: int) -> str:
    ip = rigs.ROUTED_WEFT[version]
    return f"{ip}:{PORT}" if version == 4 else f"[{ip}]:{PORT}"


@contextmanager
def server_on(path: rigs.RoutedPath, driver: str, version: int,
              congestion: str = "cubic") -> Iterator[Program]:
    """The driver is "linux", or one of DRIVERS. The peer always uses CUBIC."""
    if driver in DPDK_DEVICES:
        options = rigs.routed_dpdk(DPDK_DEVICES[driver])
    else:
        options = rigs.xdp("weft0")
        path.address_weft()
    if driver == "linux":
        path.weft.run(f"ip -{version} route change default via {rigs.WEFT_GATEWAY[version]} "
                      f"congctl {congestion}")
        command = on_cpu(SERVER_CPU, BUILD / "bench/stream-linux", rigs.ROUTED_WEFT[version], PORT)
    else:
        command = [str(subject("stream-weft")), endpoint(version), "--cpus", str(SERVER_CPU),
                   "--congestion", congestion, *options]
    with path.weft.entered():
        server = Program(command)
    with server:
        server.line(msg="ready")
        yield server


def transfer(path: rigs.RoutedPath, server: Program, version: int, direction: str, streams: int,
             size: int = ENDLESS, seconds: float = 60) -> list[dict[str, str]]:
    """The server is to "send" or "receive". Checks that all arrived; returns what receivers log."""
    with path.peer.entered():
        client = subprocess.run(
            on_cpu(LOAD_CPU, BUILD / "bench/stream-linux", rigs.ROUTED_WEFT[version], PORT,
                   "receive" if direction == "send" else "send", streams, size, seconds),
            text=True, capture_output=True, timeout=seconds + 60)

    def every_line() -> list[dict[str, str]] | None:
        log = client.stderr + server.log()
        if client.returncode != 0 or "level=error" in log or server.process.poll() is not None:
            raise RuntimeError(log)
        lines = [line for line in parse_log(log) if "phase" in line]
        return lines if len(lines) == 2 * streams else None

    lines = wait_for(every_line, "the server's streams to end", 60)
    sent, received = ({line["phase"]: line["bytes"] for line in lines if line["msg"] == end}
                      for end in ("sent", "received"))
    if sent != received:
        raise RuntimeError(f"bytes sent: {sent}, but received: {received}")
    return [line for line in lines if line["msg"] == "received"]


@dataclass(frozen=True)
class Case:
    version: int
    direction: str
    loss_percent: float
    delay_ms: int
    streams: int
    steered: bool
    congestion: str


def streams_for(loss_percent: float, delay_ms: int, congestion: str) -> int:
    """Loss makes a stream's goodput a matter of luck. Add streams, while the cores can idle."""
    if loss_percent == 0:
        return 1
    if congestion == "bbr":
        return 4
    if delay_ms == 0:
        return 16 if loss_percent >= 5 else 1
    return 32


def counters_of(path: rigs.RoutedPath, server: Program, driver: str) -> str:
    if driver == "linux":
        return path.weft.run("nstat -as 'Tcp*' | awk '/^Tcp/ { printf \"%s=%s \", $1, $2 }'")
    counters = server.stop()
    if "tcp_segments_received" not in counters:
        raise RuntimeError(f"the kernel carried the streams, and not Weft's TCP on {driver}")
    return " ".join(f"{name}={count}" for name, count in counters.items())


def measure(case: Case, driver: str, show_counters: bool, seconds: float) -> Figures:
    with (rigs.routed(case.delay_ms) as path,
          server_on(path, driver, case.version, case.congestion) as server):
        if case.steered:
            rigs.steer(path.weft, "weft0", SERVER_CPU)
            rigs.steer(path.router, "to-weft", LOAD_CPU)
        if case.loss_percent:
            # The clock starts at the first byte, so a lost SYN would only make the run longer.
            path.lose(case.loss_percent, spare_syns=True)
        lines = transfer(path, server, case.version, case.direction, case.streams,
                         seconds=seconds)
        mbit_s = sum(float(line["mbit_s"]) for line in lines)
        counters = counters_of(path, server, driver)
        if show_counters:
            print(f"\n{driver}: mbit_s={mbit_s:.1f} {counters}")
        return {"mbit_s": mbit_s}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("goodput", "Each takes one value or several.")
    group.add_argument("--ip", nargs="+", type=int, choices=[4, 6], default=[4, 6])
    group.add_argument("--direction", nargs="+", type=str.lower, choices=DIRECTIONS,
                       default=DIRECTIONS, help="what the contender does")
    group.add_argument("--loss", nargs="+", type=within(0.0, 20.0, "%"), default=[0, 1, 5],
                       metavar="PERCENT")
    group.add_argument("--delay", nargs="+", type=within(0, 1000, "ms"), default=[0, 20],
                       metavar="MS")
    group.add_argument("--driver", nargs="+", type=str.lower, choices=DRIVERS,
                       default=["xdp", "dpdk"], help="dpdk is on net_af_packet")
    group.add_argument("--congestion", nargs="+", type=str.lower, choices=CONTROLLERS,
                       default=CONTROLLERS, help="of the contender, when it sends")
    group.add_argument("--streams", nargs="+", type=within(1, 256), metavar="COUNT")
    group.add_argument("--counters", action="store_true", help="print them after each round")


def comparisons(options: argparse.Namespace) -> Iterator[Comparison]:
    # Only a sender's controller matters.
    roles = [(direction, congestion) for direction in options.direction
             for congestion in (options.congestion if direction == "send" else ["cubic"])]
    for version, (direction, congestion), loss, delay in itertools.product(
            options.ip, roles, options.loss, options.delay):
        # On a veth a sender's core does the work of the whole path, unless that is steered away.
        is_cpu_bound = direction == "send" and loss == delay == 0
        for streams, steered in itertools.product(
                options.streams or [streams_for(loss, delay, congestion)],
                [False, True] if is_cpu_bound else [False]):
            case = Case(version, direction, loss, delay, streams, steered, congestion)
            yield Comparison(f"Goodput: IPv{version}, {direction}, {loss:g}% loss each way, "
                             f"{delay} ms added, {streams} stream{'s' * (streams > 1)}"
                             + ", both on BBR" * (congestion == "bbr")
                             + ", the router on the peer's core" * steered,
                             {driver: partial(measure, case, driver, options.counters)
                              for driver in ("linux", *options.driver)},
                             ("mbit_s",), "0.9x", rounds=3, seconds=1.5)
