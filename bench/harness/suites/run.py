"""Valkey and nginx under `weft run`, beside themselves on the kernel's sockets."""

from __future__ import annotations

from functools import partial

from harness import links, loads, servers
from harness.benchmark import Benchmark, one
from harness.links import MakeLink
from harness.loads import Load, weft_bench
from harness.rounds import Comparison
from harness.servers import Server
from harness.suites import kv


def compare(title: str, setups: dict[str, tuple[MakeLink, Server]], load: Load,
            target: str) -> Comparison:
    return Comparison(f"{title}, 128 connections",
                      {name: partial(loads.measure, *setup, load)
                       for name, setup in setups.items()},
                      target=target)


def on_the_device(name: str, plain: Server, preloaded: Server, load: Load,
                  times_loopback: int) -> Benchmark:
    return Benchmark([
        compare(f"{name} on loopback, and under weft run on memif",
                {"plain": (links.loopback, plain), "weft run": (links.memif, preloaded)}, load,
                f"{times_loopback}x"),
        compare(f"{name} on a veth, from weft-bench on AF_XDP",
                {"plain, with RPS": (partial(links.veth, steered=True), plain),
                 "plain": (links.veth, plain), "weft run": (links.veth, preloaded)}, load, "1.5x")])


def benchmarks() -> dict[str, Benchmark]:
    cache_load = kv.mixed(kv.FEW_KEYS, 1)
    valkey = partial(servers.preloaded, kv.VALKEY)
    return {
        "run-valkey": on_the_device("Valkey", kv.valkey, valkey, cache_load, 6),
        "run-nginx": on_the_device("nginx", servers.nginx, servers.preloaded_nginx,
                                   weft_bench("http"), 3),
        "run-kernel": one(compare(
            "Valkey with all of its clients on loopback",
            {"plain": (links.loopback, kv.valkey),
             "weft run": (links.loopback_beside_veth, valkey)},
            cache_load, "0.95x")),
    }
