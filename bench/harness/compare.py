"""Measures Weft beside its peers, by the method in docs/reference/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

from harness import benchmarks, builds, goodput, rigs, rounds
from harness.program import BUILD, CPUS, raise_file_limit

HUGEPAGES = 128
PEER_PACKAGES = ["nginx", "h2o", "libuv1", "dpdk-dev", "wrk"]


def named_command(text: str) -> tuple[str, str]:
    name, _, command = (part.strip() for part in text.partition("="))
    if not name or not command:
        raise argparse.ArgumentTypeError("expected NAME=COMMAND")
    return name, command


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    goodput.add_options(parser)
    parser.add_argument("--outside", type=named_command, action="append", default=[],
                        metavar="NAME=COMMAND",
                        help="another server for the benchmark memif, as a shell command that may "
                             "use $DEVICE, $SOCKET, $IP, $PORT and $CPU. May be repeated")
    names = list(benchmarks.by_name(parser.parse_args([])))
    parser.add_argument("names", nargs="*", type=str.lower, metavar="NAME",
                        help=f"by default all of: {', '.join(names)}")
    parser.add_argument("--rounds", type=rounds.within(1, 100), help="5 for most")
    parser.add_argument("--seconds", type=rounds.within(0.1, 300.0, "s"),
                        help="of one round; 3 for most")
    parser.add_argument("--only", nargs="+", metavar="WORD",
                        help="the first contender, and those whose names have one of these in them")
    parser.add_argument("--against", type=str.strip, metavar="COMMIT",
                        help="run Weft's contenders from that commit's build too")
    parser.add_argument("--output", type=Path, default=BUILD / "bench", metavar="DIRECTORY",
                        help="for NAME.json and NAME.svg; by default build/bench")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no benchmark is named {', '.join(unknown)}; choose from {', '.join(names)}")
    contenders = [name.lower() for benchmark in benchmarks.by_name(options).values()
                  for comparison in benchmark.comparisons for name in comparison.contenders]
    for word in options.only or []:
        if not any(word.lower() in name for name in contenders):
            parser.error(f"no contender has '{word}' in its name; put benchmarks before --only")
    if os.geteuid() != 0:
        parser.error("it needs root, to make its networks and reserve hugepages")
    if len(CPUS) < 2:
        parser.error("it needs two CPUs, one for the server and one for the load")
    options.names = options.names or names
    try:
        options.earlier = builds.build_of(options.against) if options.against else None
    except ValueError as error:
        parser.error(str(error))
    return options


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = {"cpu": model[1] if model else platform.machine(), "linux": platform.release()}
    if shutil.which("dpkg-query"):
        listed = subprocess.run(["dpkg-query", "-W", *PEER_PACKAGES], capture_output=True,
                                text=True)
        facts |= dict(re.findall(r"(.+)\t(.+)", listed.stdout))
    go = BUILD / "go-httpd"
    if go.exists() and (version := re.search(rb"go(1\.\d+\.\d+)", go.read_bytes())):
        facts["go"] = version[1].decode()
    return facts


def as_asked(comparison: rounds.Comparison, options: argparse.Namespace) -> rounds.Comparison:
    words = options.only or [""]
    contenders = {name: contender
                  for place, (name, contender) in enumerate(comparison.contenders.items())
                  if place == 0 or any(word.lower() in name.lower() for word in words)}
    return replace(comparison, contenders=contenders, rounds=options.rounds or comparison.rounds,
                   seconds=options.seconds or comparison.seconds)


def run(name: str, options: argparse.Namespace) -> None:
    benchmark = benchmarks.by_name(options)[name]
    outcomes = []
    for comparison in benchmark.comparisons:
        outcomes.append(rounds.compare(as_asked(comparison, options), options.earlier))
        print(rounds.table(outcomes[-1]), flush=True)
        record = {"machine": describe_machine(), "outcomes": [asdict(each) for each in outcomes]}
        (options.output / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
    if benchmark.chart and not options.earlier:
        benchmark.chart(outcomes, options.output / f"{name}.svg")


def main() -> None:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    raise_file_limit()
    failed = []
    with rigs.free_hugepages(HUGEPAGES):
        for name in options.names:
            try:
                run(name, options)
            except (RuntimeError, OSError, subprocess.SubprocessError) as error:
                print(f"\n{name} failed: {error}", file=sys.stderr, flush=True)
                failed.append(name)
    print(f"\nThe figures and charts are in {options.output}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
