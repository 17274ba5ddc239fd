"""Runs the cmocka programs of the HTTP server."""

import pytest

from support import KERNEL_DRIVERS, NULL_DEVICE, need
from test_unit import check
from harness import rigs


@pytest.mark.parametrize("name", ["http_router", "http_selection"])
def test_part(name):
    check(name)


@pytest.mark.parametrize("name", ["http_server", "http_versions"])
@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_handlers_on_a_kernel_driver(driver, name):
    need(driver)
    check(name, "--driver", driver)


@pytest.mark.parametrize("name", ["http_server", "http_versions"])
def test_handlers_on_wefts_own_stack(name):
    need("dpdk")
    assert "frames_received=" in check(name, *NULL_DEVICE, "--host", rigs.WEFT_IP)
