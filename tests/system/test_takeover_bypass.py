"""Restarts on the bypass drivers: passing an AF_XDP device on, and draining a DPDK one."""

import itertools
import random
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from generations import check_clean_exit, identity, line_on
from support import (HTTPD, NULL_DEVICE, check_one_message, get, need, read_reply, receive, reset,
                     rig_for, run)
from harness.program import Program, wait_for
from watched import WEFT, Watched

NEW_RINGS = "made new ones"
CARRIES_ON = "the new process ended before it was ready, so this one carries on"


@pytest.fixture
def line():
    with line_on("xdp-4q-2r") as made:
        yield made


def xdp_sockets(server):
    """The inodes of those whose rings it has mapped."""
    return set(re.findall(r"socket:\[(\d+)", Path(f"/proc/{server.process.pid}/maps").read_text()))


def check_bypassed(line, server):
    """The kernel would serve too, from a listener that it has, and then know the connections."""
    clients = [line.rig.programs.enter_context(line.rig.connect(line.address)) for _ in range(30)]
    assert {identity(get(client, "/"))[0] for client in clients} == {server.process.pid}
    known = line.rig.link.weft.run("ss -Htn")
    for client in clients:
        assert f":{client.getsockname()[1]}" not in known
        client.close()


def check_large_exchange(client):
    body = random.Random(1).randbytes(900_000)
    client.sendall(f"POST /?echo HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
                   .encode() + body)
    intact = read_reply(client)[1] == body
    assert intact


def use_jumbo_frames(line):
    line.rig.link.weft.run("ip link set weft0 mtu 9000")
    line.rig.link.peer.run("ip link set peer0 mtu 9000")
    return {}


def use_generic_mode(line):
    line.rig.link.weft.run("ip address flush dev weft0", "ip link add bridge0 up type bridge",
                           "ip link set weft0 master bridge0",
                           f"ip address add {line.rig.ip}/16 dev bridge0")
    line.rig.options[-1] = "bridge0"
    return {}


def use_few_capabilities(line):
    return {"prefix": ["setpriv", "--bounding-set=-all,+net_admin,+net_raw,+bpf,+ipc_lock"]}


@pytest.mark.parametrize("prepare", [use_few_capabilities, use_jumbo_frames, use_generic_mode])
def test_both_processes_share_the_sockets_and_the_new_one_keeps_them(line, tmp_path, prepare):
    how = prepare(line)
    old = line.start(**how)
    sockets = xdp_sockets(old)
    held, _ = line.hold(old, f"until={tmp_path}/done")
    new = line.succeed(old, reactors=1, **how)
    check_bypassed(line, new)
    with line.rig.connect(line.address) as client:
        check_large_exchange(client)
        (tmp_path / "done").touch()
        assert identity(read_reply(held)[1])[0] == old.process.pid
        held.close()
        check_clean_exit(old)
        check_large_exchange(client)
    check_bypassed(line, new)
    assert sockets and xdp_sockets(new) == sockets
    assert int(old.line(msg="stopped")["relayed"]) > 100
    line.rig.check_path(new.stop())
    assert "xdp" not in line.rig.link.weft.run("ip link")


def test_no_frame_is_lost_to_a_line_of_processes_that_end_with_unread_input(line, tmp_path):
    options = ["--ring-size", 256, "--drain", 0, "--log-level", "debug"]
    server = line.start(*options, reactors=1)
    for _ in range(3):
        line.hold(server, f"until={tmp_path}/never")[0].sendall(bytes(50_000))
        line.ask()
        server = line.succeed(server, *options, reactors=1)
        in_use = server.line(msg="went on with the old process's AF_XDP rings")["frames_in_use"]
        # What four fill rings hold, and the last resets.
        assert int(in_use) <= 4 * 256 + 16


