"""What scraping /metrics costs a server."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.builds import subject
from harness.links import Link, MakeLink
from harness.program import LOAD_CPU, SERVER_CPU, Program, on_cpu
from harness.rounds import Comparison, Figures

ADMIN = "127.0.0.1:19090"
SCRAPES = 1000


@contextmanager
def on_one_core(link: Link) -> Iterator[Program]:
    """The worst case: the threads that make the page take their time from the reactor."""
    with link.server.host.entered():
        server = Program(on_cpu(SERVER_CPU, subject("weft-httpd"), *servers.LISTEN,
                                "--admin", ADMIN, *link.server.options))
    with server:
        server.line(msg="ready")
        yield server


def scrape(link: Link) -> int:
    """Returns the page's size."""
    with link.server.host.entered(), closing(HTTPConnection(ADMIN, timeout=10)) as client:
        client.request("GET", "/metrics")
        page = client.getresponse().read()
    if b"\nweft_http_requests_total{" not in page:
        raise RuntimeError(f"not a page of metrics: {page[:200]!r}")
    return len(page)


def load_and_scrape(pause: float | None, link: Link, seconds: float) -> Figures:
    """With no `pause`, nothing is scraped."""
    over = threading.Event()

    def keep_scraping() -> int:
        os.sched_setaffinity(0, {LOAD_CPU})
        count = 0
        while not over.wait(pause):
            scrape(link)
            count += 1
        return count

    with ThreadPoolExecutor(1) as pool:
        scrapes = pool.submit(keep_scraping)
        try:
            figures = loads.weft_bench("http")(link, seconds)
        finally:
            over.set()
    return figures | {"scrapes": scrapes.result()}


def cost_of_one(make_link: MakeLink, seconds: float) -> Figures:
    """The whole process's time, on a server that does nothing else."""
    with make_link() as link, on_one_core(link) as server:
        before = server.cpu_seconds()
        size = max(scrape(link) for _ in range(SCRAPES))
        return {"cpu_us_each": (server.cpu_seconds() - before) * 1e6 / SCRAPES, "bytes": size}


def benchmarks() -> dict[str, Benchmark]:
    """Noise hides the cost of one a second, so it is measured magnified, and by itself too."""
    pauses = {"never": None, "every second": 1.0, "every 20 ms": 0.02}
    return {"scrape": Benchmark([
        *(Comparison(f"HTTP on {driver}, with /metrics scraped from the reactor's own core",
                     {name: partial(loads.measure, links.DRIVERS[driver], on_one_core,
                                    partial(load_and_scrape, pause))
                      for name, pause in pauses.items()}, target="0.98x for every second")
          for driver in ("io_uring", "dpdk on memif")),
        Comparison("One scrape of one reactor",
                   {"io_uring": partial(cost_of_one, links.DRIVERS["io_uring"])},
                   ("cpu_us_each", "bytes"), has_ratios=False, rounds=3)])}
