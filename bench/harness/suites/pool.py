"""Pools beside libuv's and Go's, and the ways to dispatch beside a thread for each connection."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from harness import cost_split, links, loads, servers
from harness.suites.fibers import figures_of
from harness.benchmark import Benchmark
from harness.builds import subject
from harness.program import BUILD, SERVER_CPU, Program, on_cpu
from harness.rounds import Comparison, Contender, Figures

PLACES: dict[str, list[str]] = {"Weft, 1 reactor": ["--cpus", str(SERVER_CPU)],
                                "Weft, 2 reactors": []}
WAYS = {"a thread each": "threads", "work stealing": "stealing",
        "half-sync/half-async": "half-sync", "leader/followers": "leader"}


def weft(case: str, count: int, *options: object) -> Contender:
    return lambda seconds: figures_of(2, subject("pool-costs"), case, seconds, count,
                                      *options)


def in_each_place(case: str, count: int) -> dict[str, Contender]:
    return {name: weft(case, count, *options) for name, options in PLACES.items()}


def libuv(count: int, threads: int) -> Contender:
    return lambda seconds: figures_of(2, "env", f"UV_THREADPOOL_SIZE={threads}",
                                      BUILD / "bench/libuv-work", seconds, count)


def offload(count: int) -> Comparison:
    peers = {"libuv": libuv(count, 4), "libuv, 1 thread": libuv(count, 1)}
    sleeping = {"Weft, --spin 0": weft("offload", count, "--cpus", SERVER_CPU, "--spin", 0)}
    return Comparison(f"Empty tasks from one loop, on two cores, {count:,} at a time",
                      peers | in_each_place("offload", count) | sleeping, target="2x", seconds=1,
                      rounds=3)


def fork_join(number: int, serial_below: int) -> Comparison:
    return Comparison(
        f"Fibonacci number {number} on two cores, forking from {serial_below} up",
        {"Go": lambda seconds: figures_of(2, BUILD / "go-forkjoin", seconds, number, serial_below),
         "Weft": weft("fork-join", number, "--serial-below", serial_below)}, target="1x", seconds=1)


def long_tasks(case: str, count: int, target: str = "") -> Comparison:
    return Comparison(f"{count} tasks that {case} for 100 ms, beside a timer of 1 ms",
                      in_each_place(case, count), ("total_ms", "timer_p99_ms", "threads"), target,
                      has_ratios=False)


@contextmanager
def dispatch_server(way: str, clients: int, options: list[str],
                    link: links.Link) -> Iterator[Program]:
    with link.server.host.entered():
        server = Program(on_cpu(SERVER_CPU, subject("dispatch-server"), way,
                                servers.PORT, "--connections", clients, "--spin", 0, *options))
    with server:
        server.line(msg="ready")
        yield server


def echo_load(clients: int) -> loads.Load:
    return loads.weft_bench("echo", "--size", 64, "--connections", clients)


def dispatch(clients: int, task: str, duration: str, threads: int | None = None) -> Comparison:
    options = [f"--{task}", duration, *(["--threads", str(threads)] if threads else [])]
    return Comparison(
        f"One core; clients: {clients:,}; threads: {threads or 'by default'}; "
        f"a task {task} for {duration}",
        {name: partial(loads.measure, links.loopback,
                       partial(dispatch_server, way, clients, options), echo_load(clients))
         for name, way in WAYS.items()},
        ("rate", "p99_us", "cpu_us_each"), has_ratios=False, seconds=1, rounds=3)


def costs(way: str, clients: int, seconds: float) -> Figures:
    with links.loopback() as link, dispatch_server(way, clients, [], link) as server:
        return cost_split.measure(server, partial(echo_load(clients), link, seconds))


def benchmarks() -> dict[str, Benchmark]:
    return {
        "offload": Benchmark([offload(count) for count in (1, 16, 128, 1024)]),
        "fork-join": Benchmark([fork_join(15, 2), fork_join(27, 2), fork_join(35, 20)]),
        "long-tasks": Benchmark([long_tasks("block", 64, "within 500 ms, and the timer 5 ms"),
                                 long_tasks("compute", 16)]),
        "dispatch-clients": Benchmark(
            [dispatch(count, "computes", "5us") for count in (1, 32, 1000)]),
        "dispatch-threads": Benchmark(
            [dispatch(64, "blocks", "1ms", count) for count in (1, 8, 64)]),
        "dispatch-size": Benchmark(
            [dispatch(64, "computes", size) for size in ("0us", "20us", "500us")]),
        "dispatch-costs": Benchmark([
            Comparison(f"One core; clients: {clients}; an empty task; by microseconds of CPU",
                       {name: partial(costs, way, clients) for name, way in WAYS.items()},
                       cost_split.FIGURES, has_ratios=False, seconds=1, rounds=3)
            for clients in (1, 64)]),
    }