def test_the_new_process_binds_again_if_the_old_one_is_killed(line, tmp_path):
    old = line.start()
    line.hold(old, f"until={tmp_path}/never")
    new = line.succeed(old)
    clients = [line.rig.programs.enter_context(line.rig.connect(line.address)) for _ in range(10)]
    old.process.kill()
    assert {identity(get(client, "/"))[0] for client in clients} == {new.process.pid}
    wait_for(lambda: new.log().count(NEW_RINGS) == 2, "both reactors")
    check_bypassed(line, new)
    last = line.succeed(new)
    check_clean_exit(new)
    check_bypassed(line, last)
    assert NEW_RINGS not in last.log()


def test_the_new_process_has_the_device_if_the_old_one_ends_before_it_is_ready(line, tmp_path):
    old = line.start()
    new = line.launch("--gate", tmp_path / "gate")
    new.line(msg="bound")
    old.stop()
    (tmp_path / "gate").touch()
    new.line(msg="ready")
    check_bypassed(line, new)


def test_a_third_process_waits_for_the_first_to_end(line, tmp_path):
    first = line.start()
    held, _ = line.hold(first, f"until={tmp_path}/done")
    second = line.succeed(first)
    third = line.launch()
    assert third.line(msg="waiting for the last takeover to end")["pid"] == str(second.process.pid)
    check_bypassed(line, second)
    (tmp_path / "done").touch()
    read_reply(held)
    held.close()
    check_clean_exit(second)
    check_bypassed(line, third)


def test_the_new_process_can_connect_before_it_is_ready_and_listen_on_more(line, tmp_path):
    old = line.start()
    line.hold(old, f"until={tmp_path}/never")
    with line.rig.socket() as backend:
        backend.bind((line.rig.peer_ip, 80))
        backend.listen()
        new = line.launch("--backend", f"{line.rig.peer_ip}:80", "--gate", tmp_path / "gate",
                          "--also", "bypass::81")
        with backend.accept()[0] as greeted:
            assert receive(greeted, 5) == b"hello" and not line.rig.link.weft.run("ss -Htn")
    (tmp_path / "gate").touch()
    old.line(msg="handed over")
    line.address = (line.rig.ip, 81)
    check_bypassed(line, new)


def test_the_flows_of_a_new_process_that_is_killed_go_back_to_the_kernel(line, tmp_path):
    old = line.start()
    with line.rig.socket() as backend:
        backend.bind((line.rig.peer_ip, 80))
        backend.listen()
        new = line.launch("--backend", f"{line.rig.peer_ip}:80", "--gate", tmp_path / "never")
        greeted, source = backend.accept()
        assert receive(greeted, 5) == b"hello"
        new.process.kill()
        new.process.wait()
        reset(greeted)
        old.line(msg=CARRIES_ON)
        with line.rig.on_weft():
            socket.create_connection(backend.getsockname(), 5, source).close()
    check_bypassed(line, old)


def test_the_ports_of_a_new_process_whose_last_hook_fails_go_back_to_the_kernel(line):
    old = line.start()
    assert line.launch("--also", ":81", "--fail", "on").process.wait(20) == 1
    old.line(msg=CARRIES_ON)
    line.rig.check_kernel_traffic(port=81)
    check_bypassed(line, old)


def test_a_listener_with_no_kernel_socket_is_taken_over(line):
    options = ["--listen", "bypass::8080"]
    old = line.start(*options)
    with line.under_load() as await_answers_from:
        await_answers_from(old)
        new = line.succeed(old, *options)
        check_clean_exit(old)
        await_answers_from(new)
    with line.rig.on_weft(), pytest.raises(OSError, match="in use"):
        socket.create_server(line.address)


def test_a_port_that_was_left_in_time_wait_reaches_the_new_process(line, tmp_path):
    def ask_from(port):
        with line.rig.socket() as client:
            client.bind(("", port))
            client.connect(line.address)
            client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
            answer = identity(read_reply(client)[1])
            assert client.recv(1) == b""
        wait_for(lambda: not line.rig.link.peer.run(f"ss -Htn sport {port}"), "the last ACK")
        return answer[0]

    old = line.start()
    line.hold(old, f"until={tmp_path}/never")
    assert ask_from(5000) == old.process.pid
    new = line.succeed(old)
    assert ask_from(5000) == new.process.pid


