"""What a beginner meets when the tutorial's servers are stopped, or changed a little."""

import pytest

from support import BUILD, ROOT, need, receive, receive_all, rig_for, run
from test_install import programs_in

STEPS = programs_in("docs/guide/tutorial.md")


@pytest.fixture
def serve(tmp_path):
    """Builds and starts the code, and returns the server and a client."""
    need("root")  # for port 7000
    with rig_for("epoll") as rig:
        def start(code):
            done = run("cc", "-xc", "-", f"-I{ROOT}/include", f"-L{BUILD}", "-lweft",
                       input=code, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
            server = rig.start(tmp_path / "a.out", "--drain", "1h")
            return server, rig.programs.enter_context(rig.connect((rig.ip, 7000)))

        yield start


def test_a_select_ends_a_silent_session_at_shutdown(serve):
    server, client = serve(STEPS[2])
    client.sendall(b"a\n")
    assert receive(client, 2) == b"a\n"
    server.stop()
    assert receive_all(client).replace(b"tick\n", b"") == b""


def test_a_drain_that_waits_for_a_reading_handler_says_so(serve):
    server, client = serve(STEPS[0])
    client.sendall(b"a\n")
    assert receive(client, 2) == b"a\n"
    server.process.terminate()
    assert "weft_idle" in server.line(msg="waiting up to --drain for handlers to return")["fix"]
    client.close()
    assert server.process.wait(20) == 0


@pytest.mark.parametrize("right, wrong", [
    ("weft_after(30 * WEFT_SECOND)", "WEFT_SECOND"),
    ("ssize_t size;", "ssize_t size; return weft_idle(conn, WEFT_SECOND);")])
def test_a_duration_in_place_of_a_deadline_is_pointed_out(serve, right, wrong):
    server, client = serve(STEPS[0].replace(right, wrong))
    assert receive_all(client) == b""
    assert "like a duration" in server.line(fix="pass weft_after(duration)")["msg"]
    server.stop()
