"""weft-fetch and weft-gateway, against Python's http.server and weft-httpd."""

import http.client
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pki import pki
from support import (BUILD, CPUS, HTTPD, errors_in, need, port_of, read_reply, receive_all, reset,
                     rig_fixture, rig_for, run)
from harness.program import PATIENCE_SECONDS, Program, wait_for

FETCH = BUILD / "examples/weft-fetch"
GATEWAY = BUILD / "examples/weft-gateway"
ONE_REACTOR = ["--cpus", str(CPUS[0])]
CROWD = 20


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *unused):
        pass

    def begin(self, status=200, *fields):
        self.send_response(status)
        for field in fields:
            self.send_header(*field)
        self.end_headers()

    def reply(self, body, status=200, *fields):
        self.begin(status, ("Content-Length", len(body)), *fields)
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def read_chunk(self):
        return self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]

    def await_leaving(self):
        self.server.waiting.set()
        with pytest.raises(ConnectionResetError):
            self.rfile.read()
        self.server.left.set()
        self.close_connection = True

    def handle_expect_100(self):
        return self.reply(b"", 403) if self.path == "/refuse" else super().handle_expect_100()

    def do_GET(self):
        self.server.seen.append(self)
        _, route, *arguments = self.path.partition("?")[0].split("/")
        getattr(self, f"on_{route}")(*map(int, arguments))

    do_HEAD = do_POST = do_PUT = do_GET

    def on_size(self, size):
        self.reply(bytes(size))

    def on_status(self, status):
        self.reply(b"", status, ("Connection", "X-Hop"), ("X-Hop", "1"), ("Set-Cookie", "a"),
                   ("Set-Cookie", "b"))

    def on_wide(self):
        self.reply(b"", 200, ("Content-Encoding", "gzip"), ("X-Wide", "a" * 20000))

    def on_host(self):
        self.reply(self.server.server_address[0].encode())

    def on_chunks(self, count):
        self.begin(200, ("Transfer-Encoding", "chunked"))
        for size in [*range(1, count + 1), 0]:
            self.send_chunk(bytes(size))

    def on_unframed(self):
        self.begin(200, ("Connection", "close"))
        self.wfile.write(b"to the end")

    def on_cut(self):
        self.begin(200, ("Transfer-Encoding", "chunked"))
        self.send_chunk(b"part")
        self.close_connection = True

    def on_crowd(self):
        self.server.crowd.wait(PATIENCE_SECONDS)
        self.reply(b"")

    def on_hang(self, begun):
        if begun:
            self.begin(200, ("Transfer-Encoding", "chunked"))
            self.send_chunk(b"first")
        self.await_leaving()

    def on_duplex(self):
        self.begin(200, ("Transfer-Encoding", "chunked"))
        while data := self.read_chunk():
            self.send_chunk(data.upper())
        self.send_chunk(b"")

    def on_once(self):
        """Hangs up on a connection's second request, as at the end of an idle timeout."""
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.close_connection = self.server.seen.count(self) > 1
        if not self.close_connection:
            self.reply(b"")


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address, certificate):
        super().__init__(address, Handler)
        self.seen = []  # each request's handler, of which a connection has one
        self.waiting, self.left = threading.Event(), threading.Event()
        self.crowd = threading.Barrier(CROWD)
        self.url = f"{'https' if certificate else 'http'}://{address[0]}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pki() / f"{certificate}.pem", pki() / f"{certificate}.key")
            self.socket = context.wrap_socket(self.socket, server_side=True,
                                              do_handshake_on_connect=False)

    def server_bind(self):
        """The inherited one looks its address up."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()
        self.server_port = self.server_address[1]


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server
        finally:
            server.shutdown()


def python_server(rig, certificate=None, address=None):
    with rig.on_peer():
        server = Server(address or (rig.peer_ip, 0), certificate)
    return rig.programs.enter_context(serving(server))


def httpd_url(rig, *options):
    with rig.on_peer():
        program = Program([HTTPD, "--listen", f"{rig.peer_ip}:0", *ONE_REACTOR, *options])
    port = port_of(rig.programs.enter_context(program))
    return f"{'https' if options else 'http'}://{rig.peer_ip}:{port}"


@pytest.fixture(params=["io_uring", "epoll", "xdp-4q-2r", "dpdk-2q-2r"])
def any_rig(request):
    with rig_for(request.param) as made:
        yield made


rig = rig_fixture("epoll")


def fetch(rig, urls, *options, **settings):
    with rig.on_weft():
        done = run(FETCH, "-", *options, *rig.options, input="\n".join(urls), **settings)
    lines = [line.split(" ", 3) for line in done.stdout.splitlines()]
    return done, sorted((url, int(status), int(size)) for status, size, _, url in lines)


def causes(done):
    return {line["url"]: line["cause"] for line in errors_in(done)}


def connect(rig, address):
    client = http.client.HTTPConnection(*address)
    client.sock = rig.connect(address)
    return rig.programs.enter_context(closing(client))


def ask(client, method, path, body=None, headers={}):
    client.request(method, path, body, headers)
    reply = client.getresponse()
    return reply.status, reply.read()


def test_fetch_gets_every_kind_of_reply_at_once(any_rig):
    plain, secure = python_server(any_rig), python_server(any_rig, "localhost")
    identity = ["--tls-cert", pki() / "localhost.pem", "--tls-key", pki() / "localhost.key"]
    sizes = {"size/0": 0, "size/3000000": 3000000, "chunks/300": 45150}
    expected = [(f"{server.url}/{path}", 200, size)
                for server in (plain, secure) for path, size in sizes.items()]
    expected += [(f"{plain.url}/unframed", 200, 10)] + [(f"{plain.url}/crowd", 200, 0)] * CROWD
    for url in httpd_url(any_rig), httpd_url(any_rig, *identity):
        expected += [(f"{url}/plaintext", 200, 13)] * 300
    done, results = fetch(any_rig, [url for url, *_ in expected], "--ca-file", pki() / "root.pem",
                          "--parallel", 40)
    assert done.returncode == 0 and results == sorted(expected), done.stderr
    assert "upstream_reuses=" in done.stderr
    assert ("frames_received=" in done.stderr) == bool(any_rig.link)


def test_fetch_takes_a_list_as_people_save_one(rig):
    server = python_server(rig)
    port = server.server_port
    lines = [f"\ufeff HTTP://LocalHost:{port}/size/1#top \r", "", "# a comment\r",
             f"\tlocalhost:{port}/size/2?caf\u00e9 au lait"]
    done, results = fetch(rig, lines, "--parallel", 1)
    assert done.returncode == 0 and [size for *_, size in results] == [1, 2], done.stderr
    assert server.seen[0] is server.seen[1]
    assert server.seen[1].path == "/size/2?caf%C3%A9%20au%20lait"
    for path, cause in ("/absent", "No such file"), ("/dev/null", "a list of URLs"):
        done = run(FETCH, path)
        assert done.returncode == 2 and cause in done.stderr


def test_fetch_names_each_failure_and_goes_on(rig):
    server = python_server(rig)
    certificates = {"expired": "expired", "stranger": "self-signed", "shop": "mismatch"}
    expected = {python_server(rig, name).url: cause for name, cause in certificates.items()} | {
        "http://127.0.0.1:1/": "refused", "ftp://127.0.0.1/": "not http",
        f"{server.url}/cut": "short",
        python_server(rig, "localhost").url + "/unframed": "close_notify"}
    done, results = fetch(rig, [*expected, f"{server.url}/status/404"], "--ca-file",
                          pki() / "root.pem")
    assert done.returncode == 1 and results == [(f"{server.url}/status/404", 404, 0)]
    assert all(cause in causes(done)[url] for url, cause in expected.items()), causes(done)
    done, _ = fetch(rig, [f"{server.url}/hang/1"], "--timeout", "100ms")
    assert done.returncode == 1 and "in time" in causes(done)[f"{server.url}/hang/1"]


def test_fetch_trusts_the_systems_list_by_default(rig):
    url = python_server(rig, "localhost").url + "/size/1"
    assert "issuer" in causes(fetch(rig, [url])[0])[url]
    trusting = {"SSL_CERT_FILE": str(pki() / "root.pem")}
    assert fetch(rig, [url] * 3, env=trusting)[1] == [(url, 200, 1)] * 3


def test_gateway_streams_both_ways_at_once(any_rig):
    upstream = python_server(any_rig, "localhost")
    gateway, address = any_rig.serve(GATEWAY, upstream.url, "--ca-file", pki() / "root.pem")
    client = connect(any_rig, address)
    client.putrequest("POST", "/duplex")
    client.putheader("Transfer-Encoding", "chunked")
    client.endheaders()
    reply = client.getresponse()
    for word in b"one", b"two":
        client.send(b"3\r\n%s\r\n" % word)
        assert reply.read(3) == word.upper()
    client.send(b"0\r\n\r\n")
    assert reply.read() == b""
    assert ask(client, "GET", "/size/20000000") == (200, bytes(20000000))
    assert ask(client, "GET", "/chunks/3") == (200, bytes(6))
    counters = gateway.stop()
    assert counters["upstream_connects"] == 1
    any_rig.check_path(counters)


def test_gateway_carries_many_bodies_intact(any_rig):
    _, address = any_rig.serve(GATEWAY, httpd_url(any_rig), "--upstream-connections", "2")

    def echo(seed, client):
        dice = random.Random(seed)
        for _ in range(6):
            body = dice.randbytes(dice.choice([0, 1, 5000, 700000]))
            sent = iter([body[:100], body[100:]]) if dice.random() < 0.5 else body
            intact = ask(client, "PUT", "/echo", sent) == (200, body)
            assert intact

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(echo, range(8), [connect(any_rig, address) for _ in range(8)]))


@pytest.mark.parametrize("begun, leave", [(0, lambda client: client.close()), (1, reset)])
def test_gateway_cancels_upstream_when_the_client_leaves(any_rig, begun, leave):
    upstream = python_server(any_rig)
    gateway, address = any_rig.serve(GATEWAY, upstream.url)
    for request in "GET /hang/{} HTTP/1.1", "PUT /hang/{} HTTP/1.1\r\nContent-Length: 9":
        client = any_rig.connect(address)
        client.sendall(f"{request.format(begun)}\r\nHost: a\r\n\r\n".encode())
        assert upstream.waiting.wait(PATIENCE_SECONDS) and not upstream.left.is_set()
        leave(client)
        assert upstream.left.wait(PATIENCE_SECONDS)
        upstream.waiting.clear()
        upstream.left.clear()
    gateway.stop()
    assert "upstream failed" not in gateway.log()


def test_gateway_passes_on_only_what_is_end_to_end(rig):
    upstream = python_server(rig)
    client = connect(rig, rig.serve(GATEWAY, upstream.url)[1])
    client.request("GET", "/status/418?a=%2f", headers={
        "Host": "shop.test", "Connection": "x-secret", "X-Secret": "1", "TE": "gzip",
        "Forwarded": "for=somebody", "Cookie": "c", "Via": "1.1 first"})
    reply = client.getresponse()
    assert (reply.status, reply.read(), upstream.seen[0].path) == (418, b"", "/status/418?a=%2f")
    assert sorted(name for name, _ in reply.getheaders()) == [
        "Content-Length", "Date", "Server", "Set-Cookie", "Set-Cookie"]
    assert sorted(upstream.seen[0].headers.items()) == [
        ("Accept-Encoding", "identity"), ("Cookie", "c"),
        ("Forwarded", 'for="{}:{}"'.format(*client.sock.getsockname())), ("Host", "shop.test"),
        ("Via", "1.1 first"), ("Via", "1.1 weft")]
    client.request("HEAD", "/size/7")
    reply = client.getresponse()
    assert (reply.getheader("Content-Length"), reply.read()) == ("7", b"")
    assert ask(client, "GET", "/unframed") == (200, b"to the end")


def test_gateway_leaves_the_invitation_to_the_upstream(rig):
    _, address = rig.serve(GATEWAY, python_server(rig).url)
    for path, status in ("/refuse", "403"), ("/once", "100"):
        with rig.connect(address) as client:
            client.sendall(f"PUT {path} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
                           "Content-Length: 2\r\n\r\n".encode())
            assert read_reply(client)[0].split()[1] == status
            if status == "100":
                client.sendall(b"ab")
                assert read_reply(client)[0].split()[1] == "200"


def test_gateway_reports_what_went_wrong_on_either_side(rig):
    upstream = python_server(rig)
    _, address = rig.serve(GATEWAY, upstream.url, "--max-body", "4")
    client = connect(rig, address)
    client.request("GET", "/wide")
    reply = client.getresponse()
    assert (reply.status, reply.getheader("Content-Encoding")) == (502, None) and reply.read()
    with pytest.raises(http.client.IncompleteRead):
        ask(client, "GET", "/cut")
    with rig.connect(address) as raw:
        raw.sendall(b"PUT /hang/0 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n")
        assert receive_all(raw).startswith(b"HTTP/1.1 413")
    for url, status in (upstream.url, 504), ("127.0.0.1:1", 502):
        client = connect(rig, rig.serve(GATEWAY, url, "--timeout", "200ms")[1])
        assert ask(client, "GET", "/hang/0")[0] == ask(client, "POST", "/hang/0", b"a")[0] == status
    assert "no path" in run(GATEWAY, "127.0.0.1:1/path").stderr


def test_a_stale_connection_costs_a_get_nothing_and_a_post_is_not_resent(any_rig):
    upstream = python_server(any_rig)
    gateway, address = any_rig.serve(GATEWAY, upstream.url)
    client = connect(any_rig, address)
    assert [ask(client, method, "/once")[0] for method in ("GET", "GET", "POST")] == [200, 200, 502]
    assert len(upstream.seen) == 4 and gateway.stop()["http_client_retries"] == 1


def test_the_pool_and_the_watch_on_a_client_need_none_of_max_fibers(rig):
    url = f"localhost:{python_server(rig).server_port}"
    gateway, address = rig.serve(GATEWAY, url, "--max-fibers", "3")
    client = connect(rig, address)
    assert [ask(client, "GET", "/size/1") for _ in range(3)] == [(200, bytes(1))] * 3
    counters = gateway.stop()
    assert counters["upstream_connects"] == 1 and "spawns_refused" not in counters


def test_a_name_that_moves_is_followed_and_one_that_vanishes_is_remembered(rig, tmp_path):
    need("root")
    port = python_server(rig).server_port
    python_server(rig, address=("127.0.0.2", port))
    hosts, order = tmp_path / "hosts", tmp_path / "nsswitch.conf"
    hosts.write_text("")
    order.write_text("hosts: files\n")
    script = f'mount --bind {hosts} /etc/hosts; mount --bind {order} /etc/nsswitch.conf; exec "$@"'
    gateway = rig.start("unshare", "--mount", "sh", "-ec", script, "sh", GATEWAY,
                        f"shop.test:{port}", "--listen", "127.0.0.1:0", "--lookup-interval", "10ms")
    client = connect(rig, ("127.0.0.1", port_of(gateway)))
    assert ask(client, "GET", "/host")[0] == 502
    gateway.line(level="warning", cause="No such host")
    for ip in "127.0.0.1", "127.0.0.2":
        hosts.write_text(f"{ip} shop.test\n")
        wait_for(lambda: ask(client, "GET", "/host") == (200, ip.encode()), f"a reply from {ip}")
    hosts.write_text("")
    assert {ask(client, "GET", "/unframed") for _ in range(100)} == {(200, b"to the end")}


def test_gateway_reaches_a_unix_socket(rig, tmp_path):
    rig.start(HTTPD, "--listen", f"unix:{tmp_path}/a, b")
    _, address = rig.serve(GATEWAY, "http://a", "--backends", f"unix:{tmp_path}/a, b")
    assert ask(connect(rig, address), "GET", "/plaintext") == (200, b"Hello, World!")