def test_a_capture_goes_on_as_the_new_process_takes_charge(line, tmp_path):
    old = line.start()
    held, _ = line.hold(old, f"until={tmp_path}/done")
    new = line.succeed(old)
    capture = line.rig.programs.enter_context(
        Program([WEFT, "capture", "-p", str(new.process.pid), "-w", tmp_path / "frames"]))
    wait_for(lambda: "capturing from" in capture.log(), "the capture")
    line.ask()
    (tmp_path / "done").touch()
    read_reply(held)
    held.close()
    check_clean_exit(old)
    with line.rig.connect(line.address) as client:
        get(client, "/afterwards")
    capture.process.terminate()
    assert capture.process.wait(20) == 0 and b"/afterwards" in (tmp_path / "frames").read_bytes()
    check_bypassed(line, new)
    new.stop()


def test_what_cannot_change_is_refused_or_named(line):
    old = line.start()
    new = line.succeed(old, "--ring-size", 256)
    assert "--ring-size" in new.log().partition("level=warning")[2]
    line.rig.link.weft.run("ip link set weft0 mtu 1600")
    line.rig.link.peer.run("ip link set peer0 mtu 1600")
    new = line.succeed(new)
    assert "the largest MTU" in new.log()
    with line.rig.connect(line.address) as client:
        check_large_exchange(client)
    line.rig.options = ["--driver", "epoll"]
    assert "same --driver" in line.refusal()["fix"]
    check_bypassed(line, new)


def test_dpdk_refuses_and_names_the_other_way():
    need("dpdk")
    check_one_message(run(HTTPD, *NULL_DEVICE, "--takeover"), 1, "one owner", "balancer")


def test_dpdk_hosts_restart_in_turn_behind_a_balancer_and_fail_no_request():
    """The balancer sends each new connection to a host whose last probe passed."""
    over = threading.Event()
    served = [0, 0]

    def start(rig):
        return Watched(rig, HTTPD, "--shutdown-delay", "1s", "--hugepages", "off", port=8080)

    def passes_probe(server):
        with suppress(OSError):
            return server.ask("/readyz")[0] == 200

    def balance():
        for turn in itertools.takewhile(lambda _: not over.is_set(), itertools.cycle((0, 1))):
            if passes_probe(server := servers[turn]):
                with hosts[turn].connect(server.address) as client:
                    assert get(client, "/plaintext") == "Hello, World!"
                served[turn] += 1

    def await_requests(turn):
        before = served[turn]
        wait_for(lambda: served[turn] > before + 10 or balancing.done(), "requests")

    with rig_for("dpdk-1q-1r") as first, rig_for("dpdk-1q-1r") as second:
        hosts = [first, second]
        servers = list(map(start, hosts))
        with ThreadPoolExecutor() as pool:
            balancing = pool.submit(balance)
            try:
                for turn in (0, 1):
                    await_requests(turn)
                    old = servers[turn]
                    with hosts[turn].connect(old.address) as slow:
                        slow.sendall(b"GET /plaintext HTTP/1.1\r\nHost: test\r\n")
                        await_requests(turn)
                        old.program.process.terminate()
                        wait_for(lambda: is_refused(hosts[turn], old.address), "the drain")
                        await_requests(1 - turn)
                        slow.sendall(b"\r\n")
                        assert "Connection: close" in read_reply(slow)[0]
                    check_clean_exit(old.program)
                    servers[turn] = start(hosts[turn])
                    await_requests(turn)
            finally:
                over.set()
            balancing.result()


def is_refused(rig, address):
    with rig.socket() as client:
        return client.connect_ex(address) != 0
