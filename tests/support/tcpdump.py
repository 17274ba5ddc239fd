"""What arrives at the peer's end of a link, as tcpdump sees it."""

from contextlib import contextmanager

from harness.program import PATIENCE_SECONDS, Program, wait_for


@contextmanager
def capturing(rig, path, count, expression):
    """On leaving, the file has the first `count` frames that matched."""
    with rig.on_peer():
        tcpdump = Program(["tcpdump", "-i", "peer0", "-Q", "in", "-Z", "root", "--nano", "-s",
                           "2000",
                           "-B", "32768", "--immediate-mode", "-c", str(count), "-w", path,
                           expression])
    with tcpdump:
        wait_for(lambda: "listening on" in tcpdump.log(), "tcpdump")
        yield
        assert tcpdump.process.wait(PATIENCE_SECONDS) == 0, tcpdump.log()
