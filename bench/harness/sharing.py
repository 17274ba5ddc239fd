"""The precondition of scaling: two reactors serve with no atomic, so no lock, and share no line."""

from __future__ import annotations

import re
import select
import socket
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from harness import servers, tracer
from harness.builds import subject
from harness.links import MakeLink
from harness.program import CPUS, PATIENCE_SECONDS, Program
from harness.rounds import Figures

CONNECTIONS = 64
REQUESTS = 10  # for each reactor
DELAYED_ACK_SECONDS = 0.3
REQUEST = b"GET /plaintext HTTP/1.1\r\nHost: weft\r\n\r\n"


def take_reply(client: socket.socket) -> None:
    if not (reply := client.recv(4096)).endswith(servers.BODY.encode()):
        raise RuntimeError(f"a wrong reply: {reply!r}")


def reactor_threads(server: Program) -> list[int]:
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    return [int(thread.name) for thread in threads
            if re.fullmatch(r"weft-\d+\n", (thread / "comm").read_text())]


def served_without(thread: int, clients: list[socket.socket]) -> socket.socket:
    """A flow that arrives on its owner's queue, as all do under RSS, which a veth lacks."""
    with tracer.stopped(thread):
        for client in clients:
            client.sendall(REQUEST)
        answered = select.select(clients, [], [], PATIENCE_SECONDS)[0]
    for client in clients:
        take_reply(client)
    if not answered:
        raise RuntimeError("one reactor answers nothing without the other")
    return next(client for client in clients if client in answered)


def trace_requests(thread: int, client: socket.socket) -> tracer.Trace:
    deadline = time.monotonic() + 2 * PATIENCE_SECONDS
    left = REQUESTS

    def is_done() -> bool:
        nonlocal left
        if time.monotonic() > deadline:
            raise TimeoutError("the traced reactor does not answer")
        if select.select([client], [], [], 0)[0]:
            take_reply(client)
            left -= 1
            if left > 0:
                client.sendall(REQUEST)
        return left == 0

    client.sendall(REQUEST)
    return tracer.follow(thread, is_done)


def measure(make_link: MakeLink, seconds: float) -> Figures:
    """The reactors spin, as busy ones do. Whatever it finds is printed with its place."""
    with make_link() as link, ExitStack() as stack:
        with link.server.host.entered():
            server = stack.enter_context(Program(
                [subject("weft-httpd"), *servers.LISTEN, "--cpus", ",".join(map(str, CPUS)),
                 "--spin", "forever", *link.server.options], tracer.ENVIRONMENT))
        server.line(msg="ready")
        # Stepping is slow enough for Linux to resend, and it would then pick another queue.
        link.load.host.run("sysctl -q net.core.txrehash=0")
        with link.load.host.entered():
            clients = [stack.enter_context(socket.create_connection((link.ip, servers.PORT),
                                                                    PATIENCE_SECONDS))
                       for _ in range(CONNECTIONS)]
        threads = reactor_threads(server)
        homes = [served_without(other, clients) for other in reversed(threads)]
        time.sleep(DELAYED_ACK_SECONDS)  # or the other flows' last ACKs would be traced
        with tracer.stopped(threads[0]), tracer.stopped(threads[1]):
            first, second = map(trace_requests, threads, homes)
        atomics = first.atomics + second.atomics
        shared = Counter(tracer.shared_lines(first, second).values())
        for what, counts in (("atomics", atomics), ("shared lines", shared)):
            for address, count in counts.items():
                print(f"{server.line(msg='ready')['driver']}: {count} {what} in",
                      tracer.locate(threads[0], address))
    return {"atomics_each": atomics.total() / (2 * REQUESTS), "shared_lines": shared.total()}
