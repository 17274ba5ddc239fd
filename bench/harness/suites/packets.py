"""weft-bench packets: what flows and replay cost, and how close a sweep comes to known limits."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from harness import links, pcap, servers, testpmd
from harness.benchmark import Benchmark, one
from harness.builds import subject
from harness.links import End, Link, MakeLink
from harness.program import LOAD_CPU, SERVER_CPU, on_cpu
from harness.rounds import Comparison, Figures
from harness.servers import Server

FRAME_SIZE = 60  # without the FCS
CAPTURED_FRAMES = 10_000
MILLION_FLOWS = ("--from", "10.0.0.0/22:1024-2047")
RATE, QUEUE, DELAY_US = 100_000, 500, 2000  # the forwarder's


@contextmanager
def capture() -> Iterator[str]:
    """Its frames are for no host, so the kernel at the far end of a veth drops them at once."""
    head = bytes.fromhex("020000000001 020000000002 88b5")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pcap.classic(
            (i, head + i.to_bytes(FRAME_SIZE - len(head), "big")) for i in range(CAPTURED_FRAMES)))
        yield file.name


def run_on(end: End, cpu: int, *command: object) -> str:
    with end.host.entered():
        return subprocess.run(on_cpu(cpu, *command), check=True, capture_output=True, text=True,
                              timeout=600).stdout


def weft_bench(end: End, cpu: int, *options: object) -> Any:
    return json.loads(run_on(end, cpu, subject("weft-bench"), "packets", "--json", "--cpus", cpu,
                             *options, *end.options))


def over_memif(sender: Server, seconds: float) -> Figures:
    return testpmd.count(links.memif, sender, FRAME_SIZE, 0, seconds)


def replay_over_memif(seconds: float) -> Figures:
    with capture() as path:
        return over_memif(servers.packets("replay", "--pcap", path, "--loop", "--flat-out"),
                          seconds)


def arrivals(link: Link) -> int:
    device = json.loads(link.load.host.run("ip -json -stats link show peer0"))[0]
    return int(device["stats64"]["rx"]["packets"])


def tcpreplay(seconds: float) -> Figures:
    with capture() as path, links.veth() as link:
        output = run_on(link.server, SERVER_CPU, "tcpreplay", "--intf1=weft0", "--topspeed",
                        "--preload-pcap", "--no-flow-stats", "--loop=0",
                        f"--duration={max(round(seconds), 1)}", path)
        return {"rate": arrivals(link) / float(re.findall(r"sent in ([\d.]+) seconds", output)[0])}


def replay_on_veth(make_link: MakeLink, seconds: float) -> Figures:
    with capture() as path, make_link() as link:
        result = weft_bench(link.server, SERVER_CPU, "--mode", "replay", "--pcap", path, "--loop",
                            "--flat-out", "--duration", f"{seconds}s")
        return {"rate": arrivals(link) / result["seconds"]}


def sweep(make_link: MakeLink, seconds: float) -> Figures:
    forwarder = servers.weft("forwarder", "--rate", str(RATE), "--queue", str(QUEUE), "--delay",
                             f"{DELAY_US}us", "--spin", "forever")
    with make_link() as link, forwarder(link):
        row = weft_bench(link.load, LOAD_CPU, "--mode", "send", "--rfc2544", "--size", 64,
                         "--claim",
                         "udp:9", "--rate", 4 * RATE, "--duration", f"{seconds}s", "--timeout",
                         "50ms")["sweep"][0]
    shares = {"rate_percent": row["throughput_pps"] / RATE,
              "queue_percent": row["queue_frames"] / QUEUE,
              "delay_percent": row["unloaded_latency_us"] / DELAY_US}
    wrong = any(abs(share - 1) > 0.02 for share in shares.values())
    if wrong and not row["noisy"]:
        raise RuntimeError(f"a sweep was over 2% off, and did not say so: {row}")
    return {name: 100 * share for name, share in shares.items()} | {"noisy": row["noisy"]}


def benchmarks() -> dict[str, Benchmark]:
    send = partial(over_memif, servers.packets("send"))
    return {
        "flows": one(Comparison(
            "64-byte frames sent over memif, by flows",
            {"1": send, "1,048,576": partial(over_memif, servers.packets("send", *MILLION_FLOWS))},
            target="0.9x")),
        "replay": Benchmark([
            Comparison("10,000 frames of 64 bytes replayed in a loop on a veth, flat out",
                       {"tcpreplay": tcpreplay,
                        "weft-bench on xdp": partial(replay_on_veth, links.veth),
                        "weft-bench on af_packet": partial(replay_on_veth, links.af_packet)},
                       target="2x"),
            Comparison("64-byte frames over memif: made up, and replayed flat out",
                       {"send": send, "replay": replay_over_memif}, target="0.8x")]),
        "rfc2544": one(Comparison(
            f"What a sweep finds of {RATE:,} frames a second, a queue of {QUEUE} and {DELAY_US} us",
            {"xdp on a veth": partial(sweep, links.veth),
             "dpdk on memif": partial(sweep, links.memif)},
            ("rate_percent", "queue_percent", "delay_percent", "noisy"),
            "each from 98 to 102, unless noisy", has_ratios=False, rounds=3, seconds=1)),
    }
