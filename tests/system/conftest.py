"""Each test runs on a network of its own where it can, and in CI a skip is a failure."""

import os
import tempfile
from contextlib import ExitStack

import pytest

from support import IS_ROOT
from tools import rigs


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


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr[-1]}"
