"""--takeover, in what all drivers share and on kernel sockets."""

import errno
import json
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest

import generations
from generations import PORT, Line, ask_on, check_clean_exit, identity, line_on
from support import (KERNEL_DRIVERS, PROGRAMS, WITHOUT_PRIVILEGES, freeze, get, need, read_reply,
                     receive_all, rig_for)
from harness.program import wait_for

DRIVERS = KERNEL_DRIVERS + ["xdp-4q-2r"]
LONE_PORT = 8081


@pytest.fixture
def line(request):
    need("root", "two CPUs")
    with line_on(getattr(request, "param", "epoll")) as made:
        yield made


def on(*drivers):
    return pytest.mark.parametrize("line", drivers, indirect=True)


@pytest.mark.parametrize("line, steering, count", [
    ("io_uring", "ebpf", 20), ("epoll", "cbpf", 20), ("xdp-4q-2r", "xdp", 20),
    ("io_uring", "cbpf", 3), ("epoll", "ebpf", 3), ("xdp-1q-2r-v6", "xdp", 3)], indirect=["line"])
def test_takeovers_in_a_row_fail_no_request(line, steering, count):
    prefix = WITHOUT_PRIVILEGES if steering == "cbpf" else []
    path = f"{os.environ['WEFT_RUNTIME_DIR']}/http"
    options = ["--also", f"unix:{path}", "--lone", f":{LONE_PORT}"]

    def ask_by_unix():
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(20)
            client.connect(path)
            return identity(get(client, "/"))

    def ask_lone():
        with line.rig.connect((line.rig.ip, LONE_PORT)) as client:
            return identity(receive_all(client))

    servers = [line.start(*options, prefix=prefix, reactors=1 + (steering == "xdp"))]
    with (line.under_wrk(), line.under_wrk("-H", "Connection: close"),
          line.under_load(ask_by_unix, ask_lone) as await_answers_from):
        for number in range(count):
            await_answers_from(servers[-1])
            servers.append(line.succeed(servers[-1], *options, prefix=prefix,
                                        reactors=[2, 1, 2][number % 3]))
            assert servers[-1].line(msg="ready")["steering"] == steering
        for old in servers[:-1]:
            check_clean_exit(old)
        await_answers_from(servers[-1])
    line.rig.check_path(servers[-1].stop())
    assert not os.listdir(os.environ["WEFT_RUNTIME_DIR"])


@on(*KERNEL_DRIVERS)
def test_what_is_queued_on_a_listener_outlasts_its_reactor(line, tmp_path):
    old = line.start("--steering", "hash")
    new = line.launch("--gate", tmp_path / "gate", reactors=1)
    new.line(msg="bound")
    freeze(old.process)
    clients = [line.rig.programs.enter_context(line.rig.connect(line.address)) for _ in range(40)]
    flows = [line.rig.programs.enter_context(line.flow()) for _ in range(40)]
    for flow in flows:
        flow.send(b"?")
    queued = [row.split()[1] for row in line.rig.run("ss", "-Hltn").stdout.splitlines()]
    assert len(queued) == 2 and "0" not in queued
    (tmp_path / "gate").touch()
    answers = [get(client, "/") for client in clients] + [flow.recv(100) for flow in flows]
    assert set(map(identity, answers)) == {(new.process.pid, 0)}


@on(*KERNEL_DRIVERS)
def test_a_stuck_reactor_holds_up_neither_the_takeover_nor_new_clients(line, tmp_path):
    old = line.start(reactors=1)
    held, _ = line.hold(old, f"stuck={tmp_path}/free")
    new = line.start(reactors=1)
    assert {line.ask()[0] for _ in range(20)} == {new.process.pid}
    (tmp_path / "free").touch()
    assert identity(read_reply(held)[1])[0] == old.process.pid
    check_clean_exit(old)


@on(*DRIVERS)
def test_a_client_that_has_yet_to_ask_is_answered_and_told_to_leave(line):
    old = line.start()
    with line.rig.connect(line.address) as client:
        get(client, "/")
        line.succeed(old)
        client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        head, body = read_reply(client)
    assert "Connection: close" in head and identity(body)[0] == old.process.pid
    check_clean_exit(old)


