"""What is compared with what, and Weft's target in each."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from functools import cache, partial

from harness.suites import admin, broadcast, client, fibers, http2, io, kv, pool, run
from harness.suites import fairness, firewall, growth, packets, static, tls, udp_flow, websocket
from harness import charts, goodput, idle, links, loads, rigs, servers, sharing, testpmd
from harness.benchmark import Benchmark, one
from harness.links import MakeLink
from harness.loads import Load, weft_bench, wrk
from harness.rounds import Comparison, Contender, Figures
from harness.servers import Server

MILLION = 1_000_000
SMALL_FRAME = 60  # 64 bytes with the FCS, which neither memif nor a veth carries
FULL_FRAME = 1514
UDP_HEADERS = 42
DPDK = "dpdk on memif"
XDP = "xdp on a veth"

# With the request line and Host, these make 700 bytes.
BROWSER_FIELDS = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language: en-US,en;q=0.5", "Accept-Encoding: gzip, deflate, br, zstd",
    "Referer: https://www.example.com/articles/index.html?page=2", "Connection: keep-alive",
    "Upgrade-Insecure-Requests: 1", "Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin", "Sec-Fetch-User: ?1", "Priority: u=0, i",
    "Cookie: theme=default; session=" + "0123456789abcdef" * 8]

Setup = tuple[MakeLink, Server]


def on_loopback(peers: dict[str, Server]) -> dict[str, Setup]:
    return {name: (links.loopback, server) for name, server in peers.items()}


def on_every_driver(server: Server) -> dict[str, Setup]:
    return {name: (link, server) for name, link in links.DRIVERS.items()}


PEERS = on_loopback({"nginx": servers.nginx, "h2o": servers.h2o, "Go net/http": servers.go})
FLOORS = on_loopback({"libuv, no parsing": servers.libuv("http")} | {
    f"bare {driver} loop": servers.bare_loop(driver, "spin") for driver in links.KERNEL_DRIVERS})
WEFT = on_every_driver(servers.httpd)
SLEEPING = on_loopback({"io_uring, --spin 0": servers.weft("weft-httpd", *servers.LISTEN,
                                                           "--spin", "0")})
ON_VETH: dict[str, Setup] = {"nginx, with RPS": (partial(links.veth, steered=True), servers.nginx),
                             "nginx": (links.veth, servers.nginx), XDP: WEFT[XDP]}
ON_CURVES = PEERS | {name: setup for name, setup in WEFT.items() if name != "epoll"}


def loaded(setup: Setup, load: Load) -> Contender:
    return partial(loads.measure, *setup, load)


def each(setups: Mapping[str, Setup], load: Load) -> dict[str, Contender]:
    return {name: loaded(setup, load) for name, setup in setups.items()}


def http(connections: int = 128, *options: object) -> Load:
    return weft_bench("http", "--connections", connections, *options)


def every_http_server(connections: int) -> dict[str, Contender]:
    load = http(connections)
    return (each(PEERS, load) | {"nginx, from wrk": loaded(PEERS["nginx"], wrk(connections))}
            | each(FLOORS | WEFT, load))


@cache
def capacity(name: str, seconds: float) -> float:
    return loaded(ON_CURVES[name], http())(seconds)["rate"]


def at_share_of_capacity(name: str, percent: int, seconds: float) -> Figures:
    rate = round(capacity(name, seconds) * percent / 100)
    return loaded(ON_CURVES[name], http(128, "--rate", rate))(seconds)


def http_benchmarks() -> dict[str, Benchmark]:
    browser = http(128, *(word for field in BROWSER_FIELDS for word in ("--header", field)))
    return {
        "rate": Benchmark([Comparison("HTTP, 128 connections, no pipelining",
                                      every_http_server(128), target="DPDK at 25x")], charts.bars),
        "pipelined": one(Comparison("HTTP, 128 connections, 16 deep",
                                    each(PEERS | FLOORS | WEFT, http(128, "--pipeline", 16)))),
        "browser": one(Comparison("HTTP, 128 connections, a browser's 700-byte request",
                                  each(PEERS | WEFT, browser))),
        "latency": one(Comparison("HTTP, 1 connection",
                                  every_http_server(1) | each(SLEEPING, http(1)),
                                  ("p50_us", "p99_us"),
                                  "DPDK's median at most 0.1x, and its p99 0.2x")),
        "close": one(Comparison(
            "HTTP, 128 connections, a new one for each request",
            each(PEERS | WEFT | {DPDK: (partial(links.memif, links.MANY_IPS), servers.httpd)},
                 http(128, "--close")), target="DPDK at 40x")),
        "busy": one(Comparison("HTTP over DPDK memif, by busy connections",
                               {f"{count:,}": loaded(WEFT[DPDK], http(count))
                                for count in (128, 10_000)}, target="0.7x")),
        "cpu": Benchmark([Comparison(
            f"CPU a request on {driver}, 128 connections, with no spinning",
            each({f"bare {driver} loop": (links.loopback, servers.bare_loop(driver, "sleep")),
                  driver: (link, servers.weft("weft-httpd", *servers.LISTEN, "--spin", "0"))},
                 http()),
            ("cpu_us_each", "rate"), "at most 1.1x the CPU")
            for driver, link in links.KERNEL_DRIVERS.items()]),
        "veth-wrk": one(Comparison("HTTP on a veth, 128 connections, from wrk",
                                   each(ON_VETH, wrk(128)))),
        "veth-xdp": one(Comparison("HTTP on a veth, 128 connections, from weft-bench on AF_XDP",
                                   each(ON_VETH, http()))),
    }


def memif_benchmark(commands: Mapping[str, str]) -> Benchmark:
    """96 connections, since some stacks queue at most 100."""
    contenders = {"weft-httpd": servers.httpd} | {name: partial(servers.outside, command)
                                                  for name, command in commands.items()}

    def on_memif(load_ip: str, load: Load) -> dict[str, Contender]:
        return {name: loaded((partial(links.memif, load_ip), server), load)
                for name, server in contenders.items()}

    return Benchmark([
        Comparison("HTTP on memif, 96 connections", on_memif(rigs.PEER_IP, http(96))),
        Comparison("HTTP on memif, 1 connection", on_memif(rigs.PEER_IP, http(1)), ("p50_us",)),
        Comparison("HTTP on memif, 96 connections, a new one for each request",
                   on_memif(links.MANY_IPS, http(96, "--close")))])


def curves() -> dict[str, Benchmark]:
    return {
        "offered": Benchmark(
            [Comparison(f"HTTP, 128 connections, open loop at {percent}% of each server's capacity",
                        {name: partial(at_share_of_capacity, name, percent) for name in ON_CURVES},
                        ("offered_rate", "p50_us", "p99_us"), has_ratios=False, seconds=1)
             for percent in (10, 30, 50, 70, 90)],
            partial(charts.lines, "HTTP latency against offered load", "offered_rate", "p99_us")),
        "connections": Benchmark(
            [Comparison(f"HTTP, busy connections: {count:,}", each(ON_CURVES, http(count)),
                        seconds=1)
             for count in (1, 10, 100, 1000, 10_000)],
            partial(charts.lines, "HTTP rate against busy connections", "connections", "rate")),
    }


def facing_linux(queues: int) -> dict[str, MakeLink]:
    return links.KERNEL_DRIVERS | {XDP: partial(links.veth, queues),
                                   "dpdk on af_packet": partial(links.af_packet, queues)}


def sharing_benchmark() -> Benchmark:
    return one(Comparison(
        "Two reactors, stepped through HTTP requests: atomics a request, and cache lines shared",
        {name: partial(sharing.measure, link) for name, link in facing_linux(2).items()},
        ("atomics_each", "shared_lines"), "none", has_ratios=False, rounds=1))


def idle_benchmarks() -> dict[str, Benchmark]:
    return {
        "million": one(Comparison("HTTP over DPDK memif, 128 connections, by idle ones beside them",
                                  {f"{count:,}": partial(idle.rate_beside, count)
                                   for count in (0, MILLION)}, target="0.9x")),
        "memory": one(Comparison("Memory for 1,000,000 idle HTTP connections, with hugepages",
                                 {DPDK: partial(idle.memory, MILLION)},
                                 ("fixed_mib", "bytes_each", "total_mib"),
                                 "at most 256 MiB, and 1,024 bytes each", rounds=1)),
        "idle": one(Comparison("A server after a load, with 100 connections open",
                               {name: partial(idle.cpu, link, 100)
                                for name, link in facing_linux(1).items()},
                               ("cpu_percent",), has_ratios=False, rounds=1)),
    }


def echo_benchmark() -> Benchmark:
    setups = on_loopback({"libuv": servers.libuv("echo")}) | on_every_driver(servers.echo)
    bulk = "the kernel drivers at 1.0x"
    return Benchmark([
        Comparison(f"Echo of {size}, {connections} connections",
                   each(setups, weft_bench("echo", "--size", size, "--connections", connections)),
                   target=target)
        for size, connections, target in (("1B", 128, ""), ("1KiB", 128, ""), ("64KiB", 16, bulk),
                                          ("4MiB", 4, bulk))])


def frame_benchmarks() -> dict[str, Benchmark]:
    def bounced(link: MakeLink, server: Server, in_flight: int) -> Contender:
        return partial(testpmd.count, link, server, SMALL_FRAME, in_flight)

    def sent(server: Server, size: int) -> Contender:
        return partial(testpmd.count, links.memif, server, size, 0)

    reflector = testpmd.server("macswap", SMALL_FRAME)
    datagrams = weft_bench("udp", "--size", SMALL_FRAME - UDP_HEADERS, "--connections", 8,
                           "--pipeline", 64)
    return {
        "bulk": one(Comparison(
            "One way over memif, MTU 1500: testpmd's frames, and the payload of one TCP stream",
            {"testpmd": sent(testpmd.server("txonly", FULL_FRAME), FULL_FRAME),
             DPDK: loaded((links.memif, servers.stream), loads.stream)}, ("mbit_s",), "0.5x")),
        "reflect": one(Comparison(
            "64-byte frames bounced over memif, 512 in flight",
            {"testpmd": bounced(links.memif, reflector, 512),
             "weft-bench packets": bounced(links.memif, servers.packets("reflect"), 512)},
            target="0.95x")),
        "send": one(Comparison(
            "64-byte frames sent over memif",
            {"testpmd": sent(testpmd.server("txonly", SMALL_FRAME), SMALL_FRAME),
             "weft-bench packets": sent(servers.packets("send"), SMALL_FRAME)},
            ("rate", "frame_bytes"), "0.95x the rate")),
        "udp": one(Comparison(
            "64-byte frames over memif, 512 in flight: bounced bare, and echoed as UDP",
            {"testpmd": bounced(links.memif, reflector, 512),
             DPDK: loaded((links.memif, servers.echo), datagrams)}, target="0.5x")),
        "xdp": one(Comparison(
            "AF_XDP at both ends of a veth, 128 in flight: bare frames, and HTTP requests",
            {"testpmd": bounced(links.veth, reflector, 128), XDP: loaded(WEFT[XDP], http())},
            target="0.8x")),
    }


def by_name(options: argparse.Namespace) -> dict[str, Benchmark]:
    return (http_benchmarks() | idle_benchmarks() | frame_benchmarks() | curves()
            | fibers.benchmarks() | pool.benchmarks() | io.benchmarks()
            | tls.benchmarks() | static.benchmarks() | broadcast.benchmarks()
            | client.benchmarks() | kv.benchmarks() | admin.benchmarks() | http2.benchmarks()
            | growth.benchmarks() | fairness.benchmarks()
            | firewall.benchmarks()
            | udp_flow.benchmarks()
            | websocket.benchmarks() | packets.benchmarks() | run.benchmarks()
            | {"echo": echo_benchmark(), "sharing": sharing_benchmark(),
               "memif": memif_benchmark(dict(options.outside)),
               "goodput": Benchmark(goodput.comparisons(options))})
