"""Cached file reads against libuv's, and the freelists against malloc."""

from __future__ import annotations

import ctypes.util
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.builds import subject
from harness.links import Link, MakeLink
from harness.loads import Load, weft_bench
from harness.program import BUILD, CPUS, SERVER_CPU, Program
from harness.rounds import Comparison, Contender, Figures

KIB = 1024
DATA_BYTES = 16 * KIB * KIB
MOST_FILES = 4096


@cache
def data_for(block_size: int, count: int) -> tempfile.TemporaryDirectory[str]:
    """In the build directory, since /tmp may be in memory. It is removed at exit."""
    directory = tempfile.TemporaryDirectory(dir=BUILD)
    with Path(directory.name, "blocks").open("wb") as blocks:
        for number in range(count):
            block = number.to_bytes(8, "little") * (block_size // 8)
            blocks.write(block)
            Path(directory.name, str(number)).write_bytes(block)
    return directory


def read_rate(program: str, cpus: list[int], block_size: int, readers: int, mode: str,
              seconds: float) -> Figures:
    """Weft has a reactor on each CPU. libuv has its four threads: fewer or more are slower."""
    count = min(DATA_BYTES // block_size, MOST_FILES)
    cpu_list = ",".join(map(str, cpus))
    path = subject(program) if "weft" in program else BUILD / "bench" / program
    command = ["taskset", "-c", cpu_list, path,
               data_for(block_size, count).name, block_size, count, readers, seconds, mode]
    env = os.environ | {"WEFT_CPUS": cpu_list}
    output = subprocess.check_output(list(map(str, command)), env=env, timeout=seconds + 60)
    return {"rate": float(output)}


def readers_of(cpus: list[int], block_size: int, readers: int, mode: str) -> dict[str, Contender]:
    return {name: partial(read_rate, f"reads-{name.lower()}", cpus, block_size, readers, mode)
            for name in ("libuv", "Weft")}


def file_benchmark() -> Benchmark:
    cases = [("reads of 4 KiB", 4 * KIB, 1, "blocks"), ("reads of 4 KiB", 4 * KIB, 64, "blocks"),
             ("reads of 64 KiB", 64 * KIB, 64, "blocks"),
             ("reads of 1 MiB", KIB * KIB, 4, "blocks"),
             ("open, stat, read and close of 1 KiB", KIB, 64, "files")]
    return Benchmark([
        Comparison(f"Cached files on {where}: {what}, {readers} at once",
                   readers_of(cpus, size, readers, mode), target="2x", rounds=3, seconds=1)
        for where, cpus in (("one CPU", [SERVER_CPU]), ("two CPUs", CPUS))
        for what, size, readers, mode in cases if readers >= len(cpus)])


@contextmanager
def serving(program: str, freelists: str, library: str, link: Link) -> Iterator[Program]:
    """It does not spin, so its CPU time is all work, and has no hugepages, which VmHWM omits."""
    preload = ctypes.util.find_library(library) if library else ""
    if preload is None:
        raise RuntimeError(f"lib{library} is not installed")
    with link.server.host.entered():
        server = Program([subject(program), *servers.LISTEN, "--cpus", str(SERVER_CPU), "--spin",
                          "0", "--hugepages", "off", "--freelists", freelists,
                          *link.server.options],
                         {"LD_PRELOAD": preload})
    with server:
        server.line(msg="ready")
        yield server


def peak_bytes(server: Program) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * KIB


def cost(make_link: MakeLink, server: servers.Server, load: Load, seconds: float) -> Figures:
    """Memory is the rise in the peak, for each of the requests that are under way at once."""
    growth = []

    @contextmanager
    def watched(link: Link) -> Iterator[Program]:
        with server(link) as program:
            before = peak_bytes(program)
            yield program
            growth.append(peak_bytes(program) - before)

    figures = loads.measure(make_link, watched, load, seconds)
    return figures | {"bytes_each": growth[0] / figures["connections"]}


def freelist_benchmark() -> Benchmark:
    allocators = {"freelists": ("on", ""), "glibc": ("off", ""), "jemalloc": ("off", "jemalloc")}
    memif = partial(links.memif, links.MANY_IPS)
    cases: list[tuple[str, MakeLink, str, Load]] = [
        ("HTTP on io_uring, 1,000 connections", links.KERNEL_DRIVERS["io_uring"], "weft-httpd",
         weft_bench("http", "--connections", 1000)),
        ("HTTP over DPDK memif, 10,000 connections", memif, "weft-httpd",
         weft_bench("http", "--connections", 10_000)),
        ("HTTP over DPDK memif, 1,000 at once, a connection for each request", memif, "weft-httpd",
         weft_bench("http", "--connections", 1000, "--close"))]
    return Benchmark([
        Comparison(f"Allocators: {title}",
                   {name: partial(cost, link, partial(serving, program, *allocator), load)
                    for name, allocator in allocators.items()},
                   ("cpu_us_each", "bytes_each", "rate"), rounds=3, seconds=1)
        for title, link, program, load in cases])


def benchmarks() -> dict[str, Benchmark]:
    return {"file-reads": file_benchmark(), "freelists": freelist_benchmark()}
