"""HTTPS beside nginx: TLS 1.3 with TLS_AES_128_GCM_SHA256 and one P-256 certificate on both.

Both leave the key exchange to the machine's openssl.cnf, and it is most of a handshake's cost.
"""

from __future__ import annotations

import atexit
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from pathlib import Path

from harness import certificates, links, loads, rigs, servers
from harness.benchmark import Benchmark, one
from harness.certificates import ECDSA
from harness.links import Link
from harness.loads import Load
from harness.program import LOAD_CPU, Program, on_cpu
from harness.rounds import Comparison, Contender, Figures

FIGURES = ("rate", "cpu_us_each")


@cache
def site(key: tuple[str, ...]) -> Path:
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    certificates.issue(directory, "site", hosts=f"IP:127.0.0.1, IP:{rigs.WEFT_IP}", key=key)
    return directory / "site"


def nginx(link: Link, key: tuple[str, ...] = ECDSA,
          more: str = "") -> AbstractContextManager[Program]:
    return servers.configured_peer(
        ["nginx", "-e", "stderr"], servers.NGINX_CONFIG.replace("{port}", "{port} ssl"), link,
        f"ssl_certificate {site(key)}.pem; ssl_certificate_key {site(key)}.key;"
        "ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;" + more)


def httpd(link: Link, key: tuple[str, ...] = ECDSA,
          more: tuple[str, ...] = ()) -> AbstractContextManager[Program]:
    """That cipher is its first choice."""
    return servers.weft("weft-httpd", *servers.LISTEN, "--tls-cert", f"{site(key)}.pem",
                        "--tls-key", f"{site(key)}.key", *more)(link)


@contextmanager
def with_a_file(is_nginx: bool, link: Link) -> Iterator[Program]:
    with tempfile.TemporaryDirectory() as root:
        Path(root, "file").write_bytes(bytes(range(256)) * 4096)
        with (nginx(link, more=f"root {root}; output_buffers 2 256k;") if is_nginx
              else httpd(link, more=("--root", root))) as server:
            yield server


def https(*options: object, connections: int = 128) -> Load:
    def load(link: Link, seconds: float) -> Figures:
        return loads.weft_bench("http", "--connections", connections, "--ca",
                                f"{site(ECDSA)}.pem", *options, scheme="https")(link, seconds)

    return load


def downloads(link: Link, seconds: float) -> Figures:
    return loads.weft_bench("http", "--connections", 4, "--ca", f"{site(ECDSA)}.pem", path="/file",
                            body=None, scheme="https")(link, seconds)


def full_handshakes(link: Link, seconds: float) -> Figures:
    """One at a time, so the server's CPU for each says more than their rate."""
    output = loads.finish(link, seconds, on_cpu(
        LOAD_CPU, "openssl", "s_time", "-connect", f"{link.ip}:{servers.PORT}", "-new",
        "-www", "/plaintext", "-time", math.ceil(seconds))).stdout
    totals = re.search(r"(\d+) connections in \d+ real seconds, [1-9]\d* bytes read", output)
    if not totals:
        raise RuntimeError(output)
    return {"requests": float(totals[1])}


def beside_nginx(load: Load, drivers: dict[str, links.MakeLink]) -> dict[str, Contender]:
    return {"nginx": partial(loads.measure, links.loopback, nginx, load)} | {
        name: partial(loads.measure, link, httpd, load) for name, link in drivers.items()}


def benchmarks() -> dict[str, Benchmark]:
    sleeping: dict[str, links.MakeLink] = {"io_uring": partial(links.loopback, "--spin", "0")}
    return {
        "https": Benchmark([
            Comparison("HTTPS, 128 connections, no pipelining",
                       beside_nginx(https(), links.DRIVERS), target="1.0x"),
            Comparison("HTTPS, 128 connections, from wrk, handshakes included, with no spinning",
                       beside_nginx(loads.wrk(128, scheme="https"), sleeping), FIGURES)]),
        "https-pipelined": one(Comparison(
            "HTTPS, 128 connections, 16 deep",
            beside_nginx(https("--pipeline", 16), links.DRIVERS), target="4x")),
        "https-large": one(Comparison(
            "HTTPS, a file of 1 MiB, 4 connections",
            {name: partial(loads.measure, link, partial(with_a_file, name == "nginx"), downloads)
             for name, link in ({"nginx": links.loopback} | links.DRIVERS).items()})),
        "handshakes": Benchmark([
            Comparison("HTTPS, 8 connections, a resumed session for each request",
                       beside_nginx(https("--close", connections=8), sleeping), FIGURES),
            Comparison("HTTPS, a full handshake for each request, from openssl s_time",
                       beside_nginx(full_handshakes, sleeping), ("cpu_us_each",))]),
    }
