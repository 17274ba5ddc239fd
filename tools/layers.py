"""Checks that the includes follow the table of layers in docs/reference/architecture.md."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^#\s*include "(?:\.\./|src/|drivers/)*(\w+)/', re.MULTILINE)


def depths(architecture: str) -> dict[str, int]:
    """Each directory's row, by its last name, which is how an include names it."""
    rows = re.findall(r"^\| (`(?:src|drivers)/.*?) \|", architecture, re.MULTILINE)
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"/(\w+)/`", row)}


def faults(root: Path) -> Iterator[str]:
    depth = depths((root / "docs/reference/architecture.md").read_text())
    for source in sorted([*root.glob("src/*/*.[chS]"), *root.glob("drivers/*/*.[ch]")]):
        path, layer = source.relative_to(root), source.parent.name
        if layer not in depth:
            yield f"{path}: its directory is not in the table of layers"
            continue
        for used in sorted(set(INCLUDE.findall(source.read_text())) - {layer}):
            if depth.get(used, -1) <= depth[layer]:
                yield f"{path}: includes {used}/, which is not below {layer}/"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).parents[1])) or None)
