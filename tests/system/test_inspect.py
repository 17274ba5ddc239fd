"""Stall reports, dumps of fibers, and the messages for misuse."""

import re
import signal

import pytest

from support import BUILD, CPUS, PROGRAMS, ROOT, errors_in, need, run
from harness.program import parse_log

INSPECTED = PROGRAMS / "inspected"
# It hands a signal on late, with registers that no longer fit the stack.
UNDER_TSAN = "tsan" in BUILD.name
IN_CALLBACK = "outside a fiber, in a continuation"
MISUSES = {
    "sleep-in-continuation": f"weft_sleep was called {IN_CALLBACK}",
    "yield-in-continuation": f"weft_yield was called {IN_CALLBACK}",
    "await-in-continuation": f"weft_await was called {IN_CALLBACK}",
    "receive-in-continuation": f"a wait for a channel was begun {IN_CALLBACK}",
    "wait-in-nested": f"a wait for a channel was begun {IN_CALLBACK}",
    "wait-in-await": f"a wait for a channel was begun {IN_CALLBACK}",
    "continue-twice": "continued or discarded already",
    "join-twice": "weft_join was given a fiber that is gone: it was joined",
    "join-after-reuse": "weft_join was given a fiber that is gone: it was joined",
    "join-under-joiner": "weft_join was given a fiber that another has joined or detached",
    "detach-under-joiner": "weft_join was given a fiber that another has joined or detached",
    "drop-twice": "weft_pin_drop was given a pin that has been released",
    "unlock-twice": "does not hold the mutex",
    "free-in-use": "a channel that a fiber waits on",
    "fiber-from-afar": "weft_yield_to was given a fiber of another reactor",
    "mutex-from-afar": "weft_mutex_lock was given an object that belongs to another reactor",
    "pin-from-afar": "weft_pin_drop was given a pin of another reactor",
    "ticket-from-afar": "weft_unschedule was given a ticket of another reactor",
    "continuation-from-afar": "weft_continue was given a continuation of another reactor",
}


@pytest.mark.parametrize("mistake", MISUSES)
def test_misuse_aborts_and_says_what_was_done(mistake):
    need("two CPUs")
    done = run(PROGRAMS / "misuse", mistake)
    assert done.returncode == -signal.SIGABRT
    assert MISUSES[mistake] in errors_in(done)[0]["msg"]


def stalls_in(done):
    assert done.returncode == 0, done.stderr
    return [line for line in parse_log(done.stderr) if line["msg"] == "a reactor has stalled"]


@pytest.mark.alone
@pytest.mark.parametrize("how, state", [("compute", "computing"), ("block", "blocked")])
def test_a_stall_is_reported_once_across_threads_and_left_undisturbed(how, state):
    (stall,) = stalls_in(run(INSPECTED, how, "--stall", "50ms"))
    assert (stall["reactor"], stall["state"], stall["fiber"]) == ("0", state, "the ?culprit?")
    assert int(stall["ms"]) >= 50
    if not UNDER_TSAN:
        assert re.search(rf"{how}_for \(inspected.c:\d+\) < stall_twice \(", stall["backtrace"])


def test_stall_reports_can_be_turned_off():
    assert stalls_in(run(INSPECTED, "block", "--stall", "0")) == []


def test_the_monitor_ends_the_slice_of_a_fiber_that_slows_down():
    assert int(run(INSPECTED, "slow-down", "--slice", "50ms").stdout) < 10


def fibers_in(dump):
    return {int(number): text
            for number, text in re.findall(r"^fiber (\d+) (.*\n(?:  .*\n)*)", dump, re.MULTILINE)}


def check_dump(dump):
    mine, other = dump[dump.index("reactor 0:"):].split("reactor 1: ")
    assert mine.startswith("reactor 0: 6 fibers\n  run queue default: 5 6\n  run queue batch: 4\n"
                           "  yet to start: 0 handlers and calls, 1 continuations\n")
    fibers = fibers_in(mine)
    assert re.match(r'"start": running\n(?s:.*)    show_fibers \(inspected.c:', fibers[1])
    waited, left, peak = re.match(
        r'"receiver": waits for a channel, since (\S+) s ago, deadline in (\S+) s\n'
        r"  group default, stack peak (\d+) of 64 KiB, spawned at show_fibers \(inspected.c:\d+\)\n"
        r"(?s:.*)    weft_chan_recv .*\n    receive_deep_down \(inspected.c:\d+\)\n    receive ",
        fibers[2]).groups()
    assert float(waited) > 0 and abs(float(waited) + float(left) - 100) < 0.01
    assert 20 < int(peak) <= 32
    assert re.fullmatch(r'"two\?lines": ended, and not yet joined\n.*\n', fibers[3])
    assert re.match(r'"yielder": runnable, .*\n  group batch, (?s:.*)    keep_yielding ', fibers[4])
    assert fibers[5].startswith('"unnamed": runnable')
    return other


def test_a_dump_across_threads_has_every_fiber_and_none_of_its_own():
    need("two CPUs")
    done = run(INSPECTED, "dump")
    assert done.returncode == 0, done.stderr
    assert check_dump(done.stdout).startswith("0 fibers\n")


@pytest.mark.alone
def test_a_dump_across_threads_shows_what_holds_a_stalled_reactor():
    need("two CPUs")
    done = run(INSPECTED, "dump-stalled", "--stall", "20ms")
    assert done.returncode == 0, done.stderr
    stalled = check_dump(done.stdout)
    assert stalled.startswith('did not answer\nfiber 1 "call": computing, since ')
    assert UNDER_TSAN or "    hog_reactor " in stalled


def test_a_dump_to_a_full_disk_fails():
    done = run("sh", "-c", '"$0" dump --cpus "$1" >/dev/full', INSPECTED, CPUS[0])
    assert done.returncode == 1 and "No space left" in done.stderr


def test_gdb_gives_the_same_dump_from_a_core_file(tmp_path):
    """gdb writes the core, since where the kernel would put one is the machine's affair."""
    need("two CPUs")
    gdb = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
    run(*gdb, "-ex", "run", "-ex", f"gcore {tmp_path}/core", "--args", PROGRAMS / "deny",
        "guard_regions", "22", INSPECTED, "crash", "--driver", "epoll")
    done = run(*gdb, "-x", ROOT / "tools/weft_gdb.py", "-ex", "weft-fibers", INSPECTED,
               tmp_path / "core")
    assert "reactor 1" in done.stdout, done.stdout + done.stderr
    assert check_dump(done.stdout).startswith("0 fibers\n")
