"""What each feature costs for an item, with N items and with ten times as many."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from harness import certificates, links
from harness.suites import kv as kv_suite
from harness.benchmark import Benchmark
from harness.builds import subject
from harness.links import MakeLink
from harness.program import SERVER_CPU, on_cpu
from harness.rounds import Comparison, Contender, Figures

FILES = 5000
FILE_BYTES = 1000


@dataclass(frozen=True)
class Case:
    name: str
    items: str
    count: int  # N. Ten times it is within the feature's limit
    driver: str = "io_uring"


# The one reactor is both ends. On DPDK its frames turn round in Weft's stack. On AF_XDP they go by
# the kernel, so only the claiming of ports is that driver's own.
LINKS: dict[str, MakeLink] = links.KERNEL_DRIVERS | {"dpdk": links.af_packet, "xdp": links.veth}

OF_PORTS = [
    Case("listeners", "listeners, and a connection to each", 100),
    Case("udp-sockets", "UDP sockets, and a datagram to each", 100),
]

OF_TRAFFIC = [
    Case("connections", "connections opened, used and reset", 300),
    Case("shutdown", "connections at shutdown", 300),
    Case("datagram", "bytes of a datagram", 6500),
    Case("line", "bytes of a line for weft_read_until, 100 at a time", 13_000),
    Case("tls-connections", "TLS connections", 3),
    Case("dripped-head", "bytes of a head, one at a time", 3000),
    Case("chunks", "chunks of one byte", 100_000),
    Case("body", "bytes of a gathered body", 1_600_000),
    Case("files", "static files, and a request for each", FILES // 10),
    Case("origins", "origins of a client, and a request to each", 100),
]

CASES = [
    *(replace(case, items=f"{case.items}, on {driver}", driver=driver)
      for driver in LINKS for case in OF_PORTS + ([] if driver == "xdp" else OF_TRAFFIC)),
    Case("identities", "one TLS handshake, by identities of 20 names", 25),
    Case("fibers", "fibers parked, cancelled and joined", 3000),
    Case("wide-scope", "fibers of a scope that fails", 3000),
    Case("nested-scopes", "nested scopes", 3000),
    Case("select", "cases of a select", 6),
    Case("channels", "channels", 20_000),
    Case("senders", "fibers that send on one channel", 3000),
    Case("timers", "timers that fire", 50_000),
    Case("continuations", "continuations in a chain", 100_000),
    Case("colours", "colours at work", 3000),
    Case("high-colours", "colours that differ in their top 16 bits", 3000),
    Case("one-colour", "calls to one colour", 6000),
    Case("tasks", "tasks offloaded at once", 2000),
    Case("tickets", "continuations booked on a pool and cancelled", 6000),
    Case("fields", "fields of a request", 9),
    Case("field-size", "bytes of a field", 3000),
    Case("query", "parameters of a query", 300),
    Case("form", "pairs of a posted form", 100_000),
    Case("routes", "routes, and a request to each", 1000),
    Case("ranges", "ranges of a file", 1),
    Case("folded-reply", "folded lines of a reply, one at a time", 10),
    Case("series", "series found by their labels", 400),
    Case("metrics-of-series", "series in /metrics", 400),
    Case("metrics-of-fibers", "fibers beside /metrics", 3000),
    Case("fibers-page", "fibers beside /fibers", 3000),
    Case("dump", "fibers in weft_dump_fibers", 1000),
]


@cache
def inputs() -> tempfile.TemporaryDirectory[str]:
    """The files that the cases read. They are removed at exit."""
    kept = tempfile.TemporaryDirectory()
    directory = Path(kept.name)
    certificates.issue(directory, "ca")
    certificates.issue(directory, "site", "ca", "DNS:*.site.test")
    certificates.issue(directory, "other", "ca",
                       ",".join(f"DNS:host{number}.other.test" for number in range(20)))
    for number in range(FILES):
        (directory / str(number)).write_bytes(bytes(FILE_BYTES))
    return kept


def measure(case: Case, count: int, seconds: float) -> Figures:
    with LINKS[case.driver]() as link, link.server.host.entered():
        command = on_cpu(SERVER_CPU, "env", "WEFT_ADMIN=127.0.0.1:19090",
                         subject("growth"), case.name, seconds, count, "--spin", 0,
                         "--listen", f"{link.ip}:0", *link.server.options)
        done = subprocess.run(command, cwd=inputs().name, text=True, capture_output=True,
                              timeout=600)
    if done.returncode != 0:
        raise RuntimeError(f"{case.name} ended with {done.returncode}:\n{done.stderr}")
    figures: Figures = json.loads(done.stdout)
    return figures


def cache_keys(count: int, seconds: float) -> Figures:
    with links.loopback() as link, kv_suite.weft_kv(link) as server:
        cpu_before, bytes_before = server.cpu_seconds(), server.memory_bytes()
        kv_suite.run_redis_benchmark(link, "-c", 1, "-P", 250, "-r", 2 ** 31 - 1, "-n", count,
                                     "set", "__rand_int__", "value", "ex", 3600)
        return {"ns_each": (server.cpu_seconds() - cpu_before) * 1e9 / count,
                "bytes_each": (server.memory_bytes() - bytes_before) / count}


def comparison(items: str, count: int, run: Callable[[int, float], Figures]) -> Comparison:
    contenders: dict[str, Contender] = {f"{each:,}": partial(run, each)
                                        for each in (count, 10 * count)}
    return Comparison(f"Growth: {items}", contenders, ("ns_each", "bytes_each"), rounds=3,
                      seconds=0.02)


def benchmarks() -> dict[str, Benchmark]:
    return {"growth": Benchmark([
        *(comparison(case.items, case.count, partial(measure, case)) for case in CASES),
        comparison("keys set in weft-kv", 50_000, cache_keys)])}
