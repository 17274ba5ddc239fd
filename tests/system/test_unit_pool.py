"""Runs the cmocka programs in tests/unit/pool."""

import pytest

from support import CPUS, need
from test_unit import check


def on_reactors(count):
    need(*(["two CPUs"] if count == 2 else []))
    return "--cpus", ",".join(map(str, CPUS[:count]))


@pytest.mark.parametrize("reactors", [1, 2])
@pytest.mark.parametrize("name", ["offload", "stealing", "leader", "stress"])
def test_threads_of_pools(name, reactors):
    check(name, *on_reactors(reactors))


def test_threads_with_affinity():
    check("affinity", *on_reactors(2))


def test_threads_at_shutdown():
    check("shutdown")


def test_a_simulation_offloads_in_place():
    check("pool_sim")
