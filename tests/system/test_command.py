"""The weft command: finding an instance, top, connections and capture."""

import os
import re
import signal
import socket
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

from generations import check_clean_exit, line_on
from support import (BUILD, BYPASS_DRIVERS, CPUS, HTTPD, check_echo, freeze, get, need, rig_fixture,
                     rig_for, run)
from harness.program import Program, wait_for
from watched import METERED, WEFT, Metrics, Watched, check_refusal, weft

ECHO = BUILD / "weft-echo"


rig = rig_fixture("epoll")


def sockets():
    return list(Path(os.environ["WEFT_RUNTIME_DIR"]).glob("*.ctl"))


def test_the_only_instance_is_found_and_one_of_several_is_chosen(rig):
    check_refusal(1, "no instance is running", "metrics")
    httpd, _ = rig.serve(HTTPD)
    rig.serve(HTTPD, "--control", "off")
    Metrics(weft("metrics")).check_with_promtool()
    echo, _ = rig.serve(ECHO)
    listing = check_refusal(1, "Choose one with -p", "fibers")
    assert f"{httpd.process.pid}  {HTTPD}" in listing and f"{echo.process.pid}  {ECHO}" in listing
    assert 'program="weft-echo"' in weft("metrics", "-p", "Weft-Echo")
    assert 'program="weft-httpd"' in weft("metrics", httpd.process.pid)
    check_refusal(1, "no instance is 'other'", "top", "other")
    httpd.process.kill()
    httpd.process.wait()
    assert 'program="weft-echo"' in weft("metrics") and len(sockets()) == 1
    echo.stop()
    assert not sockets()


def test_a_server_goes_before_its_load_generator_and_one_that_is_stopping(rig):
    stopping = Watched(rig, ECHO, "--shutdown-delay", "1m")
    stopping.program.process.terminate()
    wait_for(lambda: stopping.ask("/readyz")[0] == 503, "its shutdown")
    server = Watched(rig, HTTPD)
    rig.start(BUILD / "weft-bench", "hold", server.url, "--connections", "1", "--duration", "1m")
    assert len(weft("list").splitlines()) == 3 and 'program="weft-httpd"' in weft("metrics")


def test_only_the_owner_is_answered(rig):
    need("root")
    rig.serve(HTTPD)
    [path] = sockets()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    def ask_as(user):
        return run("curl", "-s", "--unix-socket", path, "http://localhost/readyz", user=user).stdout

    # The peer's user is checked too, in case someone has opened the files up.
    path.parent.chmod(0o755)
    path.chmod(0o666)
    assert (ask_as(0), ask_as(65534)) == ("ok\n", "")


def test_a_server_runs_without_a_directory_for_its_socket(rig, monkeypatch):
    monkeypatch.setenv("WEFT_RUNTIME_DIR", "/dev/null/weft")
    server = Watched(rig, HTTPD)
    assert "--control off" in server.program.line(
        msg="the weft command will not find this process")["fix"]
    assert server.ask("/readyz")[0] == 200


@pytest.mark.parametrize("fault", ["another user's", "open to others", "a link"])
def test_a_directory_that_someone_else_could_control_is_not_used(rig, monkeypatch, fault):
    need("root")
    real = Path(os.environ["WEFT_RUNTIME_DIR"])
    if fault == "a link":
        (real / "link").symlink_to(real)
        monkeypatch.setenv("WEFT_RUNTIME_DIR", str(real / "link"))
    elif fault == "open to others":
        real.chmod(0o1777)
    else:
        os.chown(real, 65534, 65534)
    server, _ = rig.serve(HTTPD)
    server.line(level="warning", effect="no process can take over from this one")
    assert not any(path.is_socket() for path in real.iterdir())
    check_refusal(1, "set WEFT_RUNTIME_DIR", "list")


def test_containers_with_one_process_id_can_share_the_directory(rig):
    need("root")
    for _ in range(2):
        rig.start("unshare", "--pid", "--kill-child", HTTPD, "--listen", "127.0.0.1:0")
    assert len(weft("list").splitlines()) == 2


