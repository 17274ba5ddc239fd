"""Each allocation and system call of start-up fails in turn."""

import itertools
import random

import pytest

from support import STRESS, PROGRAMS, rig_for, run
from harness.program import parse_log

# Without `./dev stress`, a seeded sample of those after the first refusal.
SHARE = 1 if STRESS else 0.1
CAUSES = ["memory", "Resource temporarily unavailable"]  # pthread_create says EAGAIN for ENOMEM
# On some of their own failures, libbpf and libxdp lose the errno, a block or a mapping.
IN_LIBRARIES = ("cannot load the XDP program", "cannot open an AF_XDP socket")


def attempt(rig, kind, nth):
    with rig.on_weft():
        done = run(PROGRAMS / "failing_start", kind, nth, *rig.options, seconds=20)
    assert done.returncode == 0, f"{kind} {nth}: exit {done.returncode}\n{done.stderr}"
    facts = dict(field.split("=") for field in done.stdout.split())
    return facts.pop("failed"), facts.pop("first"), facts, done.stderr


@pytest.mark.parametrize("kind", ["allocation", "call"])
@pytest.mark.parametrize("driver", ["io_uring", "epoll", "xdp-1q-2r"])
def test_it_serves_or_says_why_not_and_leaks_nothing(driver, kind):
    chance, refusals = random.Random(driver + kind), 0
    with rig_for(driver) as rig:
        _, status, held, log = attempt(rig, kind, 0)
        assert status == held["second"] == "0", log
        for nth in itertools.count(1):
            if refusals and chance.random() >= SHARE:
                continue
            failed, status, now_held, log = attempt(rig, kind, nth)
            if failed == "nothing":
                break
            story = f"{failed}, {kind} {nth}:\n{log}"
            errors = [line for line in parse_log(log) if line["level"] == "error"]
            assert status == "0" or (status == "1" and errors), story
            if status == "1" and not errors[0]["msg"].startswith(IN_LIBRARIES):
                assert any(cause in errors[0]["msg"] for cause in CAUSES), story
            if status == "0" or not errors[0]["msg"].startswith(IN_LIBRARIES):
                assert now_held == held, story
            refusals += status == "1"
    assert refusals > 0
