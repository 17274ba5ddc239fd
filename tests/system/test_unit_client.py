"""Runs the cmocka programs in tests/unit/client."""

import pytest

from support import KERNEL_DRIVERS, NULL_DEVICE, UNIT, need, run
from harness import rigs

IN_RUNTIME = ["upstream", "client"]


def check(name, *options):
    done = run(UNIT / f"test_{name}", *options)
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr
    return done.stderr


def test_the_parser_agrees_with_llhttp():
    check("http_differential")


def test_a_pool_of_a_librarys_connections():
    check("handles")


@pytest.mark.parametrize("driver, host", zip(KERNEL_DRIVERS, ["127.0.0.1", "[::1]"]))
@pytest.mark.parametrize("name", IN_RUNTIME)
def test_on_kernel_threads(name, driver, host):
    need(driver)
    check(name, "--driver", driver, "--host", host)


@pytest.mark.parametrize("name", IN_RUNTIME)
def test_on_wefts_own_stack(name):
    need("dpdk")
    assert "frames_received=" in check(name, *NULL_DEVICE, "--host", rigs.WEFT_IP)