@pytest.mark.parametrize("words, arguments", [
    ("unknown command 'tip'", "tip"), ("unknown option --fast", "top --fast"),
    ("-i needs a value", "top -i"), ("a time from 10ms", "top -i 0"),
    ("--write is not for this command", "fibers -w x"), ("a port from", "connections -P 70000"),
    ("unexpected argument 'b'", "fibers a b"), ("cannot use the filter", "capture tcp prot 80"),
    ("needs a loop", "capture ip6 protochain 6")])
def test_wrong_usage(words, arguments):
    check_refusal(2, words, *arguments.split())


def test_on_a_kernel_driver_it_names_the_kernels_tools(rig, tmp_path):
    rig.serve(HTTPD)
    check_refusal(1, "ss -ti shows them", "connections")
    check_refusal(1, "tcpdump sees it", "capture", "-w", tmp_path / "file")
    assert not (tmp_path / "file").exists()


@contextmanager
def terminal(*command):
    def tmux(*arguments):
        done = run("tmux", "-u", "-f", "/dev/null", "-S", f"{os.environ['WEFT_RUNTIME_DIR']}/tmux",
                   *arguments, env={"LC_ALL": "C.UTF-8"})
        assert done.returncode == 0, done.stderr
        return done.stdout

    tmux("new-session", "-d", "-x", 132, "-y", 24, "sh", "-c", '"$@"; echo "exit $?"; read line',
         "sh", *command)
    try:
        yield tmux
    finally:
        tmux("kill-server")


def test_top_in_a_terminal(rig):
    server = Watched(rig, METERED, "--cpus", CPUS[0])
    with terminal(WEFT, "top", "-i", "50ms") as tmux, rig.connect(server.address) as client:
        def await_screen(pattern, meanwhile=lambda: None):
            def look():
                meanwhile()
                return re.search(pattern, tmux("capture-pane", "-p"))

            wait_for(look, pattern)

        await_screen(rf"metered {server.pid}  epoll  ready")
        await_screen(r"\n all +- +\d+% +\d+% +[1-9]\S* +1 (?s:.*)Requests a second(?s:.*)█",
                     lambda: get(client, "/visit"))
        tmux("resize-window", "-x", 40, "-y", 8)
        await_screen(r"CORE +BUSY +REQ/s +CONNS +LOOP +HISTORY\n all")
        server.stall()
        await_screen(r"\n +0 +STALL ")
        server.release()
        server.program.stop()
        await_screen("it has ended")
        tmux("send-keys", "q")
        await_screen("exit 0")


@pytest.mark.parametrize("driver", ["xdp-4q-2r", "dpdk-2q-2r-v6"])
def test_connections_are_those_of_the_peer(driver):
    with rig_for(driver) as rig:
        server = Watched(rig, HTTPD)
        clients = [rig.programs.enter_context(rig.connect(server.address)) for _ in range(400)]
        owners = {client.getsockname()[1]: get(client, "/reactor").strip() for client in clients}
        title, *lines = weft("connections", "--oneline").splitlines()
        assert title.split()[:3] == ["State", "Recv-Q", "Send-Q"] and len(lines) == 400
        rows = [line.split() for line in lines]
        assert {int(row[4].rpartition(":")[2]): row[5] for row in rows} == owners
        assert {(row[0], row[3]) for row in rows} == {("ESTAB", server.url[len("http://"):])}
        port = clients[0].getsockname()[1]
        assert re.fullmatch(rf"State.*\nESTAB.*:{port} .*\n\t.* sack cubic .*rtt:.* cwnd:.*\n",
                            weft("connections", "--port", port))


@contextmanager
def capturing(*arguments):
    with Program([WEFT, "capture", *map(str, arguments)]) as capture:
        wait_for(lambda: "capturing from" in capture.log(), "the capture")
        yield capture


def counts_of(capture):
    assert capture.process.wait(20) == 0, capture.log()
    return tuple(map(int, re.search(r"captured: (\d+), dropped: (\d+)", capture.log()).groups()))


def tcpdump(file, *arguments):
    with open(file) as frames:
        done = run("tcpdump", "-nr", "-", *arguments, stdin=frames)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("driver", BYPASS_DRIVERS)
