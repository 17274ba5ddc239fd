"""Running a Weft program, and reading its log."""

from __future__ import annotations

import ctypes
import os
import re
import resource
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

PATIENCE_SECONDS = 20.0
BUILD = Path(__file__).parents[2] / os.environ.get("WEFT_TEST_BUILD", "build")
CPUS = sorted(os.sched_getaffinity(0))[:2]
SERVER_CPU, LOAD_CPU = CPUS[0], CPUS[-1]

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = PATIENCE_SECONDS) -> T:
    """Returns the condition's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.005)
    return result


def raise_file_limit() -> None:
    """A login shell allows 1,024. Child processes inherit this."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def on_cpu(cpu: int, *command: object) -> list[str]:
    return ["taskset", "-c", *map(str, (cpu, *command))]


def parse_log(text: str) -> list[dict[str, str]]:
    """The fields of each whole line that Weft logged."""
    return [dict(field.split("=", 1) for field in shlex.split(line))
            for line in text.split("\n")[:-1] if line.startswith("level=")]


class Program:
    """A child process, which is killed on leaving `with` if it still runs."""

    def __init__(self, command: Sequence[str | Path], env: dict[str, str] | None = None,
                 interactive: bool = False, inherit: Sequence[int] = ()) -> None:
        """If `interactive`, its input is a pipe, and its output goes to the log too."""
        self._log = tempfile.TemporaryFile("a+")
        self.process = subprocess.Popen(command, stderr=self._log, env=os.environ | (env or {}),
                                        stdin=subprocess.PIPE if interactive else None,
                                        stdout=self._log if interactive else None, pass_fds=inherit)

    def __enter__(self) -> Program:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.communicate()
        self._log.close()

    def log(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def line(self, **fields: str) -> dict[str, str]:
        """Waits for a log line with these fields."""
        def find() -> dict[str, str] | None:
            ended = self.process.poll() is not None
            for line in parse_log(self.log()):
                if fields.items() <= line.items():
                    return line
            if ended:
                raise RuntimeError(f"exit {self.process.returncode} before {fields}:\n{self.log()}")
            return None

        return wait_for(find, f"a line with {fields}")

    def stop(self, number: int = signal.SIGTERM) -> dict[str, int]:
        """Stops it cleanly, and returns its counters."""
        self.process.send_signal(number)
        if self.process.wait(PATIENCE_SECONDS) != 0:
            raise RuntimeError(f"exit {self.process.returncode}:\n{self.log()}")
        return self.counters()

    def counters(self) -> dict[str, int]:
        """Those that it logged as it stopped."""
        return {name: int(value) for name, value in self.line(msg="stopped").items()
                if value.isdigit()}

    def memory_bytes(self) -> int:
        """What is resident, with hugepages and page tables."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        sizes = re.findall(r"^(?:VmRSS|VmPTE|HugetlbPages):\s+(\d+) kB", status, re.MULTILINE)
        return sum(map(int, sizes)) * 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_seconds(self) -> float:
        """With that of threads that have ended."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error))
        return time.clock_gettime(clock.value)
