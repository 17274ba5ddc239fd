"""WebSocket messages echoed by weft-httpd, beside the same bytes echoed by weft-echo."""

from __future__ import annotations

from functools import partial

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.links import MakeLink
from harness.rounds import Comparison


def echoes(driver: str, link: MakeLink) -> Comparison:
    options = ("--size", 64, "--connections", 128)
    setups = {"weft-echo": (servers.echo, loads.weft_bench("echo", *options)),
              "WebSocket": (servers.httpd, loads.weft_bench("ws", *options, path="/ws"))}
    return Comparison(f"Echo of 64 bytes, 128 connections, {driver}",
                      {name: partial(loads.measure, link, server, load)
                       for name, (server, load) in setups.items()}, target="0.85x")


def benchmarks() -> dict[str, Benchmark]:
    return {"websocket": Benchmark([echoes(*each) for each in links.DRIVERS.items()])}
