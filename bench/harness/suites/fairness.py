"""How long a quiet, open connection waits while other clients keep the server's core busy."""

from __future__ import annotations

import os
import socket
import ssl
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

from harness import links, loads, servers
from harness.suites import tls as tls_suite
from harness.benchmark import Benchmark, one
from harness.links import Link
from harness.program import LOAD_CPU, raise_file_limit
from harness.rounds import Comparison, Figures

HANDSHAKES = 1500
STREAMS = 200
RSA_4096 = ("rsa:4096",)
REQUEST = b"GET /plaintext HTTP/1.1\r\nHost: bench\r\n\r\n"
FIGURES = ("median_wait_ms", "longest_wait_ms")


def connect(link: Link) -> socket.socket:
    with link.load.host.entered():
        return socket.create_connection((link.ip, servers.PORT), 120)


def client_hello(context: ssl.SSLContext) -> bytes:
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="127.0.0.1").do_handshake()
    return sent.read()


def waits_during(disturb: Callable[[], object], quiet: socket.socket, request: bytes,
                 reply_end: bytes) -> Figures:
    """Makes a round trip every 10 ms, for as long as the disturbance lasts."""
    def round_trip_ms() -> float:
        began = time.monotonic()
        quiet.sendall(request)
        reply = b""
        while not reply.endswith(reply_end):
            if not (piece := quiet.recv(4096)):
                raise RuntimeError(f"the server closed the quiet connection after {reply!r}")
            reply += piece
        return (time.monotonic() - began) * 1e3

    def probe() -> list[float]:
        waits = [round_trip_ms()]
        while not disturbance.done():
            time.sleep(0.01)
            waits.append(round_trip_ms())
        return waits

    round_trip_ms()
    with ThreadPoolExecutor(2, initializer=os.sched_setaffinity, initargs=(0, [LOAD_CPU])) as pool:
        disturbance = pool.submit(disturb)
        waits = pool.submit(probe).result()
        disturbance.result()
    return {"median_wait_ms": statistics.median(waits), "longest_wait_ms": max(waits)}


def handshake_burst(link: Link, seconds: float) -> Figures:
    """It lasts until each client has the server's signature, which is the cost of a handshake."""
    context = ssl.create_default_context(cafile=f"{tls_suite.site(RSA_4096)}.pem")
    hello = client_hello(context)

    def burst() -> None:
        with ExitStack() as stack:
            clients = []
            for _ in range(HANDSHAKES):
                clients.append(stack.enter_context(connect(link)))
                clients[-1].sendall(hello)
            if not all(client.recv(1) == hello[:1] for client in clients):
                raise RuntimeError("a handshake was refused")

    raise_file_limit()
    with context.wrap_socket(connect(link), server_hostname=link.ip) as quiet:
        began = time.monotonic()
        waits = waits_during(burst, quiet, REQUEST, servers.BODY.encode())
        return waits | {"burst_s": time.monotonic() - began}


def streams(link: Link, seconds: float) -> Figures:
    load = loads.weft_bench("echo", "--connections", STREAMS, "--size", "1MiB")
    report: Figures = {}
    with connect(link) as quiet:
        waits = waits_during(lambda: report.update(load(link, seconds)), quiet, b"!", b"!")
    return waits | {"rate": report["rate"]}


def benchmarks() -> dict[str, Benchmark]:
    nginx, httpd = partial(tls_suite.nginx, key=RSA_4096), partial(tls_suite.httpd, key=RSA_4096)
    return {
        "handshake-burst": one(Comparison(
            f"An open HTTPS connection, while {HANDSHAKES:,} handshakes arrive for an RSA-4096 key",
            {"nginx": partial(loads.measure, links.loopback, nginx, handshake_burst)} | {
                name: partial(loads.measure, link, httpd, handshake_burst)
                for name, link in links.KERNEL_DRIVERS.items()},
            (*FIGURES, "burst_s"), "a longest wait under 50 ms", has_ratios=False, rounds=3)),
        "quiet-client": one(Comparison(
            f"A quiet client, beside {STREAMS} that stream echoes of 1 MiB",
            {name: partial(loads.measure, links.KERNEL_DRIVERS[name], servers.echo, streams)
             for name in ("epoll", "io_uring")},
            (*FIGURES, "rate"), "io_uring waits no longer than epoll")),
    }
