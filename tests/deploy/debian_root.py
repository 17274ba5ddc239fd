"""A new, minimal Debian in a directory, and running commands inside it."""

from support import run
from guest.debian_suite import system_mirror


class Root:
    def __init__(self, path):
        self.path = path
        # The mounts end with the command, so removing the directory cannot reach the host's.
        self.enter = ["unshare", "--mount", "sh", "-ec", 'for name in dev proc sys; do '
                      'mount --rbind "/$name" "$0/$name"; done; exec chroot "$0" "$@"', path]

    def run(self, script):
        done = run(*self.enter, "sh", "-ec", script, seconds=1800,
                   env={"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"})
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *names):
        self.run("cd /debs; apt-get install -y --no-install-recommends " + " ".join(names))


def bootstrap(suite, path):
    """Installing packages in it starts no service."""
    # If it is killed, mmdebstrap leaves its mounts behind.
    done = run("unshare", "--mount", "mmdebstrap", "--variant=apt", "--skip=cleanup/apt/lists",
               suite, path, system_mirror(), seconds=900)
    assert done.returncode == 0, done.stderr
    (path / "debs").mkdir()
    (path / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (path / "usr/sbin/policy-rc.d").chmod(0o755)
    return Root(path)
