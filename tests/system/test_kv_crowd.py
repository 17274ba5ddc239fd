"""weft-kv with clients that compete, for memory and for keys."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from resp import OK, encode, serving
from harness.program import wait_for


# All but 8 MiB of requests are refused. Those who want replies wait their turn to be evicted.
@pytest.mark.parametrize("hoard, evicted", [
    (encode("set", "a", bytes(900_000))[:-10], 21),
    (encode("multi") + encode("set", "a", bytes(100_000)) * 9, 21),
    (encode("get", "large") * 100, 1),
], ids=["requests", "transactions", "replies"])
def test_the_clients_of_the_cache_share_one_bound(hoard, evicted):
    value = bytes(900_000)
    with serving(2, "--client-buffer", "1M") as (_, connect), connect() as client:
        assert client.ask("set", "large", value) == OK
        with ExitStack() as hoarders:
            for _ in range(30):
                with suppress(ConnectionError):
                    hoarders.enter_context(connect()).send(hoard)
            wait_for(lambda: client.info("evicted_clients") >= evicted, "hoarders to be evicted")
            wait_for(lambda: client.info("mem_clients_normal") <= 8 << 20, "the bound to hold")
            assert client.ask("set", "small", 1) == OK
        wait_for(lambda: client.info("connected_clients") == 1, "the hoarders to leave")
        for _ in range(20):
            assert client.ask("set", "large", value) == OK


def test_a_request_past_that_bound_is_told_why():
    with serving(1, "--client-buffer", "1M", "--all-buffers", "2M") as (_, connect), \
            ExitStack() as stack:
        replies = []
        for _ in range(4):
            client = stack.enter_context(connect())
            client.send(encode("multi") + encode("set", "a", bytes(900_000)))
            replies.append([client.read(), client.read()][1])
        assert replies[0] == ("+", b"QUEUED") and b"--all-buffers" in replies[3][1]


def test_of_two_that_race_in_msetnx_one_sets_every_key():
    rounds = [[f"{number}:{key}" for key in range(6)] for number in range(1500)]
    with serving(2) as (_, connect), connect() as first, connect() as second, \
            ThreadPoolExecutor() as pool:
        def race(client, name, step):
            pairs = [[word for key in keys[::step] for word in (key, name)] for keys in rounds]
            return client.ask_all([["msetnx", *words] for words in pairs])

        results = pool.map(race, (first, second), ("first", "second"), (1, -1))
        for keys, *replies in zip(rounds, *results):
            assert sorted(replies) == [(":", 0), (":", 1)]
            winner = b"first" if replies[0][1] else b"second"
            assert first.ask("mget", *keys) == ("*", [("$", winner)] * 6)
