"""The servers that `./dev interop` unpacks, since installing them would start a service."""

import pytest

from support import ROOT

UNPACKED = ROOT / "build-interop"


def unpacked(pattern):
    found = sorted(UNPACKED.glob(pattern))
    if not found:
        pytest.skip(f"needs {pattern}, which ./dev interop unpacks")
    return found[-1]


def library_directories(root=UNPACKED):
    return [*root.glob("lib/*-linux-gnu*"), *root.glob("usr/lib/*-linux-gnu*")]


def with_libraries(root=UNPACKED):
    """The environment for an unpacked program."""
    return {"LD_LIBRARY_PATH": ":".join(map(str, library_directories(root)))}
