"""`weft run`: the ways in which programs use sockets, and what it does for those it cannot help."""

import errno
import fcntl
import os
import random
import shutil
import signal
import socket
import termios
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
import redis

from host_policy import AS_NOBODY, load_rules
from posix_programs import FAREWELL
from preloaded import PORT, WEFT, finish, script, start, totals, weft_run
from support import (BUILD, ROOT, check_datagrams, check_echo, check_no_spinning, endpoint, receive,
                     receive_all, rig_fixture, run)
from harness.program import Program, parse_log, wait_for
from watched import Metrics, check_refusal, weft

rig = rig_fixture("xdp-4q-1r")
both_drivers = pytest.mark.parametrize("rig", ["xdp-4q-1r", "dpdk-1q-1r-v6"], indirect=True)
XDP = ["run", "--driver", "xdp", "--device", "lo"]
REDIS = ROOT / "build-packages/usr/bin/redis-server"


def serve(rig, *arguments, options=()):
    program = start(rig, *script("posix_programs.py", *arguments), options=options,
                    interactive=True)
    program.line(msg="listening")
    return program


def connect(rig):
    return rig.connect((rig.ip, PORT))


def go_on(program):
    os.write(program.process.stdin.fileno(), b"\n")


def terminate(program):
    program.process.terminate()
    return finish(program, -signal.SIGTERM)


def warnings_of(program):
    return [line["msg"] for line in parse_log(program.log()) if line["level"] != "info"]


def kernel_has(rig, client):
    return f":{client.getsockname()[1]}" in rig.link.weft.run("ss -Htn")


@both_drivers
@pytest.mark.parametrize("style", ["blocking", "one_shot", "edge_triggered", "with_asyncio",
                                   "forking", "executing", "passing"])
def test_each_style_of_server_echoes_every_byte(rig, style):
    sizes = [0, 1, 5000, 100_000, 1_000_000, 3_000_000]
    server = serve(rig, style)
    with ThreadPoolExecutor(len(sizes)) as pool:
        list(pool.map(check_echo, [connect(rig) for _ in sizes], sizes))
    counters = terminate(server)
    rig.check_path(counters)
    assert counters["accepted"] == len(sizes) and counters["bytes_received"] >= sum(sizes)
    assert not warnings_of(server)


@both_drivers
def test_datagrams(rig):
    server = serve(rig, "with_asyncio")
    check_datagrams(rig, (rig.ip, PORT))
    assert terminate(server)["udp_received"] >= 3


@pytest.mark.parametrize("style", ["spawning", "closing_all"])
def test_descriptors_that_are_handled_behind_the_programs_back(rig, style):
    server = serve(rig, style)
    check_echo(connect(rig), 100_000)
    assert finish(server)["accepted"] == 1


def test_the_addresses_survive_an_exec(rig):
    serve(rig, "inheriting")
    with connect(rig) as client:
        assert not kernel_has(rig, client)
        assert receive_all(client).decode() == " ".join(
            str((f"::ffff:{ip}", port))
            for ip, port in (client.getpeername(), client.getsockname()))


def test_a_snapshot_leaves_connections_on_the_stack_and_holds_them_open(rig):
    server = serve(rig, "snapshot")
    with connect(rig) as client:
        client.sendall(b"ping")
        assert receive(client, 4) == b"ping" and not rig.link.weft.run("ss -Htn")
        client.shutdown(socket.SHUT_WR)
        server.line(msg="closed")
        assert "FIN-WAIT" in rig.link.peer.run("ss -Htn")
        go_on(server)
        assert receive_all(client) == b""
    finish(server)


def test_a_program_that_is_busy_elsewhere_still_acknowledges(rig):
    server = serve(rig, "busy")
    with connect(rig) as client:
        server.line(msg="accepted")
        client.sendall(FAREWELL[:50_000])
        wait_for(lambda: fcntl.ioctl(client, termios.TIOCOUTQ, bytes(4)) == bytes(4), "the ACKs")
        go_on(server)
        assert receive(client, 50_000) == FAREWELL[:50_000]
    finish(server)


