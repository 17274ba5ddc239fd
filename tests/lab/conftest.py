"""The checks on real NIC drivers. They share the system tests' support, and their rule on skips."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "system"))

from support import need  # noqa: E402
from tests.system.conftest import pytest_runtest_makereport  # noqa: E402, F401
from guest.lab import boot_lab  # noqa: E402


@pytest.fixture(scope="module")
def guest():
    """One machine for each file. A test leaves its interfaces as it found them."""
    need("root")
    with boot_lab(cpus=8) as machine:
        yield machine
