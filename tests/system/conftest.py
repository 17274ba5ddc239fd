"""Each test runs on a network of its own where it can, and in CI a skip is a failure."""

import os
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


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr[-1]}"
