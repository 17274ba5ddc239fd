"""weft-kv beside Valkey: its rate, and the memory that a key takes."""

from __future__ import annotations

import csv
import time
from functools import partial

from harness import links, loads, servers
from harness.benchmark import Benchmark
from harness.links import Link, MakeLink
from harness.loads import Load, weft_bench
from harness.program import BUILD, LOAD_CPU, on_cpu
from harness.rounds import Comparison, Contender, Figures
from harness.servers import PORT, Server

FEW_KEYS, MANY_KEYS = 100_000, 1_000_000
VALUE_BYTES = 64
DPDK = "dpdk on memif"

weft_kv = servers.weft("weft-kv", *servers.LISTEN, "--max-memory", "4GiB")
VALKEY: list[object] = [BUILD / "valkey/bin/valkey-server", "--port", PORT, "--bind", "0.0.0.0",
                        "--protected-mode", "no", "--save", ""]
valkey: Server = partial(servers.peer, VALKEY)

ON_LOOPBACK: dict[str, tuple[MakeLink, Server]] = {"Valkey": (links.loopback, valkey)} | {
    driver: (link, weft_kv) for driver, link in links.KERNEL_DRIVERS.items()}


def run_redis_benchmark(link: Link, *arguments: object) -> dict[str, float]:
    """Returns the rate of each test. It ends at the first error that it is sent."""
    command = on_cpu(LOAD_CPU, "redis-benchmark", "-h", link.ip, "-p", PORT, "--csv", *arguments)
    return {row["test"]: float(row["rps"])
            for row in csv.DictReader(loads.finish(link, 60, command).stdout.splitlines())}


def redis_benchmark(depth: int) -> Load:
    """It takes a count and not a time, so this aims at half of the time for each test."""
    def load(link: Link, seconds: float) -> Figures:
        count = round(seconds * 60_000 * depth ** 0.8)
        common = ["-r", FEW_KEYS, "-d", VALUE_BYTES]
        run_redis_benchmark(link, *common, "-t", "set", "-P", 64, "-n", 4 * FEW_KEYS)
        rates = run_redis_benchmark(link, *common, "-t", "set,get", "-c", 128, "-P", depth,
                                    "-n", count)
        return {"get_rate": rates["GET"], "set_rate": rates["SET"]}

    return load


def mixed(keys: int, depth: int, value_bytes: int = VALUE_BYTES) -> Load:
    return weft_bench("kv", "--keys", keys, "--pipeline", depth, "--size", value_bytes)


def each(setups: dict[str, tuple[MakeLink, Server]], load: Load) -> dict[str, Contender]:
    return {name: partial(loads.measure, *setup, load) for name, setup in setups.items()}


def memory(server: Server, count: int, key_bytes: int, value_bytes: int, options: list[str],
           seconds: float) -> Figures:
    """The growth of the whole process, once it has had a moment to return what it can."""
    with links.loopback() as link, server(link) as program:
        def ask(*words: str) -> str:
            return loads.finish(link, 0, ["redis-cli", "-p", str(PORT), *words]).stdout

        def send(keys: int, *command: str) -> None:
            run_redis_benchmark(link, "-c", 1, "-P", 250, "-r", 2 ** 31 - 1, "-n", keys, *command)
            time.sleep(0.3)

        # The marker becomes 12 random digits. A first round brings in the code and the buffers.
        command = ["set", "__rand_int__".rjust(key_bytes, "k"), "v" * value_bytes, *options]
        send(1000, *command)
        keys_before, bytes_before = int(ask("dbsize")), program.memory_bytes()
        send(count, *command)
        keys = int(ask("dbsize")) - keys_before
        return {"bytes_each": (program.memory_bytes() - bytes_before) / keys, "keys": keys}


def memory_comparison(count: int, key_bytes: int, value_bytes: int, *options: str) -> Comparison:
    return Comparison(
        f"Cache: memory for each of {count:,} keys of {key_bytes} bytes, with values of "
        f"{value_bytes:,}{' that expire' if options else ''}",
        {name: partial(memory, server, count, key_bytes, value_bytes, list(options))
         for name, server in (("Valkey", valkey), ("weft-kv", weft_kv))},
        ("bytes_each",), "at most 1.0x", rounds=1)


def benchmarks() -> dict[str, Benchmark]:
    def title(keys: int, how: str) -> str:
        return f"Cache, {keys:,} keys, 9 GETs to a SET, 128 connections, {how}"

    valkey_only = {"Valkey": ON_LOOPBACK["Valkey"]}
    return {
        "kv-redis-benchmark": Benchmark([
            Comparison(f"Cache, {FEW_KEYS:,} keys, redis-benchmark, 128 connections, {depth} deep",
                       each(ON_LOOPBACK, redis_benchmark(depth)), ("get_rate", "set_rate"), "1.0x")
            for depth in (1, 16)]),
        "kv-pipelined": Benchmark([
            Comparison(title(keys, "128 deep"), each(ON_LOOPBACK, mixed(keys, 128)), target="2x")
            for keys in (FEW_KEYS, MANY_KEYS)]),
        "kv-memif": Benchmark([
            Comparison(title(keys, "no pipelining"),
                       each(valkey_only | {DPDK: (links.memif, weft_kv)}, mixed(keys, 1)),
                       target="20x")
            for keys in (FEW_KEYS, MANY_KEYS)]),
        "kv-large": Benchmark([
            Comparison(f"Cache, values of {size:,} bytes, 9 GETs to a SET, 128 connections",
                       each(ON_LOOPBACK, mixed(keys, 1, size)))
            for keys, size in ((10_000, 16 << 10), (200, 1 << 20))]),
        "kv-memory": Benchmark([
            memory_comparison(MANY_KEYS, 12, 3), memory_comparison(MANY_KEYS, 16, 64),
            memory_comparison(MANY_KEYS, 16, 64, "ex", "3600"), memory_comparison(700_000, 40, 200),
            memory_comparison(200_000, 100, 1000), memory_comparison(20_000, 24, 16_000)]),
    }
