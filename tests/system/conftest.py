"""Each test runs on a network of its own where it can, and in CI a skip is a failure."""

import fcntl
import os
import tempfile
from contextlib import ExitStack

import pytest

from support import BUILD, IS_ROOT
from harness import rigs
from harness.program import raise_file_limit


def pytest_configure():
    raise_file_limit()


@pytest.fixture(autouse=True)
def own_network():
    with ExitStack() as stack:
        if IS_ROOT:
            stack.enter_context(stack.enter_context(rigs.Namespace()).entered())
        yield


@pytest.fixture(autouse=True)
def own_runtime_directory(monkeypatch):
    """Not under tmp_path, which is too long for a socket's address."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("WEFT_RUNTIME_DIR", directory)
        yield


def lock_file(name):
    """For reading, since a run as root may have made it."""
    return open(os.open(BUILD / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o644))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    """A test that waits to be alone holds the gate, so that others cannot keep it out."""
    with lock_file("gate") as gate, lock_file("machine") as machine:
        fcntl.flock(gate, fcntl.LOCK_EX)
        fcntl.flock(machine, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(gate, fcntl.LOCK_UN)
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr[-1]}"
