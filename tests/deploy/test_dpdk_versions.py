"""Weft built against each long-term release of DPDK, with the tests that depend on DPDK.

Each release comes from the Debian suite that has it. To try a DPDK that is installed elsewhere,
set WEFT_TEST_DPDK_LIBDIR to the directory that has its libraries.
"""

import os
import shutil
from pathlib import Path

import pytest

from debian_root import bootstrap
from support import ROOT, need, run
from guest.debian_suite import Suite

SUITES = {"22.11": "bookworm", "24.11": "trixie", "25.11": "forky"}
OTHER_LIBDIR = os.environ.get("WEFT_TEST_DPDK_LIBDIR")
TEST_PACKAGES = ["libcmocka-dev", "libseccomp-dev", "python3-pytest", "iproute2", "ethtool",
                 "iputils-ping", "procps"]
TARGETS = ("weft-echo weft-httpd weft-proxy weft-bench libweft-dpdk-$version.so "
           "tests/support/conformance_peer tests/support/multicast_peer "
           "tests/support/libmany_cpus.so tests/support/libmodel_nic.so")
BUILD_AND_TEST = f"""
meson setup "$build" --werror -Ddpdk=enabled -Dman=disabled
version=$(sed -n 's/.*WEFT_VERSION "\\(.*\\)"/\\1/p' include/weft/version.h)
ninja -C "$build" {TARGETS}
CI=true WEFT_TEST_BUILD=$build /usr/bin/python3 -m pytest --tb=short --maxfail=5 \\
    -k 'dpdk or nic_models' tests/system/test_conformance.py tests/system/test_nic_models*.py
"""


@pytest.mark.parametrize("version", SUITES)
def test_from_debian(version, tmp_path):
    need("root")
    try:
        Suite(SUITES[version], tmp_path / "apt")
    except RuntimeError as error:
        if "is expired" not in str(error):
            raise
        pytest.skip(f"the mirror's {SUITES[version]} is out of date")
    try:
        root = bootstrap(SUITES[version], tmp_path / "root")
        shutil.copytree(ROOT, root.path / "weft",
                        ignore=shutil.ignore_patterns("build", "build-*", ".*"))
        root.run("apt-get build-dep -y --no-install-recommends /weft")
        root.install(*TEST_PACKAGES)
        assert root.run("pkg-config --modversion libdpdk").startswith(version)
        print(root.run(f"cd /weft; build=build {BUILD_AND_TEST}"))
    finally:
        shutil.rmtree(tmp_path / "root", ignore_errors=True)


if OTHER_LIBDIR:
    def test_installed_elsewhere(tmp_path):
        need("root")
        # The tests look for libraries in the build directory.
        for library in Path(OTHER_LIBDIR).glob("librte_*.so.*"):
            (tmp_path / library.name).symlink_to(library)
        done = run("sh", "-ec", BUILD_AND_TEST, cwd=ROOT, seconds=1800,
                   env={"build": str(tmp_path), "PKG_CONFIG_PATH": f"{OTHER_LIBDIR}/pkgconfig"})
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)
