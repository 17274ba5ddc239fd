"""Runs the cmocka programs for the memory budget and for cancelling."""

import pytest

from support import CPUS, KERNEL_DRIVERS, NULL_DEVICE, need
from test_unit import check
from harness import rigs


def test_the_memory_budget_in_simulation():
    check("sim_memory")


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "dpdk"])
def test_a_cancelled_fiber_stops_even_if_it_never_has_to_wait(driver):
    need(driver)
    options = [*NULL_DEVICE, "--host", rigs.WEFT_IP] if driver == "dpdk" else ["--driver", driver]
    check("cancel", *options, "--cpus", str(CPUS[0]))
