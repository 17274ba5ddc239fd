"""The C tests of fibers, channels, the TCP/IP stack and TLS, cross-compiled and run by qemu-user.

That checks the context switch, unsigned char and the portable checksum. It says nothing of memory
ordering, which stays the host's.
"""

import os
import shutil
from pathlib import Path

import pytest

from pki import pki
from support import CPUS, ROOT, run

DIRECTORY = ROOT / "build-aarch64"
SYSROOT, BUILD = DIRECTORY / "sysroot", DIRECTORY / "build"
LIBRARIES = ["libc6-dev", "liburing-dev", "libdw-dev", "libsystemd-dev", "libssl-dev",
             "libncurses-dev", "libpcap-dev", "libcmocka-dev", "libseccomp-dev"]
ALONE = ["fiber", "timer", "queue", "scheduling", "ip", "ipv6", "fragments", "multicast",
         "scoreboard", "congestion", "tcp", "tcp_receive", "tcp_send", "tcp_loss", "tcp_defence",
         "tcp_transfer"]
ACROSS_REACTORS = ["reactor", "chan", "sync"]


def check(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def make_sysroot():
    """Unpacked, so that the host's dpkg learns of no other architecture."""
    draft = DIRECTORY / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    DIRECTORY.mkdir(exist_ok=True)
    check("mmdebstrap", "--variant=extract", "--architectures=arm64",
          f"--include={','.join(LIBRARIES)}", "bookworm", draft, seconds=600)
    for link in draft.glob("usr/lib/aarch64-linux-gnu/*.so"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(draft / target.relative_to("/"), link.parent))
    draft.rename(SYSROOT)


@pytest.fixture(scope="module", autouse=True)
def cross_build():
    if not SYSROOT.exists():
        make_sysroot()
    if not (BUILD / "build.ninja").exists():
        constants = DIRECTORY / "constants.ini"
        constants.write_text(f"[constants]\nsysroot = '{SYSROOT}'\n")
        check("meson", "setup", BUILD, ROOT, "--werror", "--auto-features=disabled",
              "-Dtests=enabled", "--cross-file", constants,
              "--cross-file", Path(__file__).with_name("aarch64.ini"))
    names = [*ALONE, *ACROSS_REACTORS, "tls_direct"]
    check("ninja", "-C", BUILD, *(f"tests/unit/test_{name}" for name in names), seconds=900)


def check_passes(name, *options, cwd=None):
    done = check("qemu-aarch64", "-L", SYSROOT, BUILD / f"tests/unit/test_{name}", *options,
                 seconds=300, cwd=cwd)
    assert "PASSED" in done.stderr and "SKIPPED" not in done.stderr


@pytest.mark.parametrize("name", ALONE)
def test_part(name):
    check_passes(name)


@pytest.mark.parametrize("name", ACROSS_REACTORS)
def test_across_reactors(name):
    check_passes(name, "--cpus", ",".join(map(str, CPUS)))


def test_tls_records():
    check_passes("tls_direct", "--driver", "epoll", cwd=pki())
