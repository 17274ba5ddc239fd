"""weft-kv and a real redis-server get the same seeded commands, and must give the same replies."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from resp import as_bytes, encode, redis_serving, serving
from support import reset

KEYS = [b"a", b"b", b"ab", b"key:1", b"key:2", b"{t}1", b"{t}2", b"{}", b"", b"x\0\r\n\xff",
        b"k" * 300]
INTEGERS = [0, 1, -1, 2, 5, -3, 17, 100, 2 ** 63 - 1, -2 ** 63, 2 ** 63 - 2]
NOT_INTEGERS = ["", "x", "1.5", "+1", " 1", "1 ", "01", "-0", 2 ** 63, "1e3"]
FLOATS = ["0.1", "-2.5", "3.0e3", "1e-20", "-1e-30", "inf", "nan", "1e5000", "1e4932", "0x10", ".5"]
PATTERNS = ["*", "a*", "?", "key:[12]", "[^a]*", "*1", "{t}?", "[a-b]", "\\a", "[b-a]*", "[a",
            "k*k"]
YEAR_2100 = 4_102_444_800
# With how many of their units make a second. Their replies depend on the clock.
TIMES = {b"ttl": 1, b"pttl": 1000, b"expiretime": 1, b"pexpiretime": 1000}


class Commands:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        # Far apart, so that no comparison of two turns on when each server read its clock.
        self.lifetimes = iter(self.random.sample(range(1000, 10 ** 8, 1000), 20000))

    def key(self):
        return self.pick(KEYS)

    def some(self, make, most=4, least=1):
        return [word for _ in range(self.random.randint(least, most)) for word in make()]

    def integer(self):
        return self.pick(self.pick([INTEGERS] * 4 + [NOT_INTEGERS]))

    def value(self):
        size = self.pick([0, 1, 3, 8, 30, 250] * 20 + [5000, 70_000, 300_000])
        return self.pick([self.integer(), self.pick(FLOATS), *[self.random.randbytes(size)] * 2])

    def time(self, unit, may_be_past):
        """The unit is ex, px, exat or pxat."""
        if self.random.random() < 0.15:
            past = [1] if may_be_past and "at" in unit else []
            return self.pick([0, -1, "x", 2 ** 63 - 1, -2 ** 63, *past])
        scale = 1000 if unit[0] == "p" else 1
        if "at" in unit:
            return YEAR_2100 * scale + self.pick([0, 1, 499, 500, 1500])
        return next(self.lifetimes) * scale

    def option(self, may_be_past):
        unit = self.pick(["ex", "px", "exat", "pxat"])
        return self.pick([["nx"], ["XX"], ["Get"], ["keepttl"], ["persist"], ["what"],
                          *[[unit, self.time(unit, may_be_past)]] * 4])

    def expire(self):
        name, unit = self.pick([("expire", "ex"), ("pexpire", "px"), ("expireat", "exat"),
                                ("pexpireat", "pxat")])
        return [name, self.key(), self.time(unit, True),
                *self.some(lambda: [self.pick(["nx", "XX", "gt", "lt", "lt", "gt", "so"])], 2, 0)]

    def exact(self):
        key, value, pick, some = self.key, self.value, self.pick, self.some
        return pick([
            *[lambda: ["set", key(), value()]] * 2,
            *[lambda: ["set", key(), value(), *some(lambda: self.option(False), 3)]] * 3,
            *[self.expire] * 2,
            lambda: ["getex", key(), *some(lambda: self.option(True), 2, 0)],
            *[lambda: [pick(["get", "getdel", "strlen", "type", "persist", "incr", "decr"]),
                       key()]] * 4,
            lambda: [pick(["getset", "setnx", "append"]), key(), value()],
            lambda: pick([["setex", key(), self.time("ex", False), value()],
                          ["psetex", key(), self.time("px", False), value()]]),
            *[lambda: [pick(["mget", "del", "unlink", "exists", "touch"]),
                       *some(lambda: [key()])]] * 2,
            lambda: [pick(["mset", "msetnx"]), *some(lambda: [key(), value()], 3)],
            lambda: [pick(["incrby", "decrby"]), key(), self.integer()],
            lambda: ["incrbyfloat", key(), pick([self.integer(), pick(FLOATS)])],
            lambda: [pick(["getrange", "substr"]), key(), self.integer(), self.integer()],
            lambda: ["setrange", key(), pick([0, 1, 7, 300, -1, "x", 2 ** 40]), value()],
            lambda: [pick(["rename", "renamenx"]), key(), key()],
            lambda: ["copy", key(), key(),
                     *pick([[], [], ["replace"], ["db", 0], ["db", 1], ["db"]])],
            lambda: pick([["dbsize"], ["ping"], ["ping", value()], ["echo", value()],
                          ["select", pick([0, 1, "x"])], ["auth", "secret"],
                          ["auth", pick(["default", "other"]), "secret"], ["client", "getname"],
                          ["client", "setname", pick(["", "me", "a b"])], ["client", "what"],
                          ["flushall", *pick([[], ["async"], ["x"], ["sync", "x"]])], ["client"],
                          ["hello", pick([1, 4, "x"])],
                          ["config", "get", pick(["datab*", "SAVE", "none"])],
                          ["what\r\n", *some(lambda: [key()], 4, 0)]]),
        ])()

    def mangled(self):
        """Now and then with a word too few or too many, and in another letter case."""
        name, *words = self.exact()
        if name != "hello" and self.random.random() < 0.06:
            words = self.pick([words[:-1], words + ["extra"]])
        return [self.pick([str.lower, str.upper, str.title])(name), *words]

    def group(self):
        roll = self.random.random()
        if roll < 0.05:
            inside = self.some(lambda: [self.pick([self.mangled()] * 20 + [["multi"]])], 6, 0)
            end = self.pick([["exec"]] * 8 + [["discard"], ["reset"], ["exec", 1]])
            return [["multi"], *inside, end]
        if roll < 0.15:
            return [[self.pick(list(TIMES)), self.key()]]
        if roll < 0.19:
            return [self.pick([["keys", self.pick(PATTERNS)], ["exec"], ["discard"],
                               ["scan", 0, "count", 10000, "match", self.pick(PATTERNS)],
                               ["scan", 0, "count", 10000, "type", self.pick(["String", "list"])],
                               ["scan", *self.pick([["x"], [0, "count", 0], [0, "match"]])]])]
        if roll < 0.2:
            return [["set", key := self.key(), "gone", "pxat", 1], ["exists", key]]
        return [self.mangled()]

    def wire(self, words):
        if self.random.random() > 0.1 or sum(map(len, words)) > 10_000:
            return encode(*words)
        quoted = (word if word.isalnum() else b'"%s"' % b"".join(b"\\x%02x" % byte for byte in word)
                  for word in words)
        return self.pick([b"", b"\r\n", b" "]) + b"  ".join(quoted) + self.pick([b"\n", b"\r\n"])


def agree(words, own, theirs):
    name = words[0].lower()
    if own == theirs or own[0] != theirs[0] or own[0] == "-":
        return own == theirs
    if name in TIMES:
        is_exact = theirs[1] < 0 or (b"time" in name and theirs[1] >= YEAR_2100 * TIMES[name])
        return not is_exact and own[1] > 0 and abs(own[1] - theirs[1]) < 60 * TIMES[name]
    if name == b"scan":
        return own[1][0] == theirs[1][0] and agree([b"keys"], own[1][1], theirs[1][1])
    return name == b"keys" and sorted(own[1]) == sorted(theirs[1])


@pytest.fixture
def connect_to_redis(tmp_path):
    with redis_serving(tmp_path) as (_, connect):
        yield connect


@pytest.mark.parametrize("reactors", [1, 2], ids=["one", "threads"])
def test_the_same_commands_get_the_same_replies(connect_to_redis, reactors):
    kinds = set()
    with serving(reactors) as (_, connect), connect() as own, connect_to_redis() as theirs:
        for seed in range(reactors * 10, reactors * 10 + 4):
            commands = Commands(seed)
            for client in (own, theirs):
                client.ask("flushall")
                assert client.ask("hello", 2 + seed % 2)[0] == "*%"[seed % 2]
            for _ in range(250):
                batch = [list(map(as_bytes, words))
                         for _ in range(commands.pick([1, 1, 1, 3, 10, 60]))
                         for words in commands.group()]
                data = b"".join(map(commands.wire, batch))
                cut = commands.pick([0, commands.random.randrange(len(data))])
                theirs.send(data)
                own.send(data[:cut])
                own.send(data[cut:])
                for words in batch:
                    replies = own.read(), theirs.read()
                    kinds.add(replies[1][0])
                    assert agree(words, *replies), f"seed {seed}: {words!s:.500} {replies!s:.900}"
        assert (own.info("cross_shard_batches") > 0) == (reactors == 2)
    assert kinds == set("+-:$*_%")


def test_a_malformed_request_gets_the_same_error_and_a_close(connect_to_redis):
    with serving(1) as (_, connect):
        for bad in [b"*x\r\n", b"*1\r\n$x\r\n", b"*1\r\n$-1\r\n", b"*1\r\n+a\r\n",
                    b"*1\r\n\r\n\r\n", b"*99999999999\r\n", b'get "a\r\n', b"get 'a'b\n",
                    b"quit\r\nping\r\n"]:
            with ExitStack() as stack:
                replies = []
                for client in map(stack.enter_context, (connect(), connect_to_redis())):
                    client.send(b"*0\r\nget a\r\n" + bad)
                    replies.append(list(iter(client.read, None)))
                assert replies[0] == replies[1] and len(replies[0]) == 2


def test_clients_on_threads_keep_their_place_amid_eviction_resets_and_a_shutdown():
    def talk(seed):
        commands = Commands(seed)
        for turn in range(40):
            batch = [list(map(as_bytes, words)) for _ in range(commands.pick([1, 10, 60]))
                     for words in commands.group()]
            batch += [[b"reset"], [b"setrange", b"%d:%d" % (seed, turn), b"200000", b"v"]]
            with connect() as client:
                client.send(b"".join(map(commands.wire, batch)))
                if turn % 3 == 0:
                    reset(client.socket)
                else:
                    assert [client.read() for _ in batch][-2:] == [("+", b"RESET"), (":", 200_001)]

    # The last client never reads, so the drain may have to run out.
    with ExitStack() as stack, serving(2, "--max-memory", "2M", "--drain", "1s") as (_, connect):
        with ThreadPoolExecutor() as pool:
            list(pool.map(talk, range(4)))
        busy = stack.enter_context(connect())
        assert busy.info("evicted_keys") > 0
        busy.send((encode("keys", "*") + encode("exists", *KEYS[:6])) * 500 + b"*2\r\n")
