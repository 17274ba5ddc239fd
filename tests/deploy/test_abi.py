"""The ABI is as recorded, and a program still runs with a library whose structs have grown."""

import re
import shutil

import pytest

from pki import pki
from support import BUILD, PROGRAMS, ROOT, run
from tools import abi

# docs/reference/compatibility.md says why these never change.
FROZEN = {"weft_continuation", "weft_hash_key", "weft_http_field", "weft_span", "weft_ticket"}
OPAQUE = {"weft_subtask", "weft_cond", "weft_mutex", "weft_semaphore", "weft_wait_group"}
STRUCT = re.compile(r"^typedef struct [^{;]*\{\n(.*?)^\} (weft_\w+);", re.M | re.S)
FIELD = "    uint64_t later;\n"


def with_a_field(match):
    body, name = match.groups()
    if name in FROZEN | OPAQUE:
        return match[0]
    grown, reserved = re.subn(r"    WEFT_RESERVED\((\d+)\);\n",
                              lambda room: f"{FIELD}    WEFT_RESERVED({int(room[1]) - 1});\n", body)
    return match[0].replace(body, grown if reserved else body + FIELD)


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """A copy of the source with a field added to each extensible struct, and its library built."""
    tree = tmp_path_factory.mktemp("grown") / "weft"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", "build-*", ".*", "tests"))
    for header in (tree / "include/weft").iterdir():
        header.write_text(STRUCT.sub(with_a_field, header.read_text()))
    frame = tree / "src/stack/packet.h"
    frame.write_text(frame.read_text().replace("arrived_kind;\n\n", "arrived_kind;\n" + FIELD, 1))
    run("meson", "setup", tree / "build", tree, "-Ddevelopment=false", "-Doptimization=0",
        "--auto-features", "disabled", check=True)
    run("ninja", "-C", tree / "build", (BUILD / "libweft.so").resolve().name, seconds=900,
        check=True)
    return tree


def test_the_library_has_the_recorded_abi():
    assert abi.breaks(BUILD / "libweft.so", ROOT / "include/weft") == ""


def test_abidiff_sees_a_struct_that_has_changed(grown):
    assert "weft_client_config" in abi.breaks(grown / "build/libweft.so", grown / "include/weft")


def test_a_program_runs_with_a_library_whose_structs_are_longer(grown):
    newer = {"LD_LIBRARY_PATH": str(grown / "build")}
    assert str(grown) in run("ldd", PROGRAMS / "every_struct", env=newer).stdout
    for environment in ({}, newer):
        done = run(PROGRAMS / "every_struct", cwd=pki(), env=environment)
        assert done.returncode == 0, done.stderr


def test_that_program_uses_every_extensible_struct():
    names = {name for header in (ROOT / "include/weft").iterdir()
             for _, name in STRUCT.findall(header.read_text())}
    source = (ROOT / "tests/support/programs/every_struct.c").read_text()
    used = set(re.findall(r"weft_\w+", source))
    within_others = {"weft_drops", "weft_pool_stats", "weft_waiters"}
    assert len(names) > 30 and names - FROZEN - OPAQUE - used == within_others


def test_a_program_built_for_a_newer_library_is_refused(grown, tmp_path):
    run("cc", "-I", grown / "include", ROOT / "programs/httpd/main.c", "-D_GNU_SOURCE", "-L", BUILD,
        "-lweft", "-o", tmp_path / "newer", check=True)
    done = run("prlimit", "--core=0", tmp_path / "newer", "--help")
    assert done.returncode != 0 and "built for a newer Weft" in done.stderr
