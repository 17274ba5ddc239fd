"""The loads to apply to a server, from the other core. Any wrong reply ends the benchmark."""

from __future__ import annotations

import json
import math
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness.links import Link, MakeLink
from harness.program import BUILD, LOAD_CPU, on_cpu, parse_log
from harness.rounds import Figures
from harness.servers import BODY, PORT, Server

PLAINTEXT = "/plaintext"

Load = Callable[[Link, float], Figures]  # for so many seconds


def url(link: Link, path: str = PLAINTEXT, scheme: str = "http") -> str:
    return f"{scheme}://{link.ip}:{PORT}{path}"


def finish(link: Link, seconds: float, command: list[str],
           may_fail: bool = False) -> subprocess.CompletedProcess[str]:
    with link.load.host.entered():
        done = subprocess.run(command, text=True, capture_output=True, timeout=seconds + 60)
    if done.returncode != 0 and not (may_fail and done.stdout):
        raise RuntimeError(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    return done


def weft_command(link: Link, program: str | Path, *arguments: object) -> list[str]:
    return [*map(str, (BUILD / program, *arguments, "--cpus", LOAD_CPU)), *link.load.options]


def weft_bench(mode: str, *options: object, expected: str = "", path: str = PLAINTEXT,
               body: str | None = BODY, scheme: str = "http") -> Load:
    """`expected` names the one kind of error that does not end the benchmark."""
    def load(link: Link, seconds: float) -> Figures:
        target = ([url(link, path, scheme), *(["--expect", body] if body else [])] if mode == "http"
                  else [url(link, path, "ws")] if mode == "ws" else [f"{link.ip}:{PORT}"])
        # A long wait is a figure to report, as with thousands of connections to a slow server.
        command = weft_command(link, "weft-bench", mode, *target, *options, "--json",
                               "--duration", seconds, "--timeout", "10s")
        report = json.loads(finish(link, seconds, command, bool(expected)).stdout)
        if report["errors"] != report.get(expected, 0):
            raise RuntimeError(f"errors other than {expected}: {report}")
        return {name: float(value) for name, value in report.items() if not isinstance(value, str)}

    return load


def wrk(connections: int, *options: object, scheme: str = "http") -> Load:
    """A second opinion, on kernel sockets. It checks only the status, and runs whole seconds."""
    def load(link: Link, seconds: float) -> Figures:
        command = on_cpu(LOAD_CPU, "wrk", "-t1", f"-c{connections}", f"-d{math.ceil(seconds)}",
                         "--latency", *options, url(link, scheme=scheme))
        output = finish(link, seconds, command).stdout
        totals = re.search(r"(\d+) requests in.*Requests/sec: +([\d.]+)", output, re.DOTALL)
        if not totals or "Socket errors" in output or "Non-2xx" in output:
            raise RuntimeError(output)
        return {"requests": float(totals[1]), "rate": float(totals[2])} | {
            f"p{percent}_us": float(value) * {"us": 1, "ms": 1e3, "s": 1e6}[unit]
            for percent, value, unit in re.findall(r" (\d+)% +([\d.]+)(us|ms|s)", output)}

    return load


def stream(link: Link, seconds: float) -> Figures:
    """Receives one stream from stream-weft."""
    command = weft_command(link, "bench/stream-weft", f"{link.ip}:{PORT}", "--receive", seconds)
    return {"mbit_s": float(line["mbit_s"])
            for line in parse_log(finish(link, seconds, command).stderr) if "mbit_s" in line}


def measure(make_link: MakeLink, server: Server, load: Load, seconds: float) -> Figures:
    with make_link() as link, server(link) as program:
        before = program.cpu_seconds()
        figures = load(link, seconds)
        if program.process.poll() is not None:
            raise RuntimeError(f"the server ended:\n{program.log()}")
        if "requests" in figures:
            figures["cpu_us_each"] = (program.cpu_seconds() - before) * 1e6 / figures["requests"]
        return figures
