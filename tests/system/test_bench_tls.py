"""weft-bench, when its TLS cannot be set up."""

import pytest

from support import BUILD, check_one_message, run


@pytest.mark.parametrize("mode", ["http", "hold"])
def test_a_missing_ca_file_is_the_only_complaint(mode, tmp_path):
    done = run(BUILD / "weft-bench", mode, "https://127.0.0.1:1/", "--ca", tmp_path / "absent")
    check_one_message(done, 1, "cannot read the CA file", "PEM file")
