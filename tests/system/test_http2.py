"""HTTP/2 against curl, h2load and python-h2, and what a hostile or careless peer may do."""

import random
import re
import signal
import socket
import struct
import time
from contextlib import ExitStack, suppress

import h2.events
import pytest

from http2 import (CANCEL, CONTINUATION, END_HEADERS, END_STREAM, ENHANCE_YOUR_CALM, HEADERS, PING,
                   PREFACE, REFUSED_STREAM, RST_STREAM, SETTINGS, Peer, frame, frames_in,
                   request_block)
from pki import pki
from support import BUILD, DRIVERS, HTTPD, get, read_reply, receive_all, rig_fixture, rig_for
from watched import Watched
from harness.program import wait_for

GOAWAY = 7
GATEWAY = BUILD / "examples/weft-gateway"
GREETING = PREFACE + frame(SETTINGS)

rig = rig_fixture("io_uring")


def tls_options():
    return "--tls-cert", pki() / "localhost.pem", "--tls-key", pki() / "localhost.key"


def more_from(connection):
    piece = connection.recv(1000)
    assert piece, "the connection ended"
    return piece


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("driver", DRIVERS)
def test_curl_and_h2load_are_served(driver, secure, tmp_path):
    body = random.Random(1).randbytes(3 << 20)
    (tmp_path / "sent").write_bytes(body)
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD, *(tls_options() if secure else ()))
        url = "%s://%s:%d" % ("https" if secure else "http", *address)
        done = rig.run("curl", "-sSk", "--http2" if secure else "--http2-prior-knowledge",
                       "--data-binary", f"@{tmp_path}/sent", "-o", tmp_path / "got",
                       "-w", "%{http_version} %{http_code}", f"{url}/echo")
        assert done.stdout == "2 200", done.stderr
        intact = (tmp_path / "got").read_bytes() == body
        assert intact
        done = rig.run("h2load", "-n", 4000, "-c", 8, "-m", 100, f"{url}/plaintext")
        assert "4000 succeeded" in done.stdout and "4000 2xx" in done.stdout, done.stdout
        counters = server.stop()
        assert counters["http2_connections"] == 9 and "http2_protocol_errors" not in counters
        rig.check_path(counters)


def test_a_server_that_is_only_http1_says_so_by_alpn_and_by_status(rig):
    _, address = rig.serve(HTTPD, "--only-http1", *tls_options())
    done = rig.run("curl", "-sk", "--http2", "-w", " %{http_version}",
                   "https://%s:%d/plaintext" % address)
    assert done.stdout == "Hello, World! 1.1"
    _, address = rig.serve(HTTPD, "--only-http1")
    with rig.connect(address) as client:
        client.sendall(GREETING)
        assert receive_all(client).startswith(b"HTTP/1.1 400 ")


def test_a_conversation_that_comes_a_byte_at_a_time_is_served(rig):
    _, address = rig.serve(HTTPD)
    with rig.connect(address) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        block = request_block("/plaintext")
        first, last = GREETING + frame(HEADERS, 1, block[:4], END_STREAM), frame(
            CONTINUATION, 1, block[4:], END_HEADERS)
        # nghttp2 counts each piece of a CONTINUATION's frame header against its limit of 8 frames.
        for piece in [*map(bytes, zip(first)), last[:4], last[4:9], *map(bytes, zip(last[9:]))]:
            client.send(piece)
            time.sleep(0.001)
        heard = b""
        while b"Hello, World!" not in heard:
            heard += more_from(client)


def test_idle_connections_hold_no_fiber_and_replies_are_counted_by_class(rig):
    server = Watched(rig, HTTPD)
    fibers = server.metrics()["weft_fibers"]
    with ExitStack() as stack:
        for _ in range(50):
            peer = Peer(stack.enter_context(rig.connect(server.address)))
            assert [peer.reply(peer.request(path))[0][":status"]
                    for path in ("/sleep?ms=2", "/absent", "/json")] == ["200", "404", "200"]
        wait_for(lambda: server.metrics()["weft_fibers"] == fibers, "the fibers to end")
        wait_for(lambda: server.metrics()["weft_http_request_seconds_count"] == 150, "the times")
        metrics = server.metrics()
    assert metrics["weft_http_request_seconds_sum"] >= 50 * 0.002
    assert [sum(map(int, re.findall(rf'class="{kind}xx"}} (\d+)', metrics.page)))
            for kind in range(1, 6)] == [0, 100, 0, 50, 0]


