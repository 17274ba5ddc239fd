"""Checks that each part of the library uses only those below it in the table of layers.

Includes show what a file knows of. The symbols that its object file leaves undefined also show the
calls that it makes through a public header, which any file may include.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

TABLE = "docs/reference/architecture.md"
INCLUDE = re.compile(r'^#\s*include "([^"]+)"', re.MULTILINE)
ROOTS = ("src", "drivers")

# A file, what it uses, and the file that provides that.
Use = tuple[Path, str, Path]


def depths(architecture: str) -> dict[Path, int]:
    rows = re.findall(r"^\| (`(?:src|drivers)/.*?) \|", architecture, re.MULTILINE)
    return {Path(name): depth for depth, row in enumerate(rows)
            for name in re.findall(r"`([\w/]+)/`", row)}


def sources(root: Path) -> list[Path]:
    return sorted(path for name in ROOTS for path in (root / name).rglob("*.[chS]"))


def includes(root: Path) -> Iterator[Use]:
    for source in sources(root):
        for name in INCLUDE.findall(source.read_text()):
            for directory in (source.parent, root, *(root / top for top in ROOTS)):
                if (directory / name).exists():
                    yield source, name, (directory / name).resolve()
                    break


def library_objects(build: Path) -> dict[Path, Path]:
    """Each object file's source, for the library and the DPDK module."""
    commands = json.loads((build / "compile_commands.json").read_text())
    return {build / command["output"]: (build / command["file"]).resolve() for command in commands
            if command["output"].startswith("libweft-")}


def symbols(objects: Mapping[Path, Path]) -> Iterator[Use]:
    listing = subprocess.check_output(["nm", "--portability", "--print-file-name", "--extern-only",
                                       *objects], text=True)
    entries = [(objects[Path(path)], name, kind)
               for path, name, kind in re.findall(r"^(.*): (\S+) (\w)", listing, re.MULTILINE)]
    # What the preloaded library defines under libc's names, the layers below it get from libc.
    replaced = set(re.findall(r"(?:INTERPOSE\([^,]+, |__asm__\(\")(\w+)",
                              "".join(source.read_text() for source in objects.values())))
    definer = {name: source for source, name, kind in entries
               if kind not in "Uw" and name not in replaced}
    return ((source, name, definer[name]) for source, name, kind in entries
            if kind in "Uw" and name in definer)


def faults(root: Path, objects: Mapping[Path, Path]) -> Iterator[str]:
    depth = depths((root / TABLE).read_text())

    def layer_of(path: Path) -> Path | None:
        return next((parent for parent in path.relative_to(root).parents if parent in depth), None)

    for source in sources(root):
        if not layer_of(source):
            yield f"{source.relative_to(root)}: its directory is not in the table of layers"
    for source, name, provider in sorted({*includes(root), *symbols(objects)}):
        user, used = layer_of(source), layer_of(provider)
        if user and used and user != used and depth[used] <= depth[user]:
            yield f"{source.relative_to(root)}: uses {name} of {used}/, which is not below {user}/"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[1],
                              library_objects(Path(sys.argv[1]).resolve()))) or None)
