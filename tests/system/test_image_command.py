"""The image's own command, outside the image. tests/deploy builds that."""

import json
import os
import re

import pytest

from support import BUILD, ROOT, need, rig_for


@pytest.mark.parametrize("given, port", [({}, "8080"), ({"WEFT_LISTEN": ":81"}, "81")])
def test_the_image_opens_only_its_own_command_to_every_address(given, port):
    need("root")
    recipe = (ROOT / "deploy/container/Containerfile").read_text()
    assert not re.search(r"^ENV .*WEFT_", recipe, re.M)
    command = json.loads(re.search(r"^CMD (.*)", recipe, re.M)[1])
    variables = given | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    with rig_for("epoll") as rig:
        server = rig.start("env", *map("=".join, variables.items()), *command)
        assert server.line(msg="ready")["listen"] == f"0.0.0.0:{port}"
