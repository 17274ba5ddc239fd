"""HTTP/2 in the clear, by prior knowledge: the server beside h2o, and the load beside h2load."""

from __future__ import annotations

import math
import re
import resource
from functools import partial

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.links import Link
from harness.loads import Load
from harness.program import LOAD_CPU, on_cpu
from harness.rounds import Comparison, Contender, Figures

DPDK = "dpdk on memif"


def weft_bench(connections: int, streams: int, *options: object) -> Load:
    return loads.weft_bench("http", "--http2", "--connections", connections, "--streams", streams,
                            *options)


def h2load(connections: int, streams: int) -> Load:
    """It checks only the status, and runs whole seconds."""
    def load(link: Link, seconds: float) -> Figures:
        output = loads.finish(link, seconds, on_cpu(
            LOAD_CPU, "h2load", "-c", connections, "-m", streams, "-D", math.ceil(seconds),
            loads.url(link))).stdout
        totals = re.search(r"([\d.]+) req/s.* (\d+) succeeded, 0 failed, 0 errored", output,
                           re.DOTALL)
        if not totals:
            raise RuntimeError(output)
        return {"rate": float(totals[1]), "requests": float(totals[2])}

    return load


def with_its_own_cpu(load: Load) -> Load:
    """The server is still running, so the generator is the only child that is added."""
    def children_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def timed(link: Link, seconds: float) -> Figures:
        before = children_seconds()
        figures = load(link, seconds)
        return figures | {"load_us_each": (children_seconds() - before) * 1e6 / figures["requests"]}

    return timed


def beside_h2o(load: Load, *drivers: str) -> dict[str, Contender]:
    return {"h2o": partial(loads.measure, links.loopback, servers.h2o, load)} | {
        name: partial(loads.measure, links.DRIVERS[name], servers.httpd, load) for name in drivers}


def generators(connections: int, streams: int) -> Comparison:
    contenders = {"h2load": h2load(connections, streams),
                  "weft-bench": weft_bench(connections, streams),
                  "weft-bench, --spin 0": weft_bench(connections, streams, "--spin", "0")}
    return Comparison(
        f"The generator's CPU a request, HTTP/2, {connections} connections, {streams} deep",
        {name: partial(loads.measure, links.loopback, servers.httpd, with_its_own_cpu(load))
         for name, load in contenders.items()}, ("load_us_each", "rate"), "at most 1.0x the CPU")


def benchmarks() -> dict[str, Benchmark]:
    figures = ("rate", "generator_busy")
    return {
        "http2": Benchmark([
            Comparison("HTTP/2, 64 connections of 16 streams",
                       beside_h2o(weft_bench(64, 16), "io_uring", "epoll"), figures, "1.5x"),
            Comparison("HTTP/2, 128 connections of one stream",
                       beside_h2o(weft_bench(128, 1), DPDK), figures, "4x"),
            generators(64, 16)]),
    }
