"""A Weft program as a Unix process: however it is started, and whatever it starts."""

import os
import resource
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from pki import pki
from support import CPUS, HTTPD, PROGRAMS, get, need, port_of, read_reply, rig_fixture, rig_for
from test_tls import identity, secure
from harness.program import Program, wait_for

APPLICATION = PROGRAMS / "application"
rig = rig_fixture("io_uring")


def ask(server, path):
    with socket.create_connection(("127.0.0.1", port_of(server)), timeout=20) as client:
        return get(client, path)


def test_sighup_reloads_the_certificate_and_cuts_nothing_short(rig, tmp_path):
    def install(name):
        for ending in ("pem", "key"):
            shutil.copy(pki() / f"{name}.{ending}", tmp_path / f"site.{ending}")

    def served_name():
        with secure(rig, address) as client:
            return client.getpeercert()["subject"][0][0][1]

    install("localhost")
    server, address = rig.serve(HTTPD, *identity("site", tmp_path), "--tls-reload", "0")
    with secure(rig, address) as client:
        client.sendall(b"GET /sleep?ms=300 HTTP/1.1\r\nHost: test\r\n\r\n")
        install("edwards")
        server.process.send_signal(signal.SIGHUP)
        server.line(msg="reloaded the TLS files")
        head, body = read_reply(client)
        assert body == b"Slept 300 ms\n" and "close" not in head
    assert served_name() == "edwards"
    (tmp_path / "site.key").unlink()
    server.process.send_signal(signal.SIGHUP)
    server.line(msg="kept the old TLS files")
    assert served_name() == "edwards"
    counters = server.stop()
    assert counters["tls_reloads"] == counters["tls_reload_failures"] == 1


@pytest.mark.parametrize("inherited", ["--block-signal", "--ignore-signal"])
def test_what_the_parent_did_to_signals_is_undone(tmp_path, inherited):
    status = tmp_path / "status"
    with Program(["env", inherited, APPLICATION, "--command",
                  f"exec cat /proc/self/status >{status}"]) as server:
        assert ask(server, "/command") == "0"
        child = dict(line.split(":\t", 1) for line in status.read_text().splitlines())
        matter = sum(1 << number - 1 for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM,
                                                    signal.SIGPIPE, signal.SIGCHLD))
        assert int(child["SigBlk"], 16) == 0 and int(child["SigIgn"], 16) & matter == 0
        server.process.send_signal(signal.SIGHUP)
        server.line(msg="reloading on SIGHUP")
        server.stop()


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            yield process
        finally:
            process.kill()


def test_closed_standard_descriptors_are_not_given_to_anything_else(tmp_path):
    path = tmp_path / "socket"
    with running("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", HTTPD, "--access-log", "--listen",
                 f"unix:{path}") as process, socket.socket(socket.AF_UNIX) as client:
        wait_for(lambda: client.connect_ex(str(path)) == 0, "the server")
        assert [get(client, "/plaintext") for _ in range(2)] == ["Hello, World!"] * 2
        assert [os.readlink(f"/proc/{process.pid}/fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3
        process.terminate()
        assert process.wait(20) == 0


def test_a_new_thread_and_a_child_get_what_the_program_was_given():
    need("two CPUs")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with Program(["taskset", "-c", ",".join(map(str, CPUS)), "prlimit", f"--nofile=512:{hard}",
                  APPLICATION]) as server:
        assert ask(server, "/thread") == "2 1"
        assert ask(server, "/fork") == f"2 512 {signal.SIGTERM.value}"
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
        server.stop()


def test_a_small_limit_on_the_stack_is_enough():
    with Program(["prlimit", f"--stack={60 << 10}", HTTPD, "--listen", "127.0.0.1:0", "--admin",
                  "127.0.0.1:9090"]) as server:
        assert ask(server, "/plaintext") == "Hello, World!"
        for page in ("fibers", "metrics"):
            with socket.create_connection(("127.0.0.1", 9090), timeout=20) as client:
                assert get(client, f"/{page}")
        server.stop()


def test_a_signal_to_the_process_and_to_its_group_is_one_request_to_stop():
    for _ in range(8):
        with Program(["timeout", "20", HTTPD, "--listen", "127.0.0.1:0"]) as wrapper:
            with socket.create_connection(("127.0.0.1", port_of(wrapper)), timeout=20) as client:
                client.sendall(b"GET /sleep?ms=50 HTTP/1.1\r\nHost: test\r\n\r\n")
                wrapper.process.terminate()  # it passes that on in both ways
                assert read_reply(client)[1] == b"Slept 50 ms\n"
            assert wrapper.process.wait(20) == 0


@pytest.mark.parametrize("name", ["io_uring", "epoll", "xdp-4q-2r", "dpdk-2q-2r"])
def test_a_child_inherits_no_descriptor_of_the_runtimes(name, tmp_path):
    def inherited_from(server):
        with rig.connect((rig.ip, 80)) as client:
            assert get(client, "/command") == "0"
        return listing.read_text().split()

    listing = tmp_path / "listing"
    with rig_for(name) as rig:
        command = [APPLICATION, "--listen", f"{rig.ip}:80", "--admin", "127.0.0.1:81",
                   "--command", f"exec ls /proc/self/fd >{listing}"]
        server = rig.start(*command)
        own = ["0", "1", "2", "3"]  # the last is the listing's
        assert inherited_from(server) == own
        if name.startswith("dpdk"):
            return
        # One that is killed leaves an AF_XDP successor to bind new sockets, long after its start.
        successor = rig.start(*command, "--takeover")
        server.process.kill()
        server.process.wait()
        assert inherited_from(successor) == own