@pytest.mark.parametrize("how", ["exit", "_exit", "signal", "stdio"])
def test_unsent_data_is_delivered_after_the_end(rig, how):
    server = serve(rig, "farewell", how)
    with rig.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        client.connect((rig.ip, PORT))
        server.line(msg="written")
        assert receive_all(client) == FAREWELL
        assert finish(server, -signal.SIGTERM if how == "signal" else 0)["accepted"] == 1


def test_signals_interrupt_waits_as_on_linux(rig):
    server = serve(rig, "interrupted")
    with connect(rig) as client:
        assert receive(client, 7 * 6) == b"EINTR " * 7
        wakeups = server.line(msg="restarting")["wakeups"]
        with open(f"/proc/{server.process.pid}/fd/{wakeups}", "rb") as handled:
            assert handled.read(3) == bytes([signal.SIGALRM]) * 3
        client.sendall(b"x")
        assert receive_all(client) == b"1 "
    finish(server)


def test_sigpipe_ends_the_program(rig):
    server = serve(rig, "broken_pipe")
    with connect(rig):
        finish(server, -signal.SIGPIPE)


def test_what_is_not_supported_fails_with_one_line(rig):
    server = serve(rig, "unsupported")
    with connect(rig) as client:
        assert receive_all(client).split() == [b"%d" % errno.EOPNOTSUPP, b"%d" % errno.ENOPROTOOPT]
    finish(server)
    assert warnings_of(server) == ["MSG_OOB is not supported on Weft's stack"]


def test_an_old_worker_leaves_new_clients_to_its_successor(rig):
    master = start(rig, *script("posix_programs.py", "workers"), ready=False, interactive=True)
    go_on(master)
    master.line(msg="working", generation="0")
    with connect(rig) as old:
        assert receive(old, 1) == b"0" and not kernel_has(rig, old)
        go_on(master)
        master.line(msg="forked")
        go_on(master)
        master.line(msg="retiring", generation="0")
        with connect(rig) as new:
            assert kernel_has(rig, new)
            check_echo(old, 10_000)
            assert receive(new, 1) == b"1"
    master.process.stdin.close()
    master.process.stdin = None
    assert finish(master)["left_to_kernel"] > 0


def test_local_clients_and_other_ports_are_the_kernels(rig):
    server = serve(rig, "blocking")
    rig.check_kernel_traffic()
    for ip in ("127.0.0.1", rig.ip):
        with rig.on_weft():
            check_echo(socket.create_connection((ip, PORT), 20), 100_000)
    check_no_spinning(server)
    assert "accepted" not in terminate(server)


def test_the_firewall_judges_new_flows(rig):
    load_rules(rig, "table inet host { chain input { type filter hook input priority 0; "
                    "tcp sport 4000 counter reject with tcp reset; }; }")
    server = serve(rig, "blocking")
    with rig.socket() as refused, pytest.raises(ConnectionRefusedError):
        refused.bind(("", 4000))
        refused.connect((rig.ip, PORT))
    check_echo(connect(rig), 100_000)
    assert terminate(server)["accepted"] == 1


def test_the_weft_command_and_admin_see_the_program(rig):
    server = serve(rig, "blocking", options=["--admin", "127.0.0.1:0", "--memory", "64MiB"])
    with connect(rig) as client:
        client.sendall(b"x")
        assert receive(client, 1) == b"x"
        assert endpoint(*client.getsockname()) in weft("connections", "-p", server.process.pid)
    with rig.on_weft():
        admin = HTTPConnection(server.line(msg="admin")["address"], timeout=20)
        admin.request("GET", "/metrics")
    metrics = Metrics(admin.getresponse().read().decode())
    admin.close()
    assert 0 < metrics["weft_busy_seconds_total"] < 20
    assert metrics["weft_accepted_total"] == 1 and metrics["weft_memory_budget_bytes"] == 64 << 20


def test_a_second_process_says_that_it_is_not_accelerated(rig):
    serve(rig, "blocking")
    with rig.on_peer(), socket.create_server((rig.peer_ip, 9)), rig.on_weft():
        done = run(*weft_run(rig, "nc", "-z", rig.peer_ip, 9))
    assert done.returncode == 0 and "not accelerated" in done.stderr and "ready" not in done.stderr


