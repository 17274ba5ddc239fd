"""Which build of Weft a benchmark measures: this checkout's, or with --against an earlier commit's.

The load and the peers are always this checkout's, so that only the subject differs.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.program import BUILD

ROOT = Path(__file__).parents[2]


@dataclass
class Subject:
    build: Path
    was_used: bool = False


_subjects = [Subject(BUILD)]


@cache
def programs_in(build: Path) -> dict[str, Path]:
    """By name, since commits differ in where they build a program."""
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())
    return {target["name"]: Path(target["filename"][0])
            for target in targets if target["type"] == "executable"}


def subject(program: str) -> Path:
    """The path of a program that is being measured. Call it when the round runs."""
    _subjects[-1].was_used = True
    return programs_in(_subjects[-1].build)[program]


@contextmanager
def measuring(build: Path) -> Iterator[Subject]:
    _subjects.append(Subject(build))
    try:
        yield _subjects[-1]
    finally:
        _subjects.pop()


def build_of(commit: str) -> Path:
    """Builds the commit by its own script, once. Raises ValueError if there is no such commit."""
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", str(ROOT)]
    found = subprocess.run([*git, "rev-parse", "--verify", "--quiet", "--end-of-options",
                            f"{commit}^{{commit}}"], capture_output=True, text=True)
    if found.returncode != 0:
        raise ValueError(f"there is no commit '{commit}'")
    tree = BUILD / "against" / found.stdout.strip()
    if not (tree / "dev").exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output([*git, "archive", tree.name])
        subprocess.run(["tar", "--extract", "--directory", tree], input=archive, check=True)
    subprocess.run([tree / "dev", "build"], stdout=sys.stderr, check=True)
    return tree / "build"