def test_tcpdump_reads_a_capture(driver, tmp_path):
    file = tmp_path / "frames"
    with rig_for(driver) as rig:
        server = Watched(rig, HTTPD)
        with rig.connect(server.address) as other, rig.socket() as client:
            client.bind((rig.peer_ip, 4321))
            with capturing("-w", file, "tcp", "port 4321") as capture:
                check_refusal(1, "another capture is running", "capture")
                client.connect(server.address)
                get(client, "/plaintext")
                get(other, "/json")
                capture.process.send_signal(signal.SIGINT)
                assert counts_of(capture) == (len(tcpdump(file).splitlines()), 0)
            assert get(client, "/plaintext") == "Hello, World!"
        text = tcpdump(file, "-A")
        assert re.search(r"(?s)Flags \[S\].*Flags \[S\.\].*GET /plaintext.*Hello, World!", text)
        assert text.count("Hello, World!") == 1 and "json" not in text
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        server.program.stop()


def test_a_capture_goes_through_a_pipe_and_ends_with_its_count_or_the_server(tmp_path):
    with rig_for("xdp-4q-2r") as rig:
        server, address = rig.serve(ECHO)
        script = 'set -o pipefail; "$0" capture -c 5 -s 60 tcp | tcpdump -nr -'
        with Program(["bash", "-c", script, WEFT], interactive=True) as pipeline:
            wait_for(lambda: "capturing from" in pipeline.log(), "the capture")
            check_echo(rig.connect(address), 100_000)
            assert counts_of(pipeline) == (5, 0) and pipeline.log().count(" IP ") == 5
            assert "snapshot length 60" in pipeline.log()
        with capturing("-w", tmp_path / "frames") as capture:
            check_echo(rig.connect(address), 1000)
            server.stop()
            assert counts_of(capture)[0] == len(tcpdump(tmp_path / "frames").splitlines()) > 5


def test_a_capture_that_falls_behind_drops_and_counts(tmp_path):
    with rig_for("xdp-1q-1r") as rig, rig.socket(socket.SOCK_DGRAM) as client:
        _, address = rig.serve(ECHO)
        client.connect(address)
        with capturing("-w", tmp_path / "frames", "udp") as capture:
            freeze(capture.process)
            for _ in range(100):
                for _ in range(30):
                    client.send(bytes(1400))
                assert sum(len(client.recv(2000)) for _ in range(30)) == 30 * 1400
            capture.process.send_signal(signal.SIGINT)
            capture.process.send_signal(signal.SIGCONT)
            captured, dropped = counts_of(capture)
        assert dropped > 0 and captured + dropped == 2 * 3000
        assert len(tcpdump(tmp_path / "frames").splitlines()) == captured


def test_a_capture_that_is_killed_makes_way_for_the_next():
    with rig_for("xdp-1q-1r") as rig:
        server, address = rig.serve(ECHO)
        with capturing("-w", os.devnull):
            check_echo(rig.connect(address), 1000)
        check_echo(rig.connect(address), 1000)
        with capturing("-w", os.devnull, "-c", 1) as capture:
            check_echo(rig.connect(address), 1000)
            assert counts_of(capture) == (1, 0)
        server.stop()


def test_captures_run_on_both_sides_of_a_takeover(tmp_path):
    with line_on("xdp-4q-2r") as line:
        old = line.start()
        with capturing("-w", tmp_path / "old") as before:
            line.ask()
            kept = line.rig.programs.enter_context(line.rig.connect(line.address))
            get(kept, "/")
            new = line.succeed(old)
            with capturing("-p", new.process.pid, "-w", tmp_path / "new") as after:
                assert line.ask()[0] == new.process.pid
                check_clean_exit(old)
                assert line.ask()[0] == new.process.pid
                after.process.terminate()
                assert counts_of(before)[1] == counts_of(after)[1] == 0
        for name, server in (("old", old), ("new", new)):
            assert tcpdump(tmp_path / name, "-A").count(f"\n{server.process.pid} ") == 2
        assert {line.ask()[0] for _ in range(20)} == {new.process.pid}
        new.stop()
