"""weft-kv on loopback: its parts, order and atomicity, its limits, and clients that misbehave."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from resp import KV, OK, encode, serving
from support import UNIT, check_one_message, reset, run
from harness.program import wait_for

BOTH = pytest.mark.parametrize("reactors", [1, 2], ids=["one", "threads"])
MIB = 1 << 20


def fill(client, count, *rest):
    for start in range(0, count, 5000):
        commands = [["set", f"key:{i}", *rest] for i in range(start, min(start + 5000, count))]
        assert client.ask_all(commands) == [OK] * len(commands)


@pytest.mark.parametrize("name", ["kv_request", "kv_store"])
def test_part(name):
    assert "PASSED" in run(UNIT / f"test_{name}", check=True).stderr


@BOTH
def test_a_request_may_be_split_at_any_byte(reactors):
    with serving(reactors) as (_, connect), connect() as client:
        for byte in encode("mset", "a", "1", "b", "22") + b"MGET a 'b'\r\n":
            client.send(bytes([byte]))
            time.sleep(0.001)
        assert [client.read(), client.read()] == [OK, ("*", [("$", b"1"), ("$", b"22")])]


@BOTH
def test_a_pipeline_that_is_sent_whole_before_any_reading_is_answered_in_order(reactors):
    keys = [f"{i:0500}" for i in range(50)]
    with serving(reactors) as (_, connect), connect() as client:
        assert client.ask("mset", *(word for key in keys for word in (key, key))) == OK
        client.send(b"".join(encode("get", key) for key in keys) * 800)
        client.socket.shutdown(socket.SHUT_WR)
        intact = client.stream.read() == b"".join(encode(key)[4:] for key in keys) * 800
        assert intact


@BOTH
def test_large_replies_keep_their_order_and_a_lone_one_outlasts_a_half_close(reactors):
    values = [bytes([i]) * (i * 300_000) for i in range(12)]
    with serving(reactors) as (_, connect), connect() as client:
        assert client.ask_all([["set", i, value] for i, value in enumerate(values)]) == [OK] * 12
        replies = client.ask_all([words for i in range(12)
                                  for words in (["get", i], ["exists", *range(i + 1)])])
        intact = replies == [reply for i in range(12) for reply in (("$", values[i]), (":", i + 1))]
        assert intact
        for i in (0, 1, 2, 11):
            with connect() as other:
                other.send(encode("get", i))
                other.socket.shutdown(socket.SHUT_WR)
                intact = list(iter(other.read, None)) == [("$", values[i])]
                assert intact


@BOTH
def test_clients_that_share_a_batch_each_get_their_own_reply(reactors):
    with serving(reactors) as (_, connect):
        clients = [connect() for _ in range(300)]
        for client in clients[::2]:
            client.ask("hello", 3)
        for turn in range(10):
            for i, client in enumerate(clients):
                client.send(encode("incrby", i, i) if turn % 2 else encode("get", "absent"))
            for _ in range(10):
                leaver = connect()
                leaver.send(encode("incr", "left"))
                leaver.stream.close()
                reset(leaver.socket)
            for i, client in enumerate(clients):
                null = ("_$"[i % 2], None)
                assert client.read() == ((":", i * (turn + 1) // 2) if turn % 2 else null)
        wait_for(lambda: clients[0].info("connected_clients") == 300, "the leavers to be forgotten")


@BOTH
def test_what_has_one_shard_is_atomic(reactors):
    keys = [f"{{tag}}{i}" if reactors == 2 else i for i in range(600)]

    def write_and_read(client):
        with client:
            for _ in range(25):
                replies = client.ask_all([["multi"], *(["incr", key] for key in keys), ["exec"],
                                          ["mget", *keys]])
                assert len(set(replies[-2][1])) == len(set(replies[-1][1])) == 1

    with serving(reactors) as (_, connect), ThreadPoolExecutor() as pool, connect() as client:
        list(pool.map(write_and_read, [connect() for _ in range(4)]))
        assert client.ask("get", keys[0]) == ("$", b"100")


def test_a_pipeline_crosses_threads_in_batches():
    with serving(2) as (_, connect), connect() as client:
        fill(client, 10_000, "value")
        assert 0 < client.info("cross_shard_batches") < 500


@BOTH
def test_scan_keys_and_randomkey_cover_every_shard(reactors):
    expected = sorted(("$", b"key:%d" % i) for i in range(5000))
    with serving(reactors) as (_, connect), connect() as client:
        assert client.ask("randomkey") == ("$", None)
        fill(client, 5000, "value")
        found, cursor = [], None
        while cursor != b"0":
            (_, cursor), (_, keys) = client.ask("scan", cursor or 0, "count", 50)[1]
            assert len(keys) < 150 and int(cursor) < 2 ** 53
            found += keys
        assert sorted(found) == sorted(client.ask("keys", "*")[1]) == expected
        drawn = set(client.ask_all([["randomkey"]] * 100))
        assert len(drawn) > 50 and drawn < set(expected)
        for cursor in (-1, 2 ** 63 - 1):
            assert client.ask("scan", cursor)[0] == "*"


@BOTH
def test_keys_expire_without_being_asked_for(reactors):
    with serving(reactors) as (_, connect), connect() as client:
        assert client.ask("set", "stays", 1, "ex", 1000) == OK
        fill(client, 20_000, "value", "px", 50)
        wait_for(lambda: client.ask("dbsize") == (":", 1), "the keys to expire")
        assert client.info("expired_keys") == 20_000 and client.info("used_memory") < 50_000


@BOTH
def test_the_memory_limit_holds_and_a_flush_returns_the_memory(reactors):
    with serving(reactors, "--max-memory", "16 mb") as (server, connect), connect() as client:
        fill(client, 40_000, "v" * 1000)
        kept = client.ask("dbsize")[1]
        assert 15_000 < kept < 16_600 and client.info("evicted_keys") == 40_000 - kept
        assert 15 * MIB < client.info("used_memory") < 16.1 * MIB
        assert client.ask("exists", *(f"key:{i}" for i in range(39_000, 40_000)))[1] > 990
        for words in (["set", "key:39999"], ["getset", "key:39999"], ["mset", "a", 1, "key:39999"]):
            assert client.ask(*words, "v" * 16 * MIB)[1].startswith(b"OOM ")
        assert client.ask("strlen", "key:39999") == (":", 1000)
        full = server.memory_bytes()
        assert client.ask("flushall") == OK and client.ask("dbsize") == (":", 0)
        wait_for(lambda: server.memory_bytes() < full - 12 * MIB, "the memory to be returned")


def test_what_passes_a_clients_limit_is_refused_by_name():
    half = b"v" * (MIB // 2)
    with serving(1, "--client-buffer", "1M") as (_, connect), connect() as client:
        assert client.ask_all([["append", "a", half]] * 3)[1:] == [
            (":", MIB), ("-", b"ERR string exceeds maximum allowed size (proto-max-bulk-len)")]
        replies = client.ask_all([["multi"], ["get", "a"], ["getdel", "a"], ["exec"]])
        assert replies[3][1][1] == ("-", b"ERR the reply is larger than --client-buffer")
        assert client.ask("exists", "a") == (":", 1)
        replies = client.ask_all([["multi"], *[["set", "b", half]] * 3, ["exec"], ["exists", "b"]])
        assert b"--client-buffer" in replies[2][1] and b"EXECABORT" in replies[4][1]
        assert replies[5] == (":", 0)
        client.send(b"*3\r\n$3\r\nset\r\n$1\r\na\r\n$%d\r\n" % MIB)
        assert b"--client-buffer" in client.read()[1] and client.read() is None
    with serving(1) as (_, connect), connect() as client:
        assert client.ask("set", "k" * MIB, 1) == ("-", b"ERR a key must be shorter than 1 MiB")
        assert client.ask("set", "k" * (MIB - 1), 1) == OK


def test_short_commands_cannot_build_a_reply_or_a_match_without_bound():
    too_large = ("-", b"ERR the reply is larger than --client-buffer")
    with serving(1, "--client-buffer", "1M") as (_, connect), connect() as client:
        assert client.ask_all([["set", f"{i:010000}", 1] for i in range(200)]) == [OK] * 200
        assert client.ask("keys", "*") == client.ask("scan", 0, "count", 1000) == too_large
        for words, count in ((["keys", "*1"], 20), (["info"], 4000), (["command"], 1000)):
            replies = client.ask_all([["multi"], *[words] * count, ["incr", "n"], ["exec"]])[-1][1]
            assert replies[0] != too_large and replies[-2] == too_large and replies[-1][0] == ":"
        assert client.ask("keys", "?" * 1024) == ("*", [])
        assert client.ask("keys", "?" * 1025) == ("-", b"ERR a pattern may have at most 1024 bytes")


def test_a_client_that_stalls_is_dropped_and_an_idle_one_only_if_asked():
    with serving(1, "--timeout", "200ms", "--client-buffer", "1M") as (_, connect):
        with connect() as idle, connect() as unfinished, connect() as deaf:
            assert idle.ask("setrange", "a", 500_000, "v")[0] == ":"
            unfinished.send(b"*2\r\n$3\r\nget")
            deaf.send(encode("get", "a") * 1000)
            assert unfinished.read() is None
            wait_for(lambda: idle.info("connected_clients") == 1, "the deaf client to be dropped")
            assert idle.info("keyspace_hits") < 100
    with serving(1, "--idle-timeout", "50ms") as (_, connect), connect() as idle:
        assert idle.read() is None


def test_a_web_page_cannot_post_commands():
    with serving(1) as (_, connect), connect() as browser, connect() as client:
        browser.send(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nset a 1\r\n")
        assert browser.read() is None and client.ask("exists", "a") == (":", 0)


def test_an_overloaded_reactor_refuses_commands_on_keys_and_runs_none():
    with serving(1, "--shed-after", "1ns") as (_, connect):
        clients = [connect() for _ in range(20)]
        replies = []

        def some_were_refused():
            for client in clients:
                client.send(encode("incr", "a") * 200)
            replies.extend(client.read() for client in clients for _ in range(200))
            return any(kind == "-" for kind, _ in replies)

        wait_for(some_were_refused, "a refusal")
        counts = sorted(value for kind, value in replies if kind == ":")
        assert counts == list(range(1, len(counts) + 1))
        assert {value[:5] for kind, value in replies if kind == "-"} == {b"BUSY "}


@pytest.mark.parametrize("option, value", [("--max-memory", "100k"), ("--client-buffer", "1G"),
                                           ("--timeout", "0")])
def test_an_option_out_of_range_is_named(option, value):
    check_one_message(run(KV, "--listen", "127.0.0.1:0", option, value), 2, option)
