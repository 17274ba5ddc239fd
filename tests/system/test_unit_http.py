"""Runs the cmocka programs of the HTTP server."""

import pytest

from support import KERNEL_DRIVERS, NULL_DEVICE, need
from test_unit import check
from harness import rigs


@pytest.mark.parametrize("name", ["http_router", "http_selection"])
def test_part(name):
    check(name)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_handlers_on_a_kernel_driver(driver):
    need(driver)
    check("http_server", "--driver", driver)


def test_handlers_on_wefts_own_stack():
    need("dpdk")
    assert "frames_received=" in check("http_server", *NULL_DEVICE, "--host", rigs.WEFT_IP)
