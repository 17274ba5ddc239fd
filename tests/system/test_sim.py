"""That a seed decides a simulation, what one says when it dies, and its page."""

import re
import signal

import pytest

from support import BUILD, ROOT, PROGRAMS, check_one_message, errors_in, run

SEEDS = PROGRAMS / "sim_seeds"
PAGE = ROOT / "docs/guide/sim.md"


def digests(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stderr
    return [line.split()[1] for line in done.stdout.splitlines()[:-1]]


def test_a_seed_decides_the_trace():
    first = digests(SEEDS, 1, 40)
    assert len(set(first)) == 40
    # In another process, after other seeds, with other addresses and other bytes in new memory.
    assert digests(SEEDS, 21, 20, env={"MALLOC_PERTURB_": "85"}) == first[20:]
    assert digests(SEEDS, 1, 2, env={"WEFT_SIM_SEED": " 0x11 "}) == [first[16]] * 2


@pytest.mark.parametrize("text", ["seven", "-1", "1 2", "18446744073709551616"])
def test_a_bad_seed_is_refused(text):
    check_one_message(run(SEEDS, 1, env={"WEFT_SIM_SEED": text}), 1, "WEFT_SIM_SEED")


@pytest.mark.parametrize("how, status, cause", [
    ("assert", -signal.SIGABRT, "Assertion"),
    ("fault", None, "ended in a simulation"),
    ("overflow", -signal.SIGSEGV, "stack overflow"),
    ("exit", 3, "ended in a simulation"),
    ("misuse", -signal.SIGABRT, "weft_detach"),
    ("stubborn", -signal.SIGABRT, "ignores -ECANCELED"),
    ("busy", 1, "could not shut down"),
    ("deadlock", 1, "deadlock"),
    ("error", 1, "Input/output error")])
def test_a_failure_prints_the_seed(how, status, cause):
    done = run(PROGRAMS / "sim_death", how)
    assert done.returncode == status if status else done.returncode != 0
    assert cause in done.stderr and "WEFT_SIM_SEED=42" in done.stderr


def test_a_deadlock_names_the_host_and_its_fibers():
    [error] = errors_in(run(PROGRAMS / "sim_death", "deadlock", env={"WEFT_SIM_SEED": "7"}))
    assert (error["host"], error["fibers"], error["seed"]) == ("10.0.0.1", "start", "7")


def test_a_good_run_says_nothing():
    done = run(PROGRAMS / "sim_death", "none")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_example_on_the_page_is_the_one_that_runs():
    code = re.search(r"```c\n(.*?)```", PAGE.read_text(), re.S)[1]
    assert code == (ROOT / "examples/sim.c").read_text().split("\n", 1)[1]
    done = run(BUILD / "examples/sim-example")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_page_has_every_counter_of_the_links():
    names = re.findall(r"X\((\w+_\w+)\)", (ROOT / "drivers/simulated/network.h").read_text())
    pages = PAGE.read_text() + (ROOT / "docs/reference/limits.md").read_text()
    assert names and [name for name in names if f"`{name}`" not in pages] == []
