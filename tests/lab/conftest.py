"""The checks on real NIC drivers. They share the system tests' support, and their rule on skips."""

import pytest

from support import need
from tests.system.conftest import pytest_runtest_makereport  # noqa: F401
from guest.lab import boot_lab


@pytest.fixture(scope="module")
def guest():
    """One machine for each file. A test leaves its interfaces as it found them."""
    need("root")
    with boot_lab(cpus=8) as machine:
        yield machine
