"""Static files, beside nginx. It keeps its files open, and is run with sendfile and without."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import links, loads, servers
from harness.benchmark import Benchmark, one
from harness.links import Link, MakeLink
from harness.loads import Load, weft_bench, wrk
from harness.program import Program
from harness.rounds import Comparison, Figures

SMALL = "0123456789abcdef" * 64
MANY = 1000

NGINX_CACHE = "open_file_cache max=10000 inactive=1h; open_file_cache_valid 1h;"
SENDFILE = "sendfile on; tcp_nopush on;"
COPYING = "sendfile off; output_buffers 2 256k;"

# The requests are made beforehand, so that wrk's script costs little.
EACH_IN_TURN = f"""
local requests, place = {{}}, 0
init = function()
    for i = 1, {MANY} do requests[i] = wrk.format(nil, "/" .. (i - 1) .. ".txt") end
end
request = function() place = place % {MANY} + 1; return requests[place] end
"""


@contextmanager
def serving(nginx: str | None, text: str, count: int, link: Link) -> Iterator[Program]:
    """So many files with this text, from nginx with these directives, or else from Weft."""
    with tempfile.TemporaryDirectory() as root:
        for number in range(count):
            Path(root, f"{number}.txt").write_text(text)
        if nginx == SENDFILE:  # as Weft does for itself; nginx has no directive for it
            link.server.host.run("sysctl -q net.ipv4.tcp_notsent_lowat=32768")
        server = (servers.nginx_with(f"root {root}; {NGINX_CACHE} {nginx}") if nginx
                  else servers.weft("weft-httpd", *servers.LISTEN, "--root", root))
        with server(link) as program:
            yield program


def each_in_turn(link: Link, seconds: float) -> Figures:
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(EACH_IN_TURN)
        script.flush()
        return wrk(128, "--script", script.name)(link, seconds)


def comparison(title: str, text: str, count: int, load: Load, settings: list[str],
               drivers: Mapping[str, MakeLink]) -> Comparison:
    """Ratios are to the first of nginx's settings, which should be its best."""
    names = {SENDFILE: "nginx, sendfile", COPYING: "nginx, copying"}
    setups: dict[str, tuple[MakeLink, str | None]] = {
        names[setting]: (links.loopback, setting) for setting in settings}
    setups |= {name: (link, None) for name, link in drivers.items()}
    return Comparison(
        title, {name: partial(loads.measure, link, partial(serving, nginx, text, count), load)
                for name, (link, nginx) in setups.items()},
        ("rate", "cpu_us_each"), "1.0x the rate of the faster nginx")


def downloads(connections: int, link: Link, seconds: float) -> Figures:
    """On kernel sockets the load uses epoll, on which it takes long replies in faster."""
    options = [] if link.load.options else ["--driver", "epoll"]
    return weft_bench("http", "--connections", connections, *options, path="/0.txt",
                      body=None)(link, seconds)


def benchmarks() -> dict[str, Benchmark]:
    small = weft_bench("http", "--connections", 128, path="/0.txt", body=SMALL)
    return {
        "static-small": one(comparison("A file of 1 KiB, 128 connections", SMALL, 1, small,
                                       [COPYING, SENDFILE], links.DRIVERS)),
        "static-medium": Benchmark([
            comparison(f"A file of {size}, {connections} connections", SMALL * kib, 1,
                       partial(downloads, connections), [SENDFILE, COPYING], links.DRIVERS)
            for size, kib, connections in (("16 KiB", 16, 128), ("1 MiB", 1024, 4))]),
        "static-many": one(comparison(
            f"{MANY:,} files of 1 KiB in turn, 128 connections, from wrk", SMALL, MANY,
            each_in_turn, [COPYING, SENDFILE], links.KERNEL_DRIVERS)),
        "static-large": Benchmark([
            comparison(f"A file of 10 MiB, {connections} connections", SMALL * 10240, 1,
                       partial(downloads, connections), [SENDFILE, COPYING], drivers)
            for connections, drivers in ((4, links.DRIVERS), (32, links.KERNEL_DRIVERS))]),
    }
