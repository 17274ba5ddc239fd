"""Compares a build of libweft with the recorded ABI, or with --record writes that record."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "abi/libweft.abi"


def describe(library: Path, headers: Path) -> str:
    """Without what is private, or differs from one checkout to the next."""
    text = "".join(header.read_text() for header in headers.iterdir())
    opaque = "|".join(re.findall(r"^typedef struct (\w+) \1;", text, re.MULTILINE))
    # abidw knows a public header by its base name, which private ones share.
    with tempfile.NamedTemporaryFile("w", buffering=1) as private:
        private.write(f"[suppress_type]\nname_regexp = ^({opaque})$\ndrop = yes\n")
        return subprocess.check_output(
            ["abidw", "--suppressions", private.name, "--drop-undefined-syms",
             "--exported-interfaces-only", "--no-corpus-path", "--no-comp-dir-path", "--short-locs",
             "--no-show-locs", "--no-elf-needed", "--no-architecture", "--no-parameter-names",
             "--type-id-style", "hash", library], text=True)


def breaks(library: Path, headers: Path) -> str:
    """abidiff's report of every change but a new function, or nothing."""
    described = library.with_name("libweft.abi")
    described.write_text(describe(library, headers))
    done = subprocess.run(["abidiff", "--no-added-syms", "--leaf-changes-only", RECORD, described],
                          capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    if options.record:
        RECORD.write_text(describe(options.library, ROOT / "include/weft"))
    sys.exit(breaks(options.library, ROOT / "include/weft") or None)
