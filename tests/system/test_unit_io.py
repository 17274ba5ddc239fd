"""Runs the cmocka programs in tests/unit/io. Their files go in the build directory."""

import pytest

from support import BUILD, KERNEL_DRIVERS, NULL_DEVICE, PROGRAMS, UNIT, need, run
from harness import rigs


def check(name, *options, prefix=()):
    done = run(*prefix, UNIT / f"test_{name}", *options, cwd=BUILD)
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("name", ["file", "file_send", "names", "poll"])
def test_on_kernel_driver_and_its_threads(name, driver):
    need(driver)
    check(name, "--driver", driver)


@pytest.mark.parametrize("name", ["file", "file_send", "poll"])
def test_on_wefts_own_stack(name):
    need("dpdk")
    check(name, *NULL_DEVICE, "--host", rigs.WEFT_IP)


def test_sending_on_a_kernel_without_cachestat():
    check("file_send", prefix=[PROGRAMS / "deny", "cachestat", "38"])