@on(*DRIVERS)
def test_new_flows_go_to_the_new_process_while_a_long_request_finishes(line, tmp_path):
    old = line.start("--drain", "5m")  # a busy machine is slow to make the flows
    held, _ = line.hold(old, f"until={tmp_path}/done")
    new = line.succeed(old)
    for ask in (line.ask, line.ask_by_udp):
        assert {ask() for _ in range(1000)} <= {(new.process.pid, 0), (new.process.pid, 1)}
    (tmp_path / "done").touch()
    assert identity(read_reply(held)[1])[0] == old.process.pid
    held.close()
    check_clean_exit(old)


@on(*DRIVERS)
def test_ready_waits_for_a_late_reactor_and_no_client_notices(line):
    old = line.start(reactors=1)
    with line.under_load() as await_answers_from:
        await_answers_from(old)
        new = line.succeed(old, "--lag", "500ms", "--stall", "0")
        await_answers_from(new)
    assert new.log().index("caught up") < new.log().index("msg=ready")


@on(*DRIVERS)
def test_a_process_that_fails_before_it_is_ready_leaves_the_old_one_serving(line, tmp_path):
    old = line.start(reactors=1)
    with line.under_load() as await_answers_from:
        for ended, number in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
            doomed = line.launch("--gate", tmp_path / "never")
            doomed.line(msg="bound")
            assert {ask()[0] for ask in (line.ask, line.ask_by_udp) * 30} == {old.process.pid}
            assert "another process is taking over" in line.refusal()["msg"]
            doomed.process.send_signal(number)
            wait_for(lambda: old.log().count("this one carries on") == ended, "the old process")
        assert "203.0.113.1" in line.refusal("--also", "203.0.113.1:80")["msg"]
        assert line.ask()[0] == old.process.pid
        await_answers_from(line.succeed(old))
    check_clean_exit(old)


@on(*DRIVERS)
def test_the_new_process_serves_on_if_the_old_one_is_killed(line, tmp_path):
    old = line.start()
    line.hold(old, f"until={tmp_path}/never")
    new = line.succeed(old)
    old.process.kill()
    old.process.wait()
    assert {ask()[0] for ask in (line.ask, line.ask_by_udp) * 100} == {new.process.pid}


@on(*DRIVERS)
def test_a_second_instance_refuses_to_start_without_the_option(line):
    old = line.start(takeover=False)
    assert "--takeover" in line.refusal(takeover=False)["fix"]
    assert line.ask()[0] == old.process.pid


@pytest.mark.parametrize("prefix", [[], WITHOUT_PRIVILEGES])
def test_udp_flows_keep_their_reactors_as_the_old_process_closes_its_sockets(line, prefix):
    old = line.start(prefix=prefix)
    flows = [line.rig.programs.enter_context(line.flow()) for _ in range(40)]
    reactors = [ask_on(flow)[1] for flow in flows]
    new = line.succeed(old, prefix=prefix)
    check_clean_exit(old)
    assert [ask_on(flow) for flow in flows] == [(new.process.pid, reactor) for reactor in reactors]
    assert set(reactors) == {0, 1}


def test_a_listener_that_the_new_process_does_not_want_closes(line):
    old = line.start("--also", f":{LONE_PORT}")
    line.succeed(old)
    check_clean_exit(old)
    with pytest.raises(ConnectionRefusedError), line.rig.socket() as client:
        client.connect((line.rig.ip, LONE_PORT))


def test_only_the_very_same_address_in_the_same_network_is_taken(line):
    old = line.start()
    assert "very same address" in line.refusal("--listen", f":{PORT}")["fix"]
    with rig_for("epoll") as elsewhere, elsewhere.on_weft(), socket.create_server(line.address):
        assert "in use" in Line(elsewhere).refusal()["msg"]
    assert line.ask()[0] == old.process.pid and "carries on" not in old.log()


def test_another_user_cannot_take_over(line, monkeypatch):
    old = line.start()
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        copy = shutil.copy(generations.GENERATION, directory)
        monkeypatch.setattr(generations, "GENERATION", copy)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        assert "Permission denied" in line.refusal(prefix=nobody)["msg"]

    # Even with the way to the socket open, the old process checks who is calling.
    place = Path(os.environ["WEFT_RUNTIME_DIR"])
    [meeting] = place.glob("*.takeover")
    place.chmod(0o755)
    meeting.chmod(0o777)
    with socket.socket(socket.AF_UNIX) as caller:
        caller.settimeout(2)
        os.seteuid(65534)
        try:
            caller.connect(str(meeting))
        finally:
            os.seteuid(0)
        assert caller.recv(1) == b""
    assert line.ask()[0] == old.process.pid


