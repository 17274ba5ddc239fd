"""No client sees half of another's command or transaction. Redis passes the same checks."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from resp import OK, encode, redis_serving, serving

KEYS = [f"key:{i}" for i in range(16)]
ROUNDS = 300
NULL = ("$", None)


@pytest.fixture(params=["threads", "redis"])
def connect(request, tmp_path):
    with serving(2) if request.param == "threads" else redis_serving(tmp_path) as (_, connect):
        yield connect


def transaction(*commands):
    return [["multi"], *commands, ["exec"]]


def race(connect, write, *checks):
    """Each check gets a client, and is repeated while another client writes ROUNDS times."""
    done = threading.Event()

    def repeat(check):
        with connect() as client:
            while not done.is_set():
                check(client)

    with ThreadPoolExecutor(2 * len(checks)) as pool, connect() as client:
        client.ask_all(write(0))
        checking = [pool.submit(repeat, check) for check in checks * 2]
        try:
            for start in range(1, ROUNDS, 10):
                client.ask_all([words for i in range(10) for words in write(start + i)])
        finally:
            done.set()
        for check in checking:
            check.result()


def values_are_equal(client):
    for _, values in client.ask_all([["mget", *KEYS]] * 20):
        assert len(set(values)) == 1


def values_are_equal_in_a_transaction(client):
    replies = client.ask_all(transaction(*(["get", key] for key in KEYS)))
    assert len(set(replies[-1][1])) == 1


def no_later_read_is_older(client):
    values = [int(client.ask("get", key)[1]) for key in KEYS]
    assert values == sorted(values)


@pytest.mark.parametrize("write", [
    lambda turn: transaction(*(["incr", key] for key in KEYS)),
    lambda turn: transaction(*(words for key in KEYS for words in (["incr", key], ["ping"]))),
    lambda turn: transaction(["flushall"], *(["set", key, turn] for key in KEYS), ["info"]),
    lambda turn: transaction(["incr", KEYS[0]], *(["copy", KEYS[0], key, "replace"]
                                                  for key in KEYS[1:])),
    lambda turn: [["mset", *(word for key in KEYS for word in (key, turn))]],
], ids=["incr", "with_ping", "with_flushall", "with_copy", "mset"])
def test_keys_that_change_together_are_seen_together(connect, write):
    race(connect, write, values_are_equal, values_are_equal_in_a_transaction,
         no_later_read_is_older)


def counts_are(*allowed):
    def check(client):
        replies = client.ask_all([["exists", *KEYS], ["dbsize"], ["keys", "*"]] * 5)
        assert {len(value) if kind == "*" else value for kind, value in replies} <= set(allowed)

    return check


@pytest.mark.parametrize("remove", [["del", *KEYS], ["flushall"]], ids=["del", "flushall"])
def test_keys_come_and_go_together(connect, remove):
    pairs = [word for key in KEYS for word in (key, 1)]
    race(connect, lambda turn: [["msetnx", *pairs], remove], counts_are(0, len(KEYS)))


def test_a_renamed_key_has_exactly_one_name(connect):
    def write(turn):
        name = "renamenx" if turn % 3 else "rename"
        return [[name, KEYS[(turn - 1) % 16], KEYS[turn % 16]] if turn else ["set", KEYS[0], 1]]

    def some_key_is_found(client):
        assert NULL not in client.ask_all([["randomkey"]] * 5)

    race(connect, write, counts_are(1), some_key_is_found)


def random_transfer(draw):
    """Commands that leave the sum of all keys as it was."""
    a, b = draw.sample(KEYS, 2)
    amount = draw.randrange(100)
    move = [["decrby", a, amount], ["incrby", b, amount]]
    swap = [["rename", a, "spare"], ["rename", b, a], ["rename", "spare", b]]
    return draw.choice([transaction(*move), transaction(*move, ["dbsize"]), transaction(*swap),
                        [["rename", a, a]], [["copy", a, b]], [["incrby", a, 0]], [["scan", 0]]])


def test_many_clients_keep_a_sum_and_never_deadlock(connect):
    def trade(seed):
        draw = random.Random(seed)
        with connect() as client:
            for _ in range(40):
                commands = [words for _ in range(5) for words in random_transfer(draw)]
                values = client.ask_all([*commands, ["mget", *KEYS]])[-1][1]
                assert sum(int(value) for _, value in values) == 0, seed

    with connect() as client, ThreadPoolExecutor(12) as pool:
        assert client.ask("mset", *(word for key in KEYS for word in (key, 0))) == OK
        list(pool.map(trade, range(12)))


def test_threads_stop_cleanly_among_transactions():
    draw = random.Random(1)
    load = b"".join(encode(*words) for _ in range(1000) for words in random_transfer(draw))
    with ExitStack() as clients, serving(2, "--drain", "1ms") as (_, connect):
        for _ in range(20):
            client = clients.enter_context(connect())
            with suppress(ConnectionError):
                client.send(load)
        assert client.read()


@pytest.mark.parametrize("name", ["mset", "msetnx"])
def test_a_pair_that_cannot_be_stored_sets_no_other(name):
    pairs = [word for key in KEYS for word in (key, 1)]
    with serving(2, "--max-memory", "2M") as (_, connect), connect() as client:
        assert client.ask(name, *pairs, "large", bytes(1 << 20))[1].startswith(b"OOM ")
        assert client.ask(name, *pairs, "k" * (1 << 20), 1)[1].startswith(b"ERR a key must be")
        assert client.ask("dbsize") == (":", 0)
