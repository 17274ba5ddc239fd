"""The slow checks of deployment. They share the system tests' support, and their rule on skips."""

import pytest

from support import ROOT, run
from tests.system.conftest import pytest_runtest_makereport  # noqa: F401
from guest.machine import boot


@pytest.fixture(scope="session")
def packages():
    """The Debian packages by name. They are built again if any source is newer."""
    directory = ROOT / "build-debian"
    sources = [ROOT / name for name in run("git", "ls-files", cwd=ROOT).stdout.splitlines()
               if not name.startswith(("tests/", "tools/", "bench/"))]
    built = max((path.stat().st_mtime for path in directory.glob("*.changes")), default=0)
    if not sources or any(not path.exists() or path.stat().st_mtime > built for path in sources):
        done = run(ROOT / "tools/package.sh", directory, seconds=1200)
        assert done.returncode == 0, done.stdout + done.stderr
    return {path.name.split("_")[0]: path for path in directory.glob("*.deb")
            if "dbgsym" not in path.name}


@pytest.fixture(scope="session")
def guest():
    """One machine for every test, since it is slow to boot. Leave it as it was."""
    with boot() as machine:
        yield machine
