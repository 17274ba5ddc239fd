"""Runs the cmocka programs for the PROXY protocol."""

import pytest

from test_unit import check


@pytest.mark.parametrize("name", ["proxy_header", "proxy_protocol"])
def test_part(name):
    check(name)
