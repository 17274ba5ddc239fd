"""A bare client of the Redis protocol, which keeps each reply's type, and weft-kv for it."""

import socket
from contextlib import contextmanager

from support import BUILD, CPUS, need, port_of
from harness.program import Program, wait_for

KV = BUILD / "weft-kv"
OK = ("+", b"OK")


def as_bytes(word):
    return word if isinstance(word, bytes) else str(word).encode()


def encode(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word)
                                              for word in map(as_bytes, words))


class Client:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=20)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stream.close()
        self.socket.close()

    def read(self):
        """Returns the type's character and the value, or None at the end of the stream."""
        line = self.stream.readline()
        if not line:
            return None
        assert line.endswith(b"\r\n"), line
        kind, text = chr(line[0]), line[1:-2]
        if kind in "+-_" or (kind in "$*" and text == b"-1"):
            return kind, text if kind in "+-" else None
        if kind == ":":
            return kind, int(text)
        if kind in "*%":
            return kind, [self.read() for _ in range(int(text) * (2 if kind == "%" else 1))]
        data = self.stream.read(int(text) + 2)
        assert kind in "$=" and data.endswith(b"\r\n"), line
        return kind, data[:-2]

    def ask(self, *words):
        self.send(encode(*words))
        return self.read()

    def ask_all(self, commands):
        self.send(b"".join(encode(*words) for words in commands))
        return [self.read() for _ in commands]

    def info(self, name):
        return int(self.ask("info")[1].partition(f"\n{name}:".encode())[2].split()[0])


@contextmanager
def serving(reactors, *options):
    """Yields weft-kv and a function that connects to it. It must stop cleanly afterwards."""
    need(*(["two CPUs"] if reactors == 2 else []))
    with Program([KV, "--listen", "127.0.0.1:0", "--cpus", ",".join(map(str, CPUS[:reactors])),
                  *options]) as server:
        port = port_of(server)
        try:
            yield server, lambda: Client(port)
        finally:
            server.stop()


@contextmanager
def redis_serving(directory):
    """The same for a real Redis."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Program(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "",
                  "--databases", "1", "--dir", directory], interactive=True) as server:
        wait_for(lambda: "Ready to accept" in server.log(), "redis-server")
        yield server, lambda: Client(port)
