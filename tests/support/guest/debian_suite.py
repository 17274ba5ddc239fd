"""Packages of another Debian suite, unpacked into a directory. Nothing is installed.

They come from the mirror that the system's apt is configured with, through an apt state of their
own, so the system's package lists stay as they are. apt checks signatures and dates.
"""

import subprocess
import tempfile
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
SECONDS = 600


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=SECONDS,
                          check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def system_mirror() -> str:
    mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not mirrors:
        raise RuntimeError("apt lists no Debian mirror: this needs Debian, after `apt-get update`")
    return mirrors.split()[0]


class Suite:
    """A suite such as "trixie" or "bookworm-backports". Its package lists are kept in `state`,
    and are brought up to date when the object is made."""

    def __init__(self, name: str, state: Path) -> None:
        state = state.resolve() / name
        (state / "lists/partial").mkdir(parents=True, exist_ok=True)
        sources = state / "sources.list"
        sources.write_text(f"deb [signed-by={KEYRING}] {system_mirror()} {name} main\n")
        settings = {
            "Dir::Etc::SourceList": sources,
            "Dir::Etc::SourceParts": "/dev/null",
            "Dir::State::Lists": state / "lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": state,
            "Acquire::Check-Date": "true",
            "Acquire::Check-Valid-Until": "true",
            "APT::Sandbox::User": "root",  # apt's own user may be unable to reach `state`
        }
        self._options = [f"-o{key}={value}" for key, value in settings.items()]
        output_of("apt-get", *self._options, "update", "--error-on=any")

    def depends(self, package: str) -> list[str]:
        """The names in the package's Depends field. Of alternatives, the first."""
        record = output_of("apt-cache", *self._options, "show", "--no-all-versions", package)
        return [relation.split()[0].partition(":")[0]
                for line in record.splitlines() if line.startswith("Depends:")
                for relation in line.removeprefix("Depends:").split(",")]

    def unpack(self, packages: list[str], directory: Path) -> None:
        """Unpacks the packages, without what they depend on, with `directory` as their root."""
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as downloads:
            output_of("apt-get", *self._options, "download", *packages, cwd=Path(downloads))
            for archive in sorted(Path(downloads).glob("*.deb")):
                output_of("dpkg-deb", "--extract", archive, directory)