def test_a_stopped_process_is_named_and_nonsense_is_shrugged_off(line):
    old = line.start()
    [meeting] = Path(os.environ["WEFT_RUNTIME_DIR"]).glob("*.takeover")
    for nonsense in (b"", b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 1000):
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(str(meeting))
            caller.sendall(nonsense)
    freeze(old.process)
    assert f"process {old.process.pid}: it does not answer" in line.refusal()["msg"]
    old.process.send_signal(signal.SIGCONT)
    wait_for(lambda: "carries on" in old.log(), "the old process")
    line.succeed(old)


def test_a_failure_to_load_the_new_steering_leaves_the_old(line):
    old = line.start("--steering", "queue")
    denied = [PROGRAMS / "deny", "bpf", str(errno.EPERM)]
    assert "eBPF" in line.refusal("--require-ebpf", prefix=denied)["msg"]
    assert placements(line) == [{(old.process.pid, 0)}, {(old.process.pid, 1)}]


@pytest.mark.parametrize("options, word, reactors", [
    ([], "steering=cbpf", {0, 1}), (["--require-ebpf"], "the old process's steering stays", {0})])
def test_a_failure_to_update_the_map_leaves_working_steering(line, options, word, reactors):
    old = line.start(reactors=1)
    for map_id in socket_maps(old):
        line.rig.run("bpftool", "map", "freeze", "id", map_id, check=True)
    new = line.succeed(old, *options)
    check_clean_exit(old)
    assert word in new.log() and "level=warning" in new.log()
    assert {line.ask() for _ in range(50)} == {(new.process.pid, each) for each in reactors}


def test_the_kernel_driver_may_change(line):
    need("io_uring")
    old = line.start()
    with line.under_load() as await_answers_from:
        for driver in KERNEL_DRIVERS:
            await_answers_from(old)
            old = line.succeed(old, "--driver", driver)
            assert old.line(msg="ready")["driver"] == driver
        await_answers_from(old)


def descriptors(server):
    return list(Path(f"/proc/{server.process.pid}/fdinfo").iterdir())


def socket_maps(server):
    """The ids of those of type BPF_MAP_TYPE_REUSEPORT_SOCKARRAY: TCP's and UDP's."""
    return [text.partition("map_id:")[2].split()[0]
            for text in map(Path.read_text, descriptors(server)) if "map_type:\t20\n" in text]


def placements(line):
    """Who answers the connections that arrive on each CPU."""
    affinity = os.sched_getaffinity(0)
    try:
        return [os.sched_setaffinity(0, {cpu}) or {line.ask() for _ in range(20)}
                for cpu in generations.CPUS]
    finally:
        os.sched_setaffinity(0, affinity)


def test_flows_reach_their_cores_as_the_kind_of_steering_changes(line):
    server = line.start("--steering", "hash", reactors=1)
    for mode in ("ebpf", "cbpf", "ebpf"):
        server = line.succeed(server, "--steering", "queue",
                              prefix=WITHOUT_PRIVILEGES if mode == "cbpf" else [])
        assert server.line(msg="ready")["steering"] == mode
        assert placements(line) == [{(server.process.pid, 0)}, {(server.process.pid, 1)}]


def test_restarts_with_changing_cores_leave_one_map_entry_for_each_socket(line):
    first = server = line.start()
    count = len(descriptors(first))
    for number in range(100):
        old, server = server, line.succeed(server, reactors=1 + number % 2)
        check_clean_exit(old)
    wait_for(lambda: len(descriptors(server)) == count, "the old connection to close")
    dumps = [json.loads(line.rig.run("bpftool", "-j", "map", "dump", "id", map_id).stdout)
             for map_id in socket_maps(server)]
    assert [sum("error" not in entry["value"] for entry in dump) for dump in dumps] == [2, 2]
    assert len(line.rig.run("ss", "-Hltun").stdout.splitlines()) == 4
