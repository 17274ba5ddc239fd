"""The default pool's options, and the programs that measure pools."""

import json

import pytest

from support import BUILD, need, run
from harness import cost_split, links, loads
from harness.suites import pool as pool_suite

COSTS = BUILD / "bench/pool-costs"


def test_the_default_pool_keeps_to_its_options():
    done = run(COSTS, "block", 1, 6, "--pool-threads", 1, "--pool-max-threads", 3,
               "--pool-queue", 2)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert figures["threads"] <= 3 and figures["total_ms"] >= 200


@pytest.mark.parametrize("options, cause", [
    (["--pool-threads", 0], "from 1 to 4096"),
    (["--pool-max-threads", "5k"], "from 1 to 4096"),
    (["--pool-threads", 3, "--pool-max-threads", 2], "less than --pool-threads")])
def test_a_wrong_option_is_named(options, cause):
    done = run(COSTS, "block", 1, 1, *options)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("way", pool_suite.WAYS.values())
def test_each_way_to_dispatch_answers_correctly(way):
    need("root")
    figures = loads.measure(
        links.loopback, lambda link: pool_suite.dispatch_server(way, 8, ["--blocks", "50us"], link),
        pool_suite.echo_load(8), 0.3)
    assert figures["requests"] > 0 and figures["errors"] == 0


def test_a_sample_belongs_to_the_first_kind_that_a_frame_has():
    stacks = [["finish_task_switch.isra.0", "__schedule", "futex_wait"],
              ["futex_wake", "sem_post"], ["_copy_to_iter", "__sys_recvfrom"], ["queue_move"],
              ["scheduler_run"]]
    script = "\n\n".join("".join(f"\tffff81 {frame}\n" for frame in stack) for stack in stacks)
    assert cost_split.count_kinds(script) == {"switches": 1, "synchronise": 1, "transfer": 1,
                                              "dispatch": 2}
