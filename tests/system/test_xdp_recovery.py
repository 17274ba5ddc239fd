"""AF_XDP's modes, and how it recovers when the device changes or loses frames."""

import ctypes
import os
import re
import socket
import struct
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread

import pytest

from support import (BUILD, HTTPD, check_echo, check_one_message, get, is_served_by_bypass,
                     read_reply, rig_fixture, run)
from harness.program import parse_log, wait_for
from watched import weft

ADMIN = "127.0.0.1:9100"
SYS_PIDFD_GETFD, AF_XDP = 438, 44

rig = rig_fixture("xdp-4q-2r")


def readiness(rig):
    with rig.on_weft():
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://{ADMIN}/readyz", timeout=20).status
        except urllib.error.HTTPError as refusal:
            return refusal.code


@pytest.mark.parametrize("asked, mode, reason", [
    ("auto", "native,copy", "the driver of weft0 has no zero-copy mode"),
    ("copy", "native,copy", None), (" Generic ", "generic,copy", None)])
def test_the_ready_line_and_the_doctor_give_the_mode_and_why(rig, asked, mode, reason):
    with rig.on_weft():
        assert f"the mode will be {mode}" in weft("doctor", *rig.options, "--xdp-mode", asked)
    server, address = rig.serve(BUILD / "weft-echo", "--xdp-mode", asked)
    ready = server.line(msg="ready")
    assert (ready["mode"], ready.get("mode_reason")) == (mode, reason)
    check_echo(rig.connect(address), 1 << 20)
    rig.check_path(server.stop())


def refusal(rig, *options):
    with rig.on_weft():
        doctor = run(BUILD / "weft", "doctor", *rig.options, *options)
        done = run(HTTPD, "--listen", ":0", *rig.options, *options)
    assert doctor.returncode == 1 and parse_log(done.stderr)[0]["msg"] in doctor.stdout
    return done


def test_a_mode_that_is_asked_for_by_name_never_falls_back(rig):
    check_one_message(refusal(rig, "--xdp-mode", "zero-copy"), 1, "no zero-copy", "--xdp-mode")


def test_a_member_is_refused_with_its_masters_name(rig):
    rig.link.weft.run("ip link add bridge0 up type bridge", "ip link set weft0 master bridge0")
    check_one_message(refusal(rig), 1, "weft0 is a member of bridge0", "--device")


def test_a_refusal_of_native_mode_is_given_in_the_drivers_words(rig):
    rig.link.weft.run("ethtool -L weft0 rx 1")
    server, address = rig.serve(HTTPD)
    assert "XDP expects number of rx queues" in server.line(level="warning")["msg"]
    assert server.line(msg="ready")["mode"] == "generic,copy"
    assert is_served_by_bypass(rig, address)


def test_frames_are_not_merged_below_a_generic_program(rig):
    rig.link.weft.run("ip address flush dev weft0", "ip link add bridge0 up type bridge",
                      "ip link set weft0 master bridge0", "ethtool -K weft0 gro on",
                      f"ip address add {rig.ip}/16 dev bridge0")
    rig.options[-1] = "bridge0"
    server, address = rig.serve(BUILD / "weft-echo")
    check_echo(rig.connect(address), 8 << 20)
    rig.check_path(server.stop())
    assert server.log().count("level=warning") == 1  # of generic mode
    assert "xdp" not in rig.link.weft.run("ip link show weft0")


def test_queues_that_are_added_get_sockets_and_no_connection_is_reset(rig):
    rig.link.peer.run("ethtool -L peer0 tx 1")
    rig.link.weft.run("ethtool -L weft0 rx 1")
    server, address = rig.serve(HTTPD)
    with ExitStack() as stack:
        clients = [stack.enter_context(rig.connect(address)) for _ in range(20)]
        rig.link.weft.run("ethtool -L weft0 rx 4")
        rig.link.peer.run("ethtool -L peer0 tx 4")
        for client in clients:
            client.sendall(b"GET /json HTTP/1.1\r\nHost: a\r\n\r\n")
        assert all(b"Hello" in read_reply(client)[1] for client in clients)
    server.line(msg="bound new sockets to weft0", queues="4")
    assert is_served_by_bypass(rig, address)
    assert "tcp_resets_sent" not in server.stop() and "level=error" not in server.log()


def test_readiness_follows_the_link(rig):
    server, address = rig.serve(HTTPD, "--admin", ADMIN)
    assert readiness(rig) == 200
    rig.link.peer.run("ip link set peer0 down")
    server.line(msg="weft0 has no link")
    assert readiness(rig) == 503
    rig.link.peer.run("ip link set peer0 up")
    server.line(msg="weft0 has a link")
    assert readiness(rig) == 200 and is_served_by_bypass(rig, address)


