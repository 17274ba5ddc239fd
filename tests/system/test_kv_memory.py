"""weft-kv keeps to its limits as the kernel measures them, and serves its clients within them."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from resp import KV, OK, Client, encode, serving
from support import need, port_of, receive
from harness.program import Program, wait_for

BOTH = pytest.mark.parametrize("reactors", [1, 2])  # not "threads": a sanitizer would add memory
MIB = 1 << 20


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"^VmHWM:\s+(\d+) kB", status, re.M)[1]) * 1024


def fill(client, size, total):
    value = bytes(size)
    for start in range(0, total // size, 50):
        commands = [["set", f"{size}:{start + i}", value] for i in range(50)]
        assert client.ask_all(commands) == [OK] * 50


@BOTH
def test_max_memory_holds_when_sizes_change_and_a_flush_returns_it(reactors):
    with serving(reactors, "--max-memory", "64M") as (server, connect), connect() as client:
        fill(client, 1000, MIB)
        empty = server.memory_bytes()
        for size in (300_000, 10_000, 700_000, 100_000, 300_000):
            fill(client, size, 130 * MIB)
        assert peak_bytes(server) < empty + 64 * MIB + 24 * MIB
        assert client.ask("flushall") == OK
        wait_for(lambda: server.memory_bytes() < empty + 20 * MIB, "the memory to be returned")


@BOTH
@pytest.mark.parametrize("kind", ["mget", "get", "pipeline"])
def test_large_replies_wait_for_room_and_all_arrive(reactors, kind):
    values = [bytes([i]) * (200_000 if kind == "mget" else 6_000_000 - i)
              for i in range(30 if kind == "mget" else 4)]
    strings = [encode(value)[4:] for value in values]
    request, expected = {
        "mget": (encode("mget", *range(30)), b"*30\r\n" + b"".join(strings)),
        "get": (encode("get", 0), strings[0]),
        "pipeline": (b"".join(encode("getex", i) + encode("echo", "") * (i % 2) for i in range(4)),
                     b"".join(strings[i] + b"$0\r\n\r\n" * (i % 2) for i in range(4))),
    }[kind]

    def is_answered(client):
        return all(receive(client.socket, len(piece)) == piece
                   for piece in (expected[at:at + MIB] for at in range(0, len(expected), MIB)))

    with serving(reactors, "--client-buffer", "8M", "--all-buffers", "32M") as (server, connect), \
            ExitStack() as stack, ThreadPoolExecutor(40) as pool:
        clients = [stack.enter_context(connect()) for _ in range(40)]
        assert [clients[0].ask("set", *pair) for pair in enumerate(values)] == [OK] * len(values)
        before = server.memory_bytes()
        for client in clients:
            client.send(request)
        assert all(pool.map(is_answered, clients))
        # Each reactor may be copying a value, and each connection queues some of its own.
        assert peak_bytes(server) < before + 32 * MIB + reactors * 6 * MIB + 24 * MIB
        assert clients[0].info("mem_clients_normal") == 0


def test_clients_that_do_not_read_give_way_to_one_that_does():
    value = bytes(range(256)) * 4000
    with serving(2, "--client-buffer", "4M", "--all-buffers", "8M") as (_, connect), \
            ExitStack() as stack:
        client, *deaf = (stack.enter_context(connect()) for _ in range(4))
        assert client.ask("set", "large", value) == OK
        for other in deaf:
            other.send(encode("get", "large") * 100)
        wait_for(lambda: client.info("mem_clients_normal") > 6 * MIB, "the buffers to fill")
        assert client.ask_all([["set", "small", 1], ["incr", "small"]]) == [OK, (":", 2)]
        intact = client.ask("mget", *["large"] * 3) == ("*", [("$", value)] * 3)
        assert intact and client.info("evicted_clients") > 0


@BOTH
def test_many_pipelines_of_small_replies_keep_to_the_bound_and_give_it_back(reactors):
    with serving(reactors, "--all-buffers", "32M") as (server, connect), connect() as client:
        assert client.ask("mset", *(word for i in range(4) for word in (i, bytes(10_000)))) == OK
        before = server.memory_bytes()
        with ExitStack() as stack:
            for _ in range(150):
                deaf = stack.enter_context(connect())
                deaf.send(b"".join(encode("get", i % 4) for i in range(1500)))
            wait_for(lambda: client.info("mem_clients_normal") > 24 * MIB, "the buffers to fill")
            for _ in range(10):
                assert client.info("mem_clients_normal") < 36 * MIB
                time.sleep(0.05)
        wait_for(lambda: server.memory_bytes() < before + 24 * MIB, "the memory to be returned")


@BOTH
def test_an_mget_that_can_never_fit_gets_one_error(reactors):
    with serving(reactors, "--client-buffer", "1M") as (_, connect), connect() as client:
        assert client.ask_all([["set", i, bytes(200_000)] for i in range(40)]) == [OK] * 40
        assert client.ask_all([["incr", "n"], ["mget", *range(40)], ["incr", "n"]]) == [
            (":", 1), ("-", b"ERR the reply is larger than --client-buffer"), (":", 2)]


def test_a_client_that_reads_slowly_is_not_timed_out():
    with serving(1, "--timeout", "2s") as (_, connect), connect() as client:
        assert client.ask("setrange", "large", 20_000_000, "v") == (":", 20_000_001)
        client.send(encode("get", "large"))
        began, size = time.monotonic(), 0
        while time.monotonic() < began + 4:
            size += len(receive(client.socket, 10_000))
            time.sleep(max(0, began + size / 200_000 - time.monotonic()))
        assert receive(client.socket, 20_000_014 - size).endswith(b"\0v\r\n")


def with_cgroup_limit(limit):
    """A command prefix. Only the files are made up, in a mount namespace of its own."""
    return ["unshare", "--mount", "sh", "-ec", f"""
        mount -t tmpfs none /sys/fs/cgroup
        echo {limit} >/sys/fs/cgroup/memory.max
        exec "$@" """, "sh"]


def test_by_default_it_keeps_to_a_cgroups_limit():
    need("root")
    with Program([*with_cgroup_limit(128 * MIB), KV, "--listen", "127.0.0.1:0"]) as server, \
            Client(port_of(server)) as client:
        fill(client, 50_000, 200 * MIB)
        assert client.info("maxmemory") == 64 * MIB and peak_bytes(server) < 100 * MIB
        assert client.ask("config", "get", "proto-max-bulk-len")[1][1] == ("$", b"%d" % (8 * MIB))
        assert "level=warning" not in server.log()
    with Program([*with_cgroup_limit(128 * MIB), KV, "--listen", "127.0.0.1:0",
                  "--max-memory", "1G"]) as server:
        assert "--max-memory" in server.line(level="warning")["msg"]
