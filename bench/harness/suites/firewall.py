"""What the host's firewall costs a server on AF_XDP, beside nginx behind the same rules."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.links import Link
from harness.loads import Load
from harness.rounds import Comparison, Contender

RULES = f"""table inet host {{
    chain input {{
        type filter hook input priority 0; policy drop;
        ct state established,related accept
        ct state invalid drop
        iif lo accept
        tcp dport {servers.PORT} accept
    }}
}}"""


@contextmanager
def veth_with_rules(steered: bool) -> Iterator[Link]:
    with links.veth(steered=steered) as link:
        link.server.host.run(f"nft '{RULES}'")
        yield link


def contenders(load: Load) -> dict[str, Contender]:
    """On a veth the sender's core does the kernel's receive work, unless RPS moves it."""
    setups: dict[str, tuple[links.MakeLink, servers.Server]] = {
        "nginx with rules": (partial(veth_with_rules, False), servers.nginx),
        "nginx with rules, with RPS": (partial(veth_with_rules, True), servers.nginx),
        "nginx with no rules": (links.veth, servers.nginx),
        "xdp with rules": (partial(veth_with_rules, False), servers.httpd),
        "xdp with no rules": (links.veth, servers.httpd),
    }
    return {name: partial(loads.measure, *setup, load) for name, setup in setups.items()}


def benchmarks() -> dict[str, Benchmark]:
    connections = ("--connections", 128)
    return {"firewall": Benchmark([
        Comparison("HTTP on a veth, 128 connections, by the host's firewall",
                   contenders(loads.weft_bench("http", *connections)),
                   target="xdp as fast with rules as with none"),
        Comparison("HTTP on a veth, a new connection for each request, by the host's firewall",
                   contenders(loads.weft_bench("http", *connections, "--close")),
                   target="xdp with rules at 1.0x")])}
