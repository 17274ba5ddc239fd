"""Weft's HTTP client beside Go's, each on one core, against weft-httpd on the other."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.builds import subject
from harness.links import Link, MakeLink
from harness.program import BUILD, LOAD_CPU, on_cpu, parse_log
from harness.rounds import Comparison, Contender, Figures

Command = Callable[[Link, list[str]], list[str]]


def weft(options: list[str], link: Link, arguments: list[str]) -> list[str]:
    return loads.weft_command(link, subject("fetch-load"), *arguments, *options)


def go(link: Link, arguments: list[str]) -> list[str]:
    """Collecting a quarter as often as by default suits its small heap."""
    return on_cpu(LOAD_CPU, "env", "GOGC=400", BUILD / "go-client", *arguments)


def fetching(command: Command, connections: int, size: int, link: Link, seconds: float) -> Figures:
    url = loads.url(link).replace("/plaintext", "/echo") if size else loads.url(link)
    arguments = ["--connections", str(connections), "--size", str(size), "--expect", servers.BODY,
                 "--duration", f"{seconds}s", url]
    log = parse_log(loads.finish(link, seconds, command(link, arguments)).stderr)
    return {"rate": float(line["rate"]) for line in log if line["msg"] == "fetched"}


SETUPS: dict[str, tuple[MakeLink, Command]] = {
    "Go net/http": (links.loopback, go),
    "io_uring": (links.loopback, partial(weft, ["--driver", "io_uring"])),
    "epoll": (links.loopback, partial(weft, ["--driver", "epoll"])),
    "dpdk on memif": (links.memif, partial(weft, []))}


def contenders(connections: int, size: int, drivers: list[str]) -> dict[str, Contender]:
    return {name: partial(loads.measure, link, servers.httpd,
                          partial(fetching, command, connections, size))
            for name, (link, command) in SETUPS.items() if command is go or name in drivers}


def benchmarks() -> dict[str, Benchmark]:
    return {"client": Benchmark([
        Comparison("The HTTP client, 128 requests at once",
                   contenders(128, 0, ["io_uring", "epoll", "dpdk on memif"]), target="2x"),
        Comparison("The HTTP client, one request at a time", contenders(1, 0, ["io_uring"]),
                   rounds=3),
        Comparison("The HTTP client, 1 MiB posted and echoed, 4 at once",
                   contenders(4, 1 << 20, ["io_uring"]), rounds=3)])}