@both_drivers
def test_curl(rig, tmp_path):
    (tmp_path / "file").write_bytes(FAREWELL * 10)
    with rig.on_peer():
        files = rig.programs.enter_context(Program(
            [BUILD / "weft-httpd", "--driver", "epoll", "--listen", f":{PORT}", "--root",
             tmp_path]))
    files.line(msg="ready")
    with rig.on_weft():
        done = run(*weft_run(rig, "curl", "-sS", "--noproxy", "*", "-o", tmp_path / "copy",
                             f"http://{endpoint(rig.peer_ip, PORT)}/file"))
    assert done.returncode == 0 and (tmp_path / "copy").read_bytes() == FAREWELL * 10
    assert totals(done.stderr)["bytes_received"] > len(FAREWELL) * 10


@both_drivers
def test_redis_through_a_snapshot(rig, tmp_path):
    server = start(rig, REDIS, "--port", PORT, "--dir", tmp_path, "--protected-mode", "no",
                   "--rdb-key-save-delay", 500, interactive=True)
    source = random.Random(2)
    values = {f"key{i}": source.randbytes(source.choice([1, 100, 20_000])) for i in range(500)}
    with rig.on_peer(), redis.Redis(rig.ip, PORT, socket_timeout=20) as client:
        assert client.mset(values) and client.bgsave()

        def has_saved():
            assert client.mget(values) == list(values.values())
            return not client.info("persistence")["rdb_bgsave_in_progress"]

        wait_for(has_saved, "the snapshot")
        assert client.info("persistence")["rdb_last_bgsave_status"] == "ok"
        assert not rig.link.weft.run("ss -Htn")
    assert server.stop()["accepted"] == 1 and not warnings_of(server)
    assert "500 keys read" in run("redis-check-rdb", tmp_path / "dump.rdb").stdout


def test_redis_needs_only_the_documented_capabilities(rig):
    with rig.on_weft():
        server = rig.programs.enter_context(Program([*AS_NOBODY, *weft_run(
            rig, REDIS, "--port", PORT, "--save", "",
            "--protected-mode", "no", options=["--control=off"])], interactive=True))
    server.line(msg="ready")
    with rig.on_peer(), redis.Redis(rig.ip, PORT, socket_timeout=20) as client:
        assert client.set("key", "value") and client.get("key") == b"value"
    assert server.stop()["accepted"] == 1 and not warnings_of(server)


def test_it_becomes_the_program():
    done = run(WEFT, *XDP, "--", "sh", "-c", "echo $PPID $0; exit 7", "--driver")
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{os.getpid()} --driver\n", "")


def test_what_cannot_be_preloaded_is_refused(tmp_path):
    def compiled(name, *flags, code=""):
        run("cc", "-xc", "-", "-o", tmp_path / name, *flags, check=True,
            input=code + "int main(void) { return 0; }")
        return tmp_path / name

    static = compiled("static", "-static")
    go = compiled("go", code='__attribute__((section(".go.buildinfo"))) char info[] = "Go";')
    setuid = compiled("setuid")
    shutil.chown(setuid, 65534)
    setuid.chmod(0o4755)
    (tmp_path / "script").write_text(f"#! {static} -x\n")
    for words, path in [("statically linked", static), ("a Go program", go), ("setuid", setuid),
                        ("statically linked", tmp_path / "script")]:
        check_refusal(126, words, *XDP, "--", path)


@pytest.mark.parametrize("status, words, arguments", [
    (2, "usage: weft run", XDP), (2, "usage: weft run", [*XDP, "true"]),
    (2, "needs --driver xdp or", ["run", "--", "true"]),
    (2, "--fast", [*XDP, "--fast", "--", "true"]),
    (1, "no interface 'none0'", [*XDP[:-1], "none0", "--", "true"]),
    (127, "not in PATH", [*XDP, "--", "no-such-program"])])
def test_wrong_usage(status, words, arguments):
    check_refusal(status, words, *arguments)
