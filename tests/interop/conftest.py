"""Weft against programs that others wrote. The tests run as the system tests do."""

from tests.system.conftest import (own_network, own_runtime_directory,  # noqa: F401
                                   pytest_runtest_makereport)