def test_a_stream_that_is_not_read_holds_up_no_other(rig, tmp_path):
    data = random.Random(1).randbytes(2 << 20)
    (tmp_path / "large").write_bytes(data)
    _, address = rig.serve(HTTPD, "--root", tmp_path)
    with rig.connect(address) as client:
        peer = Peer(client)
        peer.h2.increment_flow_control_window(1 << 30)
        stalled = peer.request("/large")
        for _ in range(3):
            intact = peer.reply(peer.request("/large"))[1] == data
            assert intact
        assert sum(len(getattr(event, "data", b"")) for event in peer.events) == 65535
        intact = peer.reply(stalled)[1] == data
        assert intact


def test_a_reset_cancels_its_handler_and_the_connection_goes_on(rig):
    server, address = rig.serve(HTTPD, "--access-log")
    with rig.connect(address) as client:
        peer = Peer(client)
        sleeper = peer.request("/sleep?ms=60000")
        assert peer.reply(peer.request("/plaintext"))[1] == b"Hello, World!"
        peer.h2.reset_stream(sleeper, CANCEL)
        assert peer.reply(peer.request("/sleep?ms=1"))[1] == b"Slept 1 ms\n"
        assert server.line(target="/sleep?ms=60000", http="2")["error"] == "ECONNRESET"


@pytest.mark.parametrize("fields, outcome", [
    ([("host", "TEST")], "200"), ([("host", "other")], "400"), ([("a", "b\r\nc: d")], "reset"),
    ([("A", "b")], "reset"), ([("connection", "close")], "reset"),
    ([("transfer-encoding", "chunked")], "reset"), ([("content-length", "5")], "reset"),
    ([("cookie", "a=" + "b" * 1000)] * 40, "431")])
def test_a_malformed_request_costs_only_its_stream(rig, fields, outcome):
    _, address = rig.serve(HTTPD)
    with rig.connect(address) as client:
        peer = Peer(client)
        event = peer.take((h2.events.ResponseReceived, h2.events.StreamReset),
                          peer.request("/plaintext", *fields))
        assert dict(getattr(event, "headers", {})).get(":status", "reset") == outcome
        assert peer.reply(peer.request("/plaintext"))[1] == b"Hello, World!"


def resets():
    return b"".join(frame(HEADERS, stream, request_block("/sleep?ms=60000"),
                          END_HEADERS | END_STREAM)
                    + frame(RST_STREAM, stream, struct.pack("!I", CANCEL))
                    for stream in range(1, 1800, 2))


FLOODS = {
    "reset": resets(),
    "ping": frame(PING, 0, bytes(8)) * 900,
    "settings": frame(SETTINGS) * 900,
    "continuation": frame(HEADERS, 1, request_block("/")) + frame(CONTINUATION, 1) * 8,
}


@pytest.mark.parametrize("kind", FLOODS)
def test_a_flood_ends_its_connection_with_a_counter(rig, kind):
    server, address = rig.serve(HTTPD)
    with rig.connect(address) as client:
        client.sendall(GREETING + FLOODS[kind])
        goaways = [payload for what, _, _, payload in frames_in(receive_all(client))
                   if what == GOAWAY]
        assert struct.unpack("!I", goaways[0][4:8]) == (ENHANCE_YOUR_CALM,)
    with rig.connect(address) as client:
        assert get(client, "/plaintext") == "Hello, World!"
    assert {name: count for name, count in server.stop().items()
            if name.endswith("_floods")} == {f"http2_{kind}_floods": 1}


