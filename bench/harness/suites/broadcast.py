"""One message to many connections: a shared buffer, beside copying writes and the bare link."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from harness import links, loads, servers, testpmd
from harness.benchmark import Benchmark
from harness.builds import ROOT, programs_in, subject
from harness.links import Link, MakeLink
from harness.program import BUILD, SERVER_CPU, Program, parse_log
from harness.rounds import Comparison, Contender, Figures

FULL_FRAME = 1514


@cache
def publisher_in(build: Path) -> Path:
    """A commit from before shared buffers has no publisher, so this one is built on its library."""
    if "broadcast" in programs_in(build):
        return programs_in(build)["broadcast"]
    program = build / "broadcast"
    subprocess.run(["cc", "-O2", "-fstack-clash-protection", f"-I{build.parent}/include",
                    ROOT / "bench/micro/broadcast/broadcast.c", "-o", program, f"-L{build}",
                    "-lweft", f"-Wl,-rpath,{build}"], check=True)
    return program


@contextmanager
def publishing(copies: bool, link: Link) -> Iterator[Program]:
    program = publisher_in(subject("weft-httpd").parent if copies else BUILD)
    with link.server.host.entered():
        server = Program([program, f":{servers.PORT}", f"--copy={copies}".lower(),
                          "--cpus", str(SERVER_CPU), *link.server.options])
    with server:
        server.line(msg="ready")
        yield server


def subscribers(link: Link, seconds: float) -> Figures:
    command = loads.weft_command(link, "bench/broadcast", f"{link.ip}:{servers.PORT}",
                                 "--receive", seconds)
    log = parse_log(loads.finish(link, seconds, command).stderr)
    return {"mbit_s": float(line["mbit_s"]) for line in log if "mbit_s" in line}


def contenders(link: MakeLink) -> dict[str, Contender]:
    return {name: partial(loads.measure, link, partial(publishing, copies), subscribers)
            for name, copies in (("weft_try_write", True), ("weft_broadcast", False))}


def benchmarks() -> dict[str, Benchmark]:
    bare_link = partial(testpmd.count, links.memif, testpmd.server("txonly", FULL_FRAME),
                        FULL_FRAME, 0)
    return {"broadcast": Benchmark([
        Comparison("64 KiB to 1,000 connections over memif, and testpmd's bare frames",
                   contenders(links.memif) | {"testpmd": bare_link}, ("mbit_s",),
                   "2x the copying writes, or as fast as the link carries"),
        Comparison("64 KiB to 1,000 connections on io_uring",
                   contenders(links.KERNEL_DRIVERS["io_uring"]), ("mbit_s",), rounds=3)])}
