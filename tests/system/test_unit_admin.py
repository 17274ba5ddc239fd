"""Runs the cmocka programs in tests/unit/admin."""

import pytest

from test_unit import check


@pytest.mark.parametrize("name", ["filter", "flow_walk", "top"])
def test_part(name):
    check(name)


def test_metrics_from_other_threads():
    check("metric")