def test_streams_past_the_limit_are_refused(rig):
    server, address = rig.serve(HTTPD, "--drain", "1ms")
    with rig.connect(address) as client:
        client.sendall(GREETING + b"".join(
            frame(HEADERS, stream, request_block("/sleep?ms=60000"), END_HEADERS | END_STREAM)
            for stream in range(1, 2 * 129, 2)))
        heard = b""
        while frame(RST_STREAM, 257, struct.pack("!I", REFUSED_STREAM)) not in heard:
            heard += more_from(client)
    assert server.stop()["http2_streams_refused"] == 1


def test_a_client_that_asks_and_never_reads_is_cut_off(rig):
    server, address = rig.serve(HTTPD)
    rig.host and rig.host.run("sysctl -q net.ipv4.tcp_wmem='4096 4096 4096'")
    # A 404 to HEAD has no DATA, so no window holds it back.
    block = b"\x02\x04HEAD" + request_block("/" + "a" * 9)[1:]
    with rig.connect(address) as client, pytest.raises(ConnectionError):
        client.sendall(GREETING)
        for first in range(1, 4_000_000, 200):
            client.sendall(b"".join(frame(HEADERS, stream, block, END_HEADERS | END_STREAM)
                                    for stream in range(first, first + 200, 2)))
            time.sleep(0.0005)
    assert any(name.endswith("_floods") for name in server.stop())


@pytest.mark.parametrize("sent, option", [
    (b"", "--idle-timeout"), (frame(HEADERS, 1, request_block("/")), "--head-timeout")])
def test_a_silent_client_gets_a_goaway(rig, sent, option):
    _, address = rig.serve(HTTPD, option, "100ms")
    with rig.connect(address) as client:
        client.sendall(GREETING + sent)
        assert list(frames_in(receive_all(client)))[-1][0] == GOAWAY


@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.parametrize("takeover", [False, True])
def test_at_a_stop_a_request_that_crosses_the_goaway_is_still_served(rig, takeover, is_busy):
    server, address = rig.serve(HTTPD)
    with rig.connect(address) as client:
        client.sendall(GREETING + frame(HEADERS, 1, request_block(f"/sleep?ms={300 * is_busy}"),
                                        END_HEADERS | END_STREAM) + frame(PING, 0, b"received"))
        heard = b""
        while b"received" not in heard or not (is_busy or b"Slept" in heard):
            heard += more_from(client)
        if takeover:
            rig.start(HTTPD, "--listen", "%s:%d" % address, "--takeover")
        else:
            server.process.send_signal(signal.SIGTERM)
        while not (pings := [payload for kind, flags, _, payload in frames_in(heard)
                             if (kind, flags) == (PING, 0)]):
            heard += more_from(client)
        client.sendall(frame(HEADERS, 3, request_block("/plaintext"), END_HEADERS | END_STREAM)
                       + frame(PING, 0, pings[0], 1))
        heard += receive_all(client)
    assert [struct.unpack("!II", payload) for kind, _, _, payload in frames_in(heard)
            if kind == GOAWAY][:2] == [((1 << 31) - 1, 0), (3, 0)]
    assert b"Slept" in heard and b"Hello, World!" in heard
    assert server.process.wait(20) == 0


def test_damaged_conversations_leave_the_server_whole(rig):
    source = random.Random(1)
    server, address = rig.serve(HTTPD)
    post = b"\x83" + request_block("/echo")[1:]
    whole = (frame(SETTINGS) + frame(HEADERS, 1, post, END_HEADERS) + frame(0, 1, b"body")
             + frame(HEADERS, 3, request_block("/sleep?ms=1"), END_HEADERS | END_STREAM)
             + frame(HEADERS, 1, b"\x00\x01a\x01b", END_HEADERS | END_STREAM)
             + frame(RST_STREAM, 3, bytes(4)) + frame(8, 0, b"\0\0\0\1"))
    for _ in range(1000):
        damaged = bytearray(whole)
        for _ in range(source.randrange(4)):
            damaged[source.randrange(len(whole))] ^= 1 << source.randrange(8)
        with rig.connect(address) as client, suppress(ConnectionError):
            client.sendall(PREFACE + damaged)
            client.recv(1)
    counters = server.stop()
    assert counters["connections_made"] == counters["connections_freed"] == 1000
    assert counters["http2_protocol_errors"] > 0 and counters["http_requests"] > 100


