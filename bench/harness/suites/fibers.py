"""Fibers beside goroutines; timers, shares and overload beside their own targets."""

from __future__ import annotations

import json
import subprocess
from functools import cache, partial

from harness import links, loads, servers
from harness.benchmark import Benchmark, one
from harness.builds import subject
from harness.program import BUILD, CPUS
from harness.rounds import Comparison, Contender, Figures

MILLION = 1_000_000
COSTS = "fiber-costs"


def figures_of(cores: int, *command: object) -> Figures:
    cpus = ",".join(map(str, CPUS[:cores]))
    done = subprocess.run(["taskset", "-c", cpus, *map(str, command)], check=True, text=True,
                          capture_output=True, timeout=600)
    figures: Figures = json.loads(done.stdout)
    return figures


def weft(case: str, count: int = 1, cores: int = 1) -> Contender:
    return lambda seconds: figures_of(cores, subject(COSTS), case, seconds, count)


def go(case: str, count: int, cores: int, *environment: str) -> Contender:
    return lambda seconds: figures_of(cores, "env", *environment, BUILD / "go-fibers", case,
                                      seconds, count)


def beside_go(title: str, target: str, case: str, count: int = 1, cores: int = 1) -> Comparison:
    contenders = {"Go": go(case, count, cores)}
    if cores > 1:
        contenders["Go, a thread each"] = go(case, count, cores, "LOCK_THREADS=1")
    return Comparison(title, contenders | {"Weft": weft(case, count, cores)}, ("rate", "ns"),
                      target, seconds=1)


def busy_server(*options: str) -> servers.Server:
    return servers.weft("busy-server", *servers.LISTEN, *options)


def at_peak(seconds: float) -> Figures:
    load = loads.weft_bench("http", "--connections", 8)
    return loads.measure(links.loopback, busy_server(), load, seconds)


@cache
def capacity(seconds: float) -> float:
    return at_peak(seconds)["rate"]


def overloaded(options: list[str], seconds: float) -> Figures:
    load = loads.weft_bench("http", "--connections", 1000, "--rate", round(2 * capacity(seconds)),
                            expected="status_errors")
    return loads.measure(links.loopback, busy_server(*options), load, seconds)


def benchmarks() -> dict[str, Benchmark]:
    return {
        "fibers": Benchmark([
            beside_go("A yield, between 2", "8x", "yield", 2),
            beside_go("A yield, among 1,000", "", "yield", 1000),
            beside_go("A round trip on two channels", "6x", "round-trip"),
            beside_go("A spawn and a join", "5x", "spawn"),
            beside_go("Between two cores: an item through a channel of 1,024", "2x", "stream",
                      1024, 2),
            beside_go("Between two cores: an item through a channel of 64", "", "stream", 64, 2),
            beside_go("Between two cores: a round trip on two channels", "", "round-trip", 1, 2)]),
        "burst": Benchmark([
            beside_go(f"{count:,} fibers spawned and then all joined", target, "burst", count)
            for count, target in ((1000, "6x"), (100, ""), (5000, ""))]),
        "timers": one(Comparison("Arming and cancelling a timer, by how many are pending",
                                 {f"{count:,}": weft("timers", count) for count in (10, MILLION)},
                                 ("ns",), "at most 2x", seconds=1)),
        "parked": one(Comparison("1,000,000 parked fibers, with their page tables",
                                 {"Weft": weft("parked", MILLION)}, ("bytes_each",),
                                 "at most 5,120", rounds=1)),
        "shares": one(Comparison("Work done by groups with shares of 1, 2 and 7",
                                 {"Weft": weft("shares")}, ("percent_1", "percent_2", "percent_7"),
                                 "each within 3 points", seconds=1)),
        "overload": one(Comparison(
            "Requests of 500 us each: good replies, and their latency",
            {"at capacity": at_peak, "2x": partial(overloaded, []),
             "2x, --shed-after 10ms": partial(overloaded, ["--shed-after", "10ms"])},
            ("rate", "p99_us"), "with shedding, 0.9x the rate and a bounded p99")),
    }