def misdirect(rig, server):
    """Gives every queue one socket, as when a program runs on another device than its
    sockets'. The kernel then drops what is redirected on the other queues, and counts nothing."""
    libc = ctypes.CDLL(None, use_errno=True)
    bpf = ctypes.CDLL("libbpf.so.1")
    fds = f"/proc/{server.process.pid}/fdinfo"
    with ExitStack() as stack:
        process = os.pidfd_open(server.process.pid)
        stack.callback(os.close, process)

        def borrow(number):
            fd = libc.syscall(SYS_PIDFD_GETFD, process, int(number), 0)
            if fd >= 0:
                stack.callback(os.close, fd)
            return fd

        def is_xdp(fd):
            family = ctypes.c_int()
            libc.getsockopt(fd, socket.SOL_SOCKET, socket.SO_DOMAIN, ctypes.byref(family),
                            ctypes.byref(ctypes.c_int(4)))
            return family.value == AF_XDP

        # Not queue 0's, where a veth puts everything in generic mode.
        chosen = [fd for fd in map(borrow, os.listdir(fds)) if is_xdp(fd)][1]
        for number in os.listdir(fds):
            with suppress(FileNotFoundError), open(f"{fds}/{number}") as info:
                if re.search(r"^map_type:\s+17$", info.read(), re.MULTILINE):
                    for queue in range(4):
                        assert bpf.bpf_map_update_elem(borrow(number), struct.pack("I", queue),
                                                       struct.pack("I", chosen), 0) == 0


@contextmanager
def knocking(rig, address):
    """New connections keep coming, on every queue."""
    over = Event()

    def knock():
        for _ in range(3000):
            with rig.socket() as client:
                client.setblocking(False)
                client.connect_ex(address)
                if over.wait(0.02):
                    return

    thread = Thread(target=knock)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def test_deafness_brings_new_sockets_then_a_safer_mode_and_then_the_kernel(rig):
    server, address = rig.serve(HTTPD, "--admin", ADMIN)
    with knocking(rig, address), rig.connect(address) as lasting:
        misdirect(rig, server)
        assert "do not reach its socket" in server.line(effect="Weft binds new sockets")["msg"]
        server.line(msg="bound new sockets to weft0", mode="native,copy")
        assert get(lasting, "/plaintext") and is_served_by_bypass(rig, address)

        misdirect(rig, server)
        server.line(msg="bound new sockets to weft0", mode="generic,copy")
        assert is_served_by_bypass(rig, address) and readiness(rig) == 200

        with rig.connect(address) as silent, pytest.raises(ConnectionResetError):
            assert get(silent, "/plaintext")
            misdirect(rig, server)
            assert "the kernel serves all of weft0" in server.line(level="error")["effect"]
            silent.recv(1)
    assert not is_served_by_bypass(rig, address) and readiness(rig) == 503
    assert "xdp" not in rig.link.weft.run("ip link show weft0")
    rig.check_kernel_traffic()
    server.stop()


def test_merged_frames_that_cannot_be_prevented_give_the_traffic_to_the_kernel(rig):
    """As in a pod, the device that merges is in another namespace."""
    rig.link.weft.run("ip address flush dev weft0", "ethtool -K weft0 gro on",
                      "ip link add link weft0 name pod0 type macvlan")
    with ExitStack() as stack:
        pod = stack.enter_context(type(rig.link.weft)())
        rig.link.weft.run(f"ip link set pod0 netns {pod.path}")
        pod.run(f"ip address add {rig.ip}/16 dev pod0", "ip link set pod0 up")
        stack.callback(setattr, rig.link, "weft", rig.link.weft)
        rig.link.weft, rig.options[-1] = pod, "pod0"
        server, address = rig.serve(BUILD / "weft-echo")

        def has_given_up():
            with suppress(OSError), rig.connect(address) as client:
                client.send(bytes(50_000))
                client.settimeout(0.2)
                client.recv(1)
            return "level=error" in server.log()

        wait_for(has_given_up, "an error")
        assert "gro off" in server.line(level="error")["fix"]
        check_echo(rig.connect(address), 4 << 20)


def test_many_hand_offs_bring_one_warning(rig):
    server, address = rig.serve(HTTPD)
    assert server.line(msg="ready")["rss"] == "no"
    with rig.on_peer():
        wait_for(lambda: subprocess.run(["wrk", "-t1", "-c32", "-d1", "http://%s:%d/" % address],
                                        capture_output=True, check=True, timeout=20) and
                 "copied to another reactor" in server.log(), "the warning")
    server.stop()
    assert server.log().count("copied to another reactor") == 1
