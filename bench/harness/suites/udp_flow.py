"""A one-way flow of 1,200-byte datagrams between two Weft processes, on kernel sockets."""

from __future__ import annotations

import json
import subprocess
from functools import cache, partial
from pathlib import Path

from harness import rigs
from harness.benchmark import Benchmark, one
from harness.builds import ROOT, subject
from harness.program import BUILD, LOAD_CPU, SERVER_CPU, Program, on_cpu
from harness.rounds import Comparison, Figures

ADDRESS = "127.0.0.1:5000"


@cache
def program_for(build: Path) -> Path:
    """An earlier commit has no such program, so this checkout's is built with its library."""
    if build == BUILD:
        return subject("udp-flow")
    info = json.loads((build / "meson-info/meson-info.json").read_text())
    subprocess.run(["cc", "-O2", "-I", f"{info['directories']['source']}/include",
                    ROOT / "bench/micro/udp/flow.c", "-L", build, "-lweft", f"-Wl,-rpath,{build}",
                    "-o", build / "udp-flow"], check=True)
    return build / "udp-flow"


def flow(driver: str, environment: dict[str, str], seconds: float) -> Figures:
    """Both ends are the subject. The rate is of the datagrams that arrive."""
    build = next(path for path in subject("weft-echo").parents if (path / "meson-info").exists())
    command = [program_for(build), "--driver", driver]
    with rigs.Namespace() as host, host.entered():
        with Program(on_cpu(SERVER_CPU, *command, "--cpus", SERVER_CPU, "--listen", ADDRESS),
                     environment) as receiver:
            receiver.line(msg="receiving")
            subprocess.run(on_cpu(LOAD_CPU, *command, "--cpus", LOAD_CPU, "--to", ADDRESS,
                                  "--duration", f"{seconds}s"),
                           check=True, capture_output=True, timeout=seconds + 20)
            totals = receiver.line(msg="received")
    count = int(totals["count"])
    return {"rate": count * 1e9 / int(totals["nanoseconds"]),
            "lost_percent": 100 * (1 - count / int(totals["sent"]))}


def benchmarks() -> dict[str, Benchmark]:
    # As a variable, since a build that lacks the option ignores that.
    settings = {"": {}, " with --udp-gro": {"WEFT_UDP_GRO": "1"}}
    return {"udp-flow": one(Comparison(
        "A one-way flow of 1,200-byte datagrams over loopback",
        {driver + label: partial(flow, driver, environment)
         for driver in ("io_uring", "epoll") for label, environment in settings.items()},
        figures=("rate", "lost_percent"), target="2x release 0.1.0, with --against", seconds=1))}
