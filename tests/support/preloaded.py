"""Starting an unmodified program under `weft run`."""

import sys

from support import BUILD, ROOT
from harness.program import Program, parse_log, wait_for

WEFT = BUILD / "weft"
PORT = 7000


def weft_run(rig, *command, options=()):
    return [str(word) for word in (WEFT, "run", *rig.options, *options, "--", *command)]


def script(name, *arguments):
    return [sys.executable, "-B", ROOT / "tests/support" / name, *arguments]


def start(rig, *command, options=(), ready=True, **more):
    with rig.on_weft():
        program = rig.programs.enter_context(
            Program(weft_run(rig, *command, options=options), **more))
    if ready:
        program.line(msg="ready")
    return program


def totals(log):
    """The counters of every process that has stopped, added up."""
    sums = {}
    for line in parse_log(log):
        for name, value in line.items():
            if line["msg"] == "stopped" and value.isdigit():
                sums[name] = sums.get(name, 0) + int(value)
    return sums


def finish(program, status=0):
    """Waits for its own end, and returns its counters."""
    wait_for(lambda: program.process.poll() is not None, "the program to end", 60)
    assert program.process.returncode == status, program.log()
    return totals(program.log())
