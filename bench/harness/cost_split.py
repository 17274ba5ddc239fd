"""Where a server's CPU time goes, from the stacks that perf samples."""

from __future__ import annotations

import re
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable

from harness.program import PATIENCE_SECONDS, Program
from harness.rounds import Figures

# A sample belongs to the first kind that any of its frames has. What is left is dispatch: waiting
# for events, the reactor, fibers, queues, and entering and leaving the kernel.
KINDS = {
    "switches": re.compile(r"^(__)?schedule$"),
    "transfer": re.compile(r"^(__sys_(sendto|recvfrom)|io_(send|recv)\w*|net_rx_action)$"
                           r"|^(weft_(read|write)|__mem(move|cpy)\w*|(__libc_)?(send|recv))$"),
    "synchronise": re.compile(r"futex|eventfd|pthread_mutex|lll_lock|(^|_)sem_(post|\w*wait)"
                              r"|^mailbox_(post|alert)$"),
}
FIGURES = ("dispatch", "synchronise", "transfer", "switches", "cpu_us_each")


def kind_of(frames: list[str]) -> str:
    return next((kind for kind, pattern in KINDS.items() if any(map(pattern.search, frames))),
                "dispatch")


def count_kinds(script: str) -> Counter[str]:
    """`script` has a paragraph for each sample, and in it a line for each frame."""
    return Counter(kind_of(re.findall(r"^\s*[0-9a-f]+ (\w+)", sample, re.MULTILINE))
                   for sample in script.split("\n\n") if sample.strip())


def measure(server: Program, load: Callable[[], Figures]) -> Figures:
    """Microseconds a request. The kernel's own account gives the total, and perf the shares."""
    with tempfile.TemporaryDirectory() as scratch:
        data = f"{scratch}/data"
        record = ["perf", "record", "-q", "-N", "-B", "-g", "-e", "cpu-clock", "-F", "3000",
                  "-o", data, "-p", str(server.process.pid)]
        # perf runs its command once it has attached.
        with Program([*record, "--", "sh", "-c", "echo level=info msg=attached; exec cat"],
                     interactive=True) as perf:
            perf.line(msg="attached")
            before = server.cpu_seconds()
            requests = load()["requests"]
            each = (server.cpu_seconds() - before) * 1e6 / requests
            perf.process.send_signal(signal.SIGINT)
            perf.process.wait(PATIENCE_SECONDS)
        kinds = count_kinds(subprocess.check_output(["perf", "script", "-i", data, "-F", "ip,sym"],
                                                    text=True))
    return ({kind: each * kinds[kind] / kinds.total() for kind in FIGURES[:-1]}
            | {"cpu_us_each": each})