class Origin:
    """An HTTP/2 server behind weft-gateway, whose client is the subject."""

    def __init__(self, rig):
        self.stack = rig.programs
        self.listener = self.stack.enter_context(rig.socket())
        self.listener.bind(("127.0.0.1", 0))
        self.listener.listen()
        self.gateway, address = rig.serve(GATEWAY, "http://%s:%d" % self.listener.getsockname(),
                                          "--prior-knowledge")
        self.client = self.stack.enter_context(rig.connect(address))

    def ask(self, method):
        self.client.sendall(f"{method} /a HTTP/1.1\r\nHost: test\r\n\r\n".encode())

    def accept(self):
        connection = self.stack.enter_context(self.listener.accept()[0])
        connection.settimeout(20)
        return Peer(connection, is_client=False)

    def answer(self, peer):
        stream = peer.take(h2.events.RequestReceived).stream_id
        peer.h2.send_headers(stream, [(":status", "103")])
        peer.h2.send_headers(stream, [(":status", "204")], end_stream=True)
        peer.flush()
        assert self.status() == 204

    def status(self):
        return int(read_reply(self.client)[0].split()[1])


def test_the_client_sends_again_what_the_server_did_not_act_on(rig):
    origin = Origin(rig)
    origin.ask("POST")
    first = origin.accept()
    first.h2.reset_stream(first.take(h2.events.RequestReceived).stream_id, REFUSED_STREAM)
    first.flush()
    origin.answer(first)
    origin.ask("POST")
    first.h2.close_connection(last_stream_id=first.take(h2.events.RequestReceived).stream_id - 2)
    first.flush()
    origin.answer(origin.accept())
    assert origin.gateway.stop()["http_client_retries"] == 2


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_client_sends_only_a_safe_request_again_after_a_close(rig, method):
    origin = Origin(rig)
    origin.ask("GET")
    origin.answer(first := origin.accept())
    origin.ask(method)
    first.take(h2.events.RequestReceived)
    first.socket.close()
    if method == "GET":
        origin.answer(origin.accept())
    else:
        assert origin.status() == 502
    assert origin.gateway.stop().get("http_client_retries", 0) == (method == "GET")


def test_the_client_gives_up_on_a_reset_and_on_endless_refusals(rig):
    origin = Origin(rig)
    peer = None
    for codes in ([2], [REFUSED_STREAM] * 4):
        origin.ask("GET")
        peer = peer or origin.accept()
        for code in codes:
            peer.h2.reset_stream(peer.take(h2.events.RequestReceived).stream_id, code)
            peer.flush()
        assert origin.status() == 502


def test_split_cookies_reach_an_http1_server_as_one_field(rig):
    with rig.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        _, address = rig.serve(GATEWAY, "http://%s:%d" % listener.getsockname())
        with rig.connect(address) as client:
            peer = Peer(client)
            stream = peer.request("/a", ("cookie", "a=1"), ("x", "y"), ("cookie", "b=2"),
                                  method="POST", ends=False)
            peer.h2.send_data(stream, b"of unknown length", end_stream=True)
            peer.flush()
            with listener.accept()[0] as upstream:
                heard = b""
                while not heard.endswith(b"0\r\n\r\n"):
                    heard += more_from(upstream)
                upstream.sendall(b"HTTP/1.1 200 OK\r\nKeep-Alive: 5\r\nContent-Length: 2\r\n\r\nok")
                assert peer.reply(stream)[1] == b"ok"
    assert b"\r\ncookie: a=1; b=2\r\n" in heard and b"\r\nof unknown length\r\n" in heard
