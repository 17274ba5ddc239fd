"""The servers to measure, Weft's and its peers, each on one core with its best fair settings."""

from __future__ import annotations

import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from harness.builds import subject
from harness.links import Link
from harness.program import BUILD, SERVER_CPU, Program, on_cpu, wait_for

PORT = 18080
LISTEN = ["--listen", f":{PORT}"]
BODY = "Hello, World!"

NGINX_CONFIG = """
daemon off; master_process off; pid {scratch}/nginx.pid; error_log stderr;
events {{ worker_connections 16384; }}
http {{
    access_log off; server_tokens off; keepalive_requests 1000000000; default_type text/plain;
    client_body_temp_path {scratch}; proxy_temp_path {scratch}; fastcgi_temp_path {scratch};
    uwsgi_temp_path {scratch}; scgi_temp_path {scratch};
    server {{
        listen {port} backlog=4096; location = /plaintext {{ return 200 "{body}"; }}
        {more}
    }}
}}
"""

# h2o has no directive for a fixed reply but a script, and a file is faster.
H2O_CONFIG = """
user: root
num-threads: 1
max-connections: 16384
file.etag: OFF
listen: {{host: 127.0.0.1, port: {port}}}
hosts:
  default:
    paths:
      /plaintext: {{file.file: {scratch}/body.txt}}
"""

Server = Callable[[Link], AbstractContextManager[Program]]
Start = Callable[[list[object], Link], AbstractContextManager[Program]]


def weft(program: str, *arguments: str) -> Server:
    @contextmanager
    def serving(link: Link) -> Iterator[Program]:
        with link.server.host.entered():
            server = Program([subject(program), *arguments, "--cpus", str(SERVER_CPU),
                              *link.server.options])
        with server:
            server.line(msg="ready")
            yield server

    return serving


httpd = weft("weft-httpd", *LISTEN)
echo = weft("weft-echo", *LISTEN)
stream = weft("stream-weft", f":{PORT}")


def packets(mode: str, *options: str) -> Server:
    """It is killed when the round is over."""
    return weft("weft-bench", "packets", "--mode", mode, "--duration", "10m", "--wait", "1m",
                *options)


@contextmanager
def peer(command: list[object], link: Link) -> Iterator[Program]:
    def is_listening() -> bool:
        if server.process.poll() is not None:
            raise RuntimeError(f"{command[0]} did not start:\n{server.log()}")
        with link.server.host.entered(), socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    with link.server.host.entered():
        server = Program(on_cpu(SERVER_CPU, *command), interactive=True)
    with server:
        wait_for(is_listening, str(command[0]))
        yield server


@contextmanager
def preloaded(command: list[object], link: Link) -> Iterator[Program]:
    with peer([subject("weft"), "run", *link.server.options, "--", *command], link) as server:
        server.line(msg="ready")
        yield server


@contextmanager
def outside(command: str, link: Link) -> Iterator[Program]:
    """A shell command, which gets its end of a memif in variables. The load waits for the link."""
    settings = {"DEVICE": link.server.device, "IP": link.ip, "PORT": str(PORT),
                "CPU": str(SERVER_CPU),
                "SOCKET": link.server.device.partition("socket=")[2].partition(",")[0]}
    with link.server.host.entered():
        server = Program(on_cpu(SERVER_CPU, "sh", "-c", f"exec {command}"), settings,
                         interactive=True)
    with server:
        wait_for(lambda: Path(settings["SOCKET"]).exists() or server.process.poll() is not None,
                 "the memif's socket")
        yield server


@contextmanager
def configured_peer(command: list[str], template: str, link: Link, more: str = "",
                    start: Start = peer) -> Iterator[Program]:
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config")
        config.write_text(template.format(scratch=scratch, port=PORT, body=BODY, more=more))
        Path(scratch, "body.txt").write_text(BODY)
        with start([*command, "-c", config], link) as server:
            yield server


def nginx_with(directives: str, start: Start = peer) -> Server:
    """They go in its `server` block."""
    return partial(configured_peer, ["nginx", "-e", "stderr"], NGINX_CONFIG, more=directives,
                   start=start)


nginx = nginx_with("")
preloaded_nginx = nginx_with("", preloaded)
h2o: Server = partial(configured_peer, ["h2o"], H2O_CONFIG)
go: Server = partial(peer, [BUILD / "go-httpd", PORT])


def libuv(protocol: str) -> Server:
    return partial(peer, [BUILD / "bench/peer-libuv", protocol, PORT])


def bare_loop(driver: str, when_idle: str) -> Server:
    return partial(peer, [BUILD / "bench/bare-loop", driver, when_idle, PORT])
