"""A line of servers that take over from each other, and clients that say who answered them."""

import re
import signal
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import CPUS, PROGRAMS, endpoint, get, read_reply, rig_for
from harness.program import Program, wait_for

GENERATION = PROGRAMS / "generation"
PORT = 8080


def identity(answer):
    """The process and the reactor."""
    return tuple(map(int, answer.split()))


class Line:
    def __init__(self, rig):
        self.rig = rig
        self.address = (rig.ip, PORT)

    def launch(self, *options, reactors=2, prefix=(), takeover=True):
        listen = [] if "--listen" in options else ["--listen", endpoint(*self.address)]
        command = [*prefix, GENERATION, *listen, *self.rig.options,
                   "--cpus", ",".join(map(str, CPUS[:reactors])), *map(str, options),
                   *(["--takeover"] if takeover else [])]
        with self.rig.on_weft():
            return self.rig.programs.enter_context(Program(command))

    def start(self, *options, **how):
        program = self.launch(*options, **how)
        program.line(msg="ready")
        return program

    def succeed(self, old, *options, **how):
        new = self.start(*options, **how)
        assert old.line(msg="handed over")["pid"] == str(new.process.pid)
        return new

    def refusal(self, *options, **how):
        """The one error of a process that must not start."""
        program = self.launch(*options, **how)
        assert program.process.wait(20) == 1 and program.log().count("level=error") == 1
        return program.line(level="error")

    def ask(self):
        with self.rig.connect(self.address) as client:
            return identity(get(client, "/"))

    def flow(self):
        client = self.rig.socket(socket.SOCK_DGRAM)
        client.connect(self.address)
        return client

    def ask_by_udp(self):
        with self.flow() as client:
            return ask_on(client)

    def hold(self, server, query):
        """Returns a client whose request the server is holding, and the reactor that has it."""
        client = self.rig.programs.enter_context(self.rig.connect(self.address))
        client.sendall(f"GET /?{query} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        return client, int(server.line(msg="holding")["reactor"])

    def converse(self):
        """Keeps a connection for up to 50 requests, or until the server asks it to leave."""
        with self.rig.connect(self.address) as client:
            for _ in range(50):
                client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
                head, body = read_reply(client)
                assert head.startswith("HTTP/1.1 200")
                if "Connection: close" in head:
                    break
        return identity(body)

    @contextmanager
    def under_load(self, *more_clients, datagrams=True):
        """Yields a function that waits until every client has heard from a process. Any request
        that fails, fails the test."""
        clients = [self.ask, self.ask, self.converse, *more_clients]
        clients += [self.ask_by_udp] if datagrams else []
        answers = [Counter() for _ in clients]
        over = threading.Event()

        def keep_asking(client, counts):
            while not over.is_set():
                counts[client()[0]] += 1

        def await_answers_from(server):
            wait_for(lambda: all(counts[server.process.pid] or task.done()
                                 for counts, task in zip(answers, tasks)), "answers")

        with ThreadPoolExecutor(len(clients)) as pool:
            tasks = [pool.submit(keep_asking, *pair) for pair in zip(clients, answers)]
            try:
                yield await_answers_from
            finally:
                over.set()
        for task in tasks:
            task.result()

    @contextmanager
    def under_wrk(self, *options):
        """Keeps the servers busier than Python's clients can."""
        with self.rig.on_peer():
            wrk = subprocess.Popen(["wrk", "-t1", "-c16", "-d300", "--timeout", "20", *options,
                                    f"http://{endpoint(*self.address)}/"],
                                   stdout=subprocess.PIPE, text=True)
        try:
            yield
        finally:
            wrk.send_signal(signal.SIGINT)
            report = wrk.communicate(timeout=20)[0]
        print(report)
        assert int(re.search(r"(\d+) requests in", report)[1]) > 16
        assert "Socket errors" not in report and "Non-2xx" not in report


def ask_on(flow):
    flow.send(b"?")
    return identity(flow.recv(100))


def check_clean_exit(server):
    assert server.process.wait(20) == 0 and "level=error" not in server.log(), server.log()
    assert "--drain ran out" not in server.log()


@contextmanager
def line_on(name):
    with rig_for(name) as rig:
        yield Line(rig)
