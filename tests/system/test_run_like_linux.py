"""The same random socket calls are made on Linux and under `weft run`, each against a Linux peer.
Every result, error and event must be the same, at both ends. WEFT_TEST_STRESS tries more seeds."""

import ast
import os
import random
import select
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from socket import MSG_DONTWAIT, MSG_NOSIGNAL, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, SOL_SOCKET

import pytest

from preloaded import PORT, script, totals, weft_run
from socket_calls import EVERY_EVENT, Caller
from support import CPUS, STRESS, family_of, rig_for
from harness.program import wait_for

SEEDS = range(400 if STRESS else 12)
STEPS = 100
TCP, UDP = int(socket.SOCK_STREAM), int(socket.SOCK_DGRAM)
MOST_SENT = 24000  # by each end of a socket, so that no window closes and no queue overflows
OWN, PEER = "own", "peer"


class World:
    """A process that makes calls, and its peer."""

    def __init__(self, rig, process):
        self.rig, self.process, self.peer = rig, process, Caller()
        family = int(family_of(rig.ip))
        for end in (OWN, PEER):
            self.call(end, "open", "barrier", family, TCP)
        self.call(PEER, "method", "barrier", "bind", (rig.peer_ip, PORT - 1))
        self.call(PEER, "method", "barrier", "listen")
        assert self.call(OWN, "connect", "barrier", (rig.peer_ip, PORT - 1)) == "EINPROGRESS"
        wait_for(lambda: self.call(PEER, "accept", "barrier", "barrier") != "EAGAIN",
                 "a connection")

    def ask(self, *call):
        print(repr(call), file=self.process.stdin, flush=True)

    def answer(self):
        assert select.select([self.process.stdout], [], [], 30)[0], "the call hangs"
        return ast.literal_eval(self.process.stdout.readline())

    def call(self, end, *call):
        if end == OWN:
            self.ask(*call)
            return self.answer()
        with self.rig.on_peer():
            return self.peer.call(*call)

    def settle(self):
        """Enough round trips for a handshake, or for data and the reset that answers it."""
        self.ask("bounce", 3, False)
        self.peer.bounce(3, True)
        assert self.answer() is None


@contextmanager
def world_on(rig, command, log=None):
    with rig.on_weft():
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                   stderr=log, text=True)
    with process:
        try:
            world = World(rig, process)
            yield world
            process.stdin.close()
            assert process.wait(30) == 0
            world.peer.close("barrier")
        finally:
            process.kill()


