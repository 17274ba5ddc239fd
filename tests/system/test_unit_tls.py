"""Runs the cmocka programs in tests/unit/tls."""

import pytest

from pki import pki
from support import CPUS, KERNEL_DRIVERS, NULL_DEVICE, UNIT, need, run
from harness import rigs


def check(name, *options):
    done = run(UNIT / f"test_tls_{name}", *options, cwd=pki())
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr
    return done.stderr


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("name", ["stream", "handshake", "resumption"])
def test_on_kernel_driver(name, driver):
    need(driver)
    check(name, "--driver", driver)


def test_the_direct_path():
    check("direct", "--driver", "epoll")


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_with_four_buffers(driver):
    need(driver)
    check("stream", "--driver", driver, "--buffers", "4")


@pytest.mark.parametrize("name", ["stream", "handshake", "resumption"])
def test_on_wefts_own_stack(name):
    need("dpdk")
    assert "frames_received=" in check(name, *NULL_DEVICE, "--host", rigs.WEFT_IP)


def test_in_simulation():
    check("sim")


def test_threads_share_certificates_and_sessions():
    need("two CPUs")
    check("resumption", "--driver", "epoll", "--cpus", ",".join(map(str, CPUS)))
