"""weft-bench http --http2, against weft-httpd and against a server made of python-h2."""

import socketserver
from contextlib import contextmanager, suppress

import h2.config
import h2.connection
import h2.events
import h2.settings
import pytest

from harness import certificates
from support import HTTPD, check_one_message
from test_bench import bench, check_no_result, figures, mock, serving

CODES = h2.settings.SettingCodes
OK = [(":status", "200")]


def http2(url, *options):
    return bench("http", url, "--http2", *options)


@pytest.mark.parametrize("path, options, in_flight", [
    ("/plaintext", ["--expect", "Hello, World!"], 8),
    ("/plaintext", ["--streams", "13"], 8 * 13),
    ("/plaintext", ["--streams", "4", "--rate", "2k"], 8 * 4),
    ("/sleep?ms=5", ["--streams", "2", "--rate", "20k"], 8 * 2),
    ("/echo", ["--size", "5", "--expect", "abcde", "--streams", "4"], 8 * 4),
    ("/echo", ["--size", "2M", "--streams", "3", "--connections", "1", "--duration", "2s"], 3)])
def test_its_count_agrees_with_the_servers(path, options, in_flight):
    with serving(HTTPD) as (server, address):
        result = figures(http2(address + path, "--duration", "500ms", *options))
        counters = server.stop()
    assert 0 <= counters["http_requests"] - result["requests"] <= in_flight
    assert counters["accepted"] == result["connections"]


def test_https_uses_alpn(tmp_path):
    certificates.issue(tmp_path, "site", hosts="DNS:localhost")
    site = tmp_path / "site"
    with serving(HTTPD, "--tls-cert", f"{site}.pem", "--tls-key", f"{site}.key") as (_, address):
        figures(http2(f"https://{address}/plaintext", "--ca", f"{site}.pem", "--streams", "4"))


@contextmanager
def other_server(answer, settings=None):
    """answer(connection, stream) replies. Yields the address, and the fields of each request."""
    seen = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            peer = h2.connection.H2Connection(h2.config.H2Configuration(
                client_side=False, header_encoding="utf-8", validate_outbound_headers=False))
            peer.local_settings = h2.settings.Settings(False, settings or {})
            peer.decoder.max_allowed_table_size = peer.local_settings.header_table_size
            peer.initiate_connection()
            with suppress(ConnectionError):
                self.request.sendall(peer.data_to_send())
                while data := self.request.recv(65536):
                    for event in peer.receive_data(data):
                        if isinstance(event, h2.events.RequestReceived):
                            seen.append(dict(event.headers))
                            if raw := answer(peer, event.stream_id):
                                self.request.sendall(peer.data_to_send() + raw)
                    self.request.sendall(peer.data_to_send())

    with mock(socketserver.ThreadingTCPServer, Handler) as address:
        yield address, seen


def elaborate(peer, stream):
    peer.ping(b"12345678")
    peer.send_headers(stream, [(":status", "103")])
    peer.send_headers(stream, [*OK, ("x-long", "~" * 20000), ("x-stream", str(stream))])
    peer.send_data(stream, b"he", pad_length=7)
    peer.send_data(stream, b"llo")
    peer.send_headers(stream, [("x-trailer", "1")], end_stream=True)


@pytest.mark.parametrize("table, filler", [(4096, 10), (4096, 2500), (0, 10), (100, 10)])
def test_fields_arrive_whatever_the_table_and_any_valid_reply_counts(table, filler):
    with other_server(elaborate, {CODES.HEADER_TABLE_SIZE: table}) as (address, seen):
        figures(http2(f"{address}/a?b#c", "--expect", "hello", "--connections", "1", "--streams",
                      "2", "--duration", "1s", "--header", "Host: shop.test", "--header",
                      "Connection: keep-alive", "--header", f"X-A:  {'a' * filler} ", "--header",
                      f"X-B:{'b' * filler}"))
    assert len(seen) > 1 and all(fields == {
        ":method": "GET", ":scheme": "http", ":path": "/a?b", ":authority": "shop.test",
        "x-a": "a" * filler, "x-b": "b" * filler} for fields in seen)


def empty(peer, stream, fields=OK):
    peer.send_headers(stream, fields, end_stream=True)


def test_it_keeps_to_the_servers_limit_on_streams():
    with other_server(empty, {CODES.MAX_CONCURRENT_STREAMS: 2}) as (address, _):
        done = http2(address, "--streams", "8")
    figures(done)
    assert done.stderr.count("allowed=2") == 1


def test_requests_that_a_goaway_turns_back_are_not_errors():
    def answer_one(peer, stream):
        if stream != 1:
            return None
        empty(peer, stream)
        return bytes.fromhex("000008 07 00 00000000 00000001 00000000")

    with other_server(answer_one) as (address, _):
        result = figures(http2(address, "--streams", "3", "--connections", "1", "--duration", "1s"))
    assert result["requests"] > 1


def test_a_bad_reply_among_good_ones_is_counted():
    def fail_once(peer, stream):
        empty(peer, stream, [(":status", "500")] if stream == 5 else OK)

    with other_server(fail_once) as (address, _):
        result = figures(http2(address, "--connections", "1", "--duration", "1s"), 1)
    assert result["status_errors"] == result["errors"] == 1


@pytest.mark.parametrize("answer, options, cause", [
    (empty, ["--expect", "x"], "differs from --expect"),
    (lambda peer, stream: empty(peer, stream, [*OK, ("content-length", "1")]), [], "Length"),
    (lambda peer, stream: empty(peer, stream, [(":status", "2x0")]), [], "bad status"),
    (lambda peer, stream: peer.reset_stream(stream, 2), [], "reset a stream: INTERNAL_ERROR"),
    (lambda peer, stream: peer.close_connection(11), [], "ENHANCE_YOUR_CALM"),
    (lambda peer, stream: bytes.fromhex("000001 01 05 00000001 80"), [], "cannot be decoded"),
    (lambda peer, stream: bytes.fromhex("ffffff 00 00 00000001"), [], "too large"),
    (lambda peer, stream: None, ["--timeout", "200ms"], "no reply within")])
def test_wrong_replies_are_not_a_rate(answer, options, cause):
    with other_server(answer) as (address, _):
        check_no_result(http2(address, "--connections", "1", "--duration", "700ms", *options),
                        cause)


def test_a_server_of_http1_is_named_as_such():
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                while self.request.recv(4096):
                    self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with mock(socketserver.ThreadingTCPServer, Handler) as address:
        check_no_result(http2(address, "--duration", "700ms"), "does not speak HTTP/2")


@pytest.mark.parametrize("options, cause", [
    (["--streams", "2"], "needs --http2"), (["--http2", "--pipeline", "2"], "takes --streams"),
    (["--http2", "--close"], "do not apply"), (["--http2", "--streams", "2k"], "at most 1024")])
def test_wrong_usage(options, cause):
    check_one_message(bench("http", "127.0.0.1:1", *options), 2, cause)