class Scenario:
    """One seed's calls. A socket has the same name at both ends."""

    def __init__(self, seed, worlds):
        self.random, self.worlds, self.history = random.Random(seed), worlds, [f"seed {seed}"]
        rig = worlds[0].rig
        self.family, self.port = int(family_of(rig.ip)), PORT + seed
        self.ips = {OWN: rig.ip, PEER: rig.peer_ip}
        self.open = {OWN: [], PEER: []}
        self.sent = {}
        self.ending = set()

    def call(self, end, *call):
        linux, weft = (world.call(end, *call) for world in self.worlds)
        self.history.append(f"{end} {str(call)[:90]} = {str(linux)[:200]}")
        assert weft == linux, "\n".join([*self.history, f"under Weft: {str(weft)[:200]}"])
        return linux

    def settle(self):
        for world in self.worlds:
            world.settle()

    def bind(self, end, name, kind):
        # An IPv4 peer may also meet an IPv6 socket.
        dual = end == OWN and kind == TCP and self.random.random() < 0.3
        family = int(socket.AF_INET6) if dual else self.family
        wildcard = dual or self.random.random() < 0.5
        self.call(end, "open", name, family, kind)
        assert self.call(end, "method", name, "bind",
                         ("" if wildcard else self.ips[end], self.port)) is None

    def begin(self):
        for end in (OWN, PEER):
            self.bind(end, "listener", TCP)
            self.call(end, "method", "listener", "listen")
            self.bind(end, "udp", UDP)
            for name in ("listener", "udp"):
                self.call(end, "watch", name)
            self.open[end].append("udp")
        if self.random.random() < 0.5:
            option = ((socket.IPPROTO_IP, 8) if self.family == socket.AF_INET  # IP_PKTINFO
                      else (socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO))
            self.call(OWN, "method", "udp", "setsockopt", *option, 1)
        self.observe()

    def connect(self):
        name = f"c{len(self.history)}"
        client, server = self.random.choice([(OWN, PEER), (PEER, OWN)])
        refused = self.random.random() < 0.15
        address = (self.ips[server], PORT - 2 if refused else self.port)
        self.call(client, "open", name, self.family, TCP)
        watches_first = self.random.random() < 0.5
        if watches_first:
            self.call(client, "watch", name)
        self.call(client, "connect", name, address)
        if not watches_first:
            self.call(client, "watch", name)
        self.open[client].append(name)
        self.settle()
        self.observe()
        if not refused:
            if self.random.random() < 0.3:
                self.call(client, "connect", name, address)
                self.call(client, "connect", name, address)
            self.call(server, "accept", "listener", name)
            self.call(server, "watch", name)
            self.open[server].append(name)
        self.call(server, "accept", "listener", "none")

    def size(self):
        return self.random.choice([0, 1, 2, 100, 1400, self.random.randrange(5000)])

    def flags(self, *choices):
        return sum(int(flag) for flag in choices if self.random.random() < 0.25)

    def send(self, end, name):
        parts = [self.random.randbytes(self.size()) for _ in range(self.random.randint(1, 3))]
        # A datagram in fragments goes by the kernel, and so may overtake another.
        parts = [part[:400] for part in parts] if name == "udp" else parts
        # A reset would race with sendmmsg's second message.
        parts = parts[:1] if name in self.ending else parts
        data = b"".join(parts)
        self.sent[end, name] = self.sent.get((end, name), 0) + len(data) + 500
        flags = self.flags(MSG_DONTWAIT, MSG_NOSIGNAL)
        to = (self.ips[PEER if end == OWN else OWN], self.port)
        if self.sent[end, name] > MOST_SENT:
            return
        self.call(end, *self.random.choice(
            [("method", name, "sendto", data, flags, to), ("write", name, data),
             ("method", name, "sendmsg", parts, [], flags, to)] if name == "udp" else
            [("write", name, data), ("writev", name, parts), ("method", name, "send", data, flags),
             ("method", name, "sendmsg", parts, [], flags), ("sendmmsg", name, parts),
             ("sendfile", name, data, self.random.choice([None, 0, 7]), self.size() + 1)]))
        self.settle()

    def receive(self, end, name):
        sizes = [self.size() for _ in range(self.random.randint(1, 3))]
        flags = self.flags(MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, MSG_WAITALL)
        self.call(end, *self.random.choice([
            ("read", name, sizes[0]), ("readv", name, sizes), ("drain_on_edge", name),
            ("recvmsg", name, sizes[0] + 1, flags), ("recvmsg", name, sizes[0] + 1, flags),
            ("recvmmsg", name, [size + 1 for size in sizes[:None if name == "udp" else 1]])]))

    def end(self, end, name):
        if name == "udp":
            return
        self.ending.add(name)
        if self.random.random() < 0.5:
            self.call(end, "method", name, "shutdown", self.random.choice([0, 1, 1, 1, 2, 3]))
        else:
            self.call(end, "close", name, self.random.random() < 0.3)
            self.open[end].remove(name)
        self.settle()

    def configure(self, end, name):
        self.call(end, *self.random.choice([
            ("set_blocking", name, self.random.random() < 0.5),
            ("renumber", name, self.random.random() < 0.5),
            ("modify", "level", name, self.random.choice([EVERY_EVENT, select.EPOLLIN, 0])),
            ("modify", "once", name, select.EPOLLIN | select.EPOLLONESHOT),
            ("watch", name), ("toggle_pipe",),
            ("method", name, "setsockopt", SOL_SOCKET, socket.SO_KEEPALIVE, 1)]))

    def inquire(self, end, name):
        self.call(end, *self.random.choice([
            ("queued", name), ("peer_ip", name), ("signals",), ("state", name),
            *(("method", name, "getsockopt", SOL_SOCKET, option)
              for option in (socket.SO_ERROR, socket.SO_KEEPALIVE, socket.SO_TYPE))]))

    def observe(self):
        self.call(OWN, *self.random.choice([
            ("poll", EVERY_EVENT), ("poll", select.POLLIN), ("select",), ("epoll", "level"),
            ("epoll", "once")]))

    def run(self):
        self.begin()
        for _ in range(STEPS):
            end = self.random.choice([OWN, OWN, PEER])
            if len(self.open[end]) < 2 or self.random.random() < 0.03:
                self.connect()
            action, = self.random.choices(
                [self.send, self.receive, self.end, self.configure, self.inquire], [5, 4, 2, 2, 3])
            action(end, self.random.choice(self.open[end]))
            self.observe()
        for end in (OWN, PEER):
            self.call(end, "close_all")
        self.settle()


@pytest.fixture
def one_cpu():
    """So that the kernel keeps a link's packets in order."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CPUS[:1])
    yield
    os.sched_setaffinity(0, before)


@pytest.mark.parametrize("name", ["xdp-1q-1r", "xdp-1q-1r-v6", "dpdk-1q-1r"])
def test_random_calls(name, one_cpu):
    caller = script("socket_calls.py")
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+"))
        stack.callback(lambda: print(os.pread(log.fileno(), 1 << 20, 0).decode()))
        plain = stack.enter_context(rig_for(name.replace("dpdk", "xdp")))
        rig = stack.enter_context(rig_for(name))
        with world_on(plain, caller) as linux, world_on(rig, weft_run(rig, *caller), log) as weft:
            for seed in SEEDS:
                Scenario(seed, (linux, weft)).run()
        log.seek(0)
        counters = totals(log.read())
        rig.check_path(counters)
        assert min(counters[each] for each in ("accepted", "connected", "udp_received")) > 5
        assert "left_to_kernel" not in counters
