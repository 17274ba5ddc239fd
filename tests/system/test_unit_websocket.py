"""Runs the cmocka programs in tests/unit/http/websocket."""

import pytest

from support import UNIT, run


@pytest.mark.parametrize("name", ["ws_frame", "ws_sim"])
def test_part(name):
    done = run(UNIT / f"test_{name}")
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr
