"""What idle connections cost a server: its rate, its memory and its CPU."""

from __future__ import annotations

import socket
import time
from contextlib import ExitStack
from dataclasses import replace

from harness import links, loads, rigs, servers
from harness.program import Program, wait_for
from harness.rounds import Figures

MIB = 1 << 20
HOLD_SECONDS = 50  # less than weft-httpd's --idle-timeout
RELINK_SECONDS = 0.2


def leave_connections(link: links.Link, count: int) -> None:
    """memif takes one peer at a time, so this one is killed, and the server hears of no close."""
    command = loads.weft_command(link, "weft-bench", "hold", loads.url(link), "--connections",
                                 count, "--duration", HOLD_SECONDS)
    with link.load.host.entered(), Program(command) as holder:
        wait_for(lambda: "msg=holding" in holder.log() or holder.process.poll() is not None,
                 f"{count} connections", HOLD_SECONDS)
        if int(holder.line(msg="holding")["connections"]) != count:
            raise RuntimeError(holder.log())
    time.sleep(RELINK_SECONDS)


def rate_beside(count: int, seconds: float) -> Figures:
    patient = servers.weft("weft-httpd", *servers.LISTEN, "--idle-timeout", "1h")
    with links.memif(links.MANY_IPS) as link, patient(link):
        if count:
            leave_connections(link, count)
        options = list(link.load.options)
        options[options.index("--ip") + 1] = f"{rigs.PEER_IP}/16"
        newcomer = replace(link.load, options=options)
        return loads.weft_bench("http")(replace(link, load=newcomer), seconds)


def memory(count: int, seconds: float) -> Figures:
    with links.memif(links.MANY_IPS) as link, servers.httpd(link) as server:
        fixed = server.memory_bytes()
        leave_connections(link, count)
        total = server.memory_bytes()
    return {"fixed_mib": fixed / MIB, "bytes_each": (total - fixed) / count,
            "total_mib": total / MIB}


def cpu(make_link: links.MakeLink, count: int, seconds: float) -> Figures:
    with make_link() as link, servers.httpd(link) as server, ExitStack() as connections:
        loads.wrk(128)(link, 1)
        with link.load.host.entered():
            for _ in range(count):
                connections.enter_context(socket.create_connection((link.ip, servers.PORT), 20))
        before = server.cpu_seconds()
        time.sleep(seconds)
        used = server.cpu_seconds() - before
    return {"cpu_percent": used / seconds * 100}
