"""Shared buffers: the cmocka programs, and the static files and cache values that use them."""

import random
import re
import socket
import ssl
import time
from contextlib import ExitStack

import pytest

from model_nic import PROFILES, model_rig
from pki import pki
from resp import OK, encode, serving
from support import (CPUS, HTTPD, KERNEL_DRIVERS, NULL_DEVICE, UNIT, need, read_reply, receive,
                     reset, rig_for, run)
from test_feed import FEED, GREETING, GROUP, frame, multicast_sender
from test_nic_models import SEGMENTS
from test_unit import check
from harness import rigs
from harness.program import wait_for

MIB = 1 << 20


def test_in_simulation():
    done = run(UNIT / "test_sim_broadcast", cwd=pki())
    assert done.returncode == 0 and "PASSED" in done.stderr, done.stdout + done.stderr


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "dpdk"])
def test_buffers_across_threads(driver):
    need(driver, "two CPUs")
    options = [*NULL_DEVICE, "--host", rigs.WEFT_IP] if driver == "dpdk" else ["--driver", driver]
    log = check("broadcast", *options, "--cpus", ",".join(map(str, CPUS)))
    # The kernel copies on loopback, and each connection must learn that.
    assert ("zero_copy_fallbacks=" in log) == (driver == "io_uring")


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-4q-2r", "dpdk-1q-1r"])
def test_a_cached_file_is_shared_by_its_replies_and_a_change_reaches_only_later_ones(driver,
                                                                                     tmp_path):
    size = 60_000 if driver in KERNEL_DRIVERS else MIB
    old, new = (random.Random(seed).randbytes(size) for seed in (1, 2))
    request = b"GET /a.bin HTTP/1.1\r\nHost: test\r\n%s\r\n"
    (tmp_path / "a.bin").write_bytes(old)
    time.sleep(0.1)  # a file that has just changed is not cached
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD, "--root", tmp_path)
        with rig.connect(address) as early, rig.connect(address) as late:
            early.sendall(request % b"")
            early.recv(1, socket.MSG_PEEK)
            late.sendall(request % b"Range: bytes=7-20006\r\n" + request % b"Range: bytes=-5\r\n")
            assert [read_reply(late)[1], read_reply(late)[1]] == [old[7:20007], old[-5:]]
            (tmp_path / "a.bin").write_bytes(new)
            late.sendall(request % b"")
            intact = read_reply(late)[1] == new and read_reply(early)[1] == old
            assert intact
        assert server.stop()["bytes_shared"] >= size + 20_000


@pytest.mark.parametrize("reactors", [1, 2])
def test_stalled_readers_of_a_large_value_share_it_and_see_no_later_change(reactors):
    value = random.Random(reactors).randbytes(12 * MIB)
    changes = [["setrange", "large", 10 * MIB, "changed"], ["set", "large", bytes(len(value))],
               ["flushall"], ["set", "other", bytes(len(value))]]
    with serving(reactors, "--client-buffer", "16M") as (server, connect), ExitStack() as stack:
        client, *readers = (stack.enter_context(connect()) for _ in range(9))
        assert client.ask("set", "large", value) == OK
        before = server.memory_bytes()
        for number, reader in enumerate(readers):
            reader.send(encode("get", "large") + encode("ping") * (number % 2))
            wait_for(lambda: reader.stream.peek(1), "the reply to begin")
        assert server.memory_bytes() < before + len(value)
        assert [client.ask(*words)[0] for words in changes] == [":", "+", "+", "+"]
        for number, reader in enumerate(readers):
            intact = reader.read() == ("$", value)
            assert intact and (number % 2 == 0 or reader.read() == ("+", b"PONG"))
        assert client.info("mem_clients_normal") == 0
        server.stop()
        assert int(re.search(r"bytes_shared=(\d+)", server.log())[1]) == 8 * len(value)


@pytest.mark.parametrize("reactors", [1, 2])
def test_large_and_small_values_keep_their_order_in_a_pipeline(reactors):
    source = random.Random(reactors)
    values = [source.randbytes(size) for size in [5, 262_144, 262_145, 300_000] * 2]
    keys = [source.randrange(len(values)) for _ in range(60)]
    with serving(reactors) as (_, connect), connect() as client:
        assert [client.ask("set", *pair) for pair in enumerate(values)] == [OK] * len(values)
        intact = client.ask_all([["get", key] for key in keys]) == [("$", values[key])
                                                                    for key in keys]
        assert intact
        intact = client.ask_all([["multi"], ["get", 3], ["get", 7], ["exec"], ["mget", 3, 7]])[3:] \
            == [("*", [("$", values[3]), ("$", values[7])])] * 2
        assert intact


@pytest.mark.parametrize("profile", PROFILES)
def test_a_nic_that_segments_sends_a_broadcast_from_external_buffers(profile):
    """Several times as much is sent as the copies have room for, so they must be freed."""
    source = random.Random(profile)
    with model_rig(profile, reactors=1) as rig, ExitStack() as stack:
        server, address = rig.serve(FEED, "--interface", rig.ip)
        sender = stack.enter_context(multicast_sender(rig))
        subscribers = [stack.enter_context(rig.connect(address)) for _ in range(10)]
        assert all(receive(subscriber, len(GREETING)) == GREETING for subscriber in subscribers)
        sizes = [source.randrange(30_000, 65_000) for _ in range(120 if profile == "ice" else 8)]
        for number, size in enumerate(sizes):
            datagram = source.randbytes(size)
            sender.sendto(datagram, GROUP)
            if number == 4:
                reset(subscribers.pop())
            assert all(receive(subscriber, size + 2) == frame(datagram)
                       for subscriber in subscribers)
        rig.check_frames()
        stack.close()
        external = server.stop().get("frames_external", 0)
    if SEGMENTS.get(profile, [True])[0]:
        assert external > 0.7 * 9 * sum(sizes) / 2048
    else:
        assert external == 0


def test_a_cached_file_is_sealed_for_each_tls_client(tmp_path):
    data = random.Random(1).randbytes(MIB)
    (tmp_path / "a.bin").write_bytes(data)
    time.sleep(0.1)  # a file that has just changed is not cached
    context = ssl.create_default_context(cafile=pki() / "root.pem")
    request = b"GET /a.bin HTTP/1.1\r\nHost: test\r\n%s\r\n"
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD, "--root", tmp_path, "--tls-key", pki() / "localhost.key",
                                    "--tls-cert", pki() / "localhost.pem")
        with context.wrap_socket(rig.connect(address), server_hostname="localhost") as client:
            client.sendall(request % b"" * 7 + request % b"Connection: close\r\n")
            assert all(read_reply(client)[1] == data for _ in range(8)) and client.recv(1) == b""
        assert server.stop()["bytes_shared"] == 8 * MIB
