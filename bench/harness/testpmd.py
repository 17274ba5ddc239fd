"""dpdk-testpmd, as the measure of what a link can carry and as the counter of bare frames."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.links import End, Link, MakeLink
from harness.program import LOAD_CPU, SERVER_CPU, Program, wait_for
from harness.rounds import Figures
from harness.servers import Server

PROMPT = "testpmd> "
BURST = 32
WARM_UP_SECONDS = 0.2


def ask(testpmd: Program, command: str) -> str:
    """Returns the command's output."""
    def answer() -> str | None:
        if testpmd.process.poll() is not None:
            raise RuntimeError(testpmd.log())
        output = testpmd.log()[start:].partition(command)[2]
        return output if PROMPT in output else None

    assert testpmd.process.stdin
    start = len(testpmd.log())
    testpmd.process.stdin.write(f"{command}\n".encode())
    testpmd.process.stdin.flush()
    return wait_for(answer, f"testpmd to answer '{command}'")


@contextmanager
def running(end: End, cpu: int, mode: str, frame_size: int) -> Iterator[Program]:
    """Its prompt's thread sleeps, so it can share the forwarding thread's core."""
    with end.host.entered():
        testpmd = Program(
            ["stdbuf", "-oL", "dpdk-testpmd", "--lcores", f"(0,1)@{cpu}", "--no-pci", "--in-memory",
             "--single-file-segments", "--no-telemetry", "--vdev", end.device, "--",
             "--interactive", f"--forward-mode={mode}", f"--txpkts={frame_size}",
             f"--burst={BURST}", "--total-num-mbufs=16384", "--no-mlockall",
             "--disable-link-check", "--no-flush-rx"],
            interactive=True)
    with testpmd:
        ask(testpmd, "show config fwd")
        yield testpmd


def server(mode: str, frame_size: int) -> Server:
    @contextmanager
    def forwarding(link: Link) -> Iterator[Program]:
        with running(link.server, SERVER_CPU, mode, frame_size) as testpmd:
            ask(testpmd, "start")
            yield testpmd

    return forwarding


def count(make_link: MakeLink, sender: Server, frame_size: int, bouncing: int,
          seconds: float) -> Figures:
    """Counts what the server sends. It keeps `bouncing` frames going round, if that is not 0."""
    with (make_link() as link, sender(link),
          running(link.load, LOAD_CPU, "macswap" if bouncing else "rxonly", frame_size) as testpmd):
        wait_for(lambda: "Link status: up" in ask(testpmd, "show port info 0"), "the link")
        ask(testpmd, "start")
        time.sleep(WARM_UP_SECONDS)
        # Not at first: until this end has polled, memif has no room for the frames that come back.
        if bouncing:
            ask(testpmd, "stop")
            ask(testpmd, f"start tx_first {bouncing // BURST}")
        ask(testpmd, "show port stats 0")
        time.sleep(seconds)
        output = ask(testpmd, "show port stats 0")
    rates = re.search(r"Rx-pps: +([1-9]\d*) +Rx-bps: +(\d+)", output)
    if not rates:
        raise RuntimeError(f"testpmd received nothing:\n{output}")
    return {"rate": float(rates[1]), "mbit_s": float(rates[2]) / 1e6,
            "frame_bytes": float(rates[2]) / 8 / float(rates[1])}
