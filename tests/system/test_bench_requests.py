"""weft-bench http: methods, bodies, mixes, the warm-up, handshakes and the search for a rate."""

import random
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pki import pki
from support import HTTPD, check_one_message, errors_in
from test_bench import bench, check_no_result, figures, mock, serving

BODY = random.Random(1).randbytes(3000)
MIX = "6 GET /a\n3 put /b?c=d body.bin\n/e\n0 GET /never\n"


@contextmanager
def recording(status=lambda: 204):
    """Yields a server's address, and how often it has had each method, target and body."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            seen.append((self.command, self.path,
                         self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            self.send_response_only(status())
            self.send_header("Content-Length", "9" if self.command == "HEAD" else "0")
            self.end_headers()

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    with mock(ThreadingHTTPServer, Handler) as address:
        yield address, seen


@pytest.fixture
def files(tmp_path):
    (tmp_path / "body.bin").write_bytes(BODY)
    return tmp_path


@pytest.mark.parametrize("method, has_body, sent", [
    ("delete", False, "DELETE"), ("HEAD", False, "HEAD"), (None, True, "POST"),
    ("Put", True, "PUT")])
def test_a_method_and_a_body(files, method, has_body, sent):
    with recording(lambda: 200) as (address, seen):
        figures(bench("http", address + "/a", *["--method", method] * bool(method),
                      *["--body", files / "body.bin"] * has_body))
    assert set(seen) == {(sent, "/a", BODY * has_body)}


@pytest.mark.parametrize("saved", [
    MIX.encode(), MIX.replace("\n", "\r\n").encode("utf-8-sig"), MIX.replace("\n", "\r").encode(),
    MIX.encode("utf-16"), MIX.rstrip().replace(" ", " \t ").replace("\n",
                                                                    "  \n\n # note\n").encode(),
    b"60% /a\n30% PUT http://HOST/b?c=d @body.bin # note\n10% GET /e"])
def test_a_mix_keeps_its_weights_however_the_file_was_saved(files, saved):
    with recording() as (address, seen):
        (files / "mix").write_bytes(saved.replace(b"HOST", address.encode()))
        figures(bench("http", address, "--requests", files / "mix", "--cpus", "0", "--pipeline", 8))
    counts = Counter(seen)
    shares = {("GET", "/a", b""): 0.6, ("PUT", "/b?c=d", BODY): 0.3, ("GET", "/e", b""): 0.1}
    assert counts.keys() == shares.keys()
    assert all(abs(counts[request] - share * len(seen)) <= 5 for request, share in shares.items())


def test_a_mix_on_http2(files):
    (files / "mix").write_text("/plaintext\nHEAD /json\nPOST /echo body.bin\n")
    with serving(HTTPD, "--access-log") as (server, address):
        figures(bench("http", address, "--requests", files / "mix", "--http2", "--rate", 200))
        server.line(method="POST", target="/echo", bytes=str(len(BODY)), http="2")
        server.line(method="HEAD", target="/json", status="200")


@pytest.mark.parametrize("text, cause, line", [
    (b"/a\n\n-1 GET /a", "expected a weight", "3"), (b"/a\r\nGET a", "expected a path", "2"),
    (b"G@T /a", "expected a method", "1"), (b"GET http://other.test/a", "target's host", "1"),
    (b"POST /a absent", "cannot read the body", "1"), (b"# none\n0 /a", "no request", None),
    (b"/caf\xe9", "not UTF-8", None)])
def test_a_bad_file_of_requests_is_refused_by_its_line(files, text, cause, line):
    (files / "mix").write_bytes(text)
    done = bench("http", "127.0.0.1:1", "--requests", files / "mix")
    check_one_message(done, 1, cause)
    assert errors_in(done)[0].get("line") == line


def test_the_warm_up_is_not_in_the_figures():
    statuses = iter([500])
    with recording(lambda: next(statuses, 204)) as (address, seen):
        done = bench("http", address, "--warm-up", "2s", "--rate", 100)
    assert figures(done)["requests"] <= len(seen) - 100 and "failed in the warm-up" in done.stderr


@pytest.mark.parametrize("kind, other", [("full", "resumed"), ("resumed", "full")])
def test_handshakes_agree_with_the_servers_count(kind, other):
    tls = ["--tls-cert", pki() / "localhost.pem", "--tls-key", pki() / "localhost.key"]
    with serving(HTTPD, *tls) as (server, address):
        result = figures(bench("http", f"https://{address}/plaintext", "--ca", pki() / "root.pem",
                               "--handshake", kind, "--connections", 2, "--duration", "1s"))
        resumed = server.stop().get("tls_resumptions", 0)
    assert result[f"{kind}_handshake_rate"] > result[f"{other}_handshake_rate"]
    assert resumed >= result["resumed_handshake_rate"] * result["seconds"] - 1
    assert (resumed > 0) == (kind == "resumed")


def slowly():
    time.sleep(0.01)
    return 204


def test_a_search_finds_no_more_than_the_server_can_do():
    """One connection to a server that takes 10 ms can carry at most 100 a second."""
    with recording(slowly) as (address, _):
        result = figures(bench("http", address, "--connections", 1, "--latency-under", "200ms",
                               "--rate", 400, "--duration", "500ms", "--percentile", "p90"))
    passed = [trial for trial in result["search"] if trial["passed"]]
    assert not result["search"][0]["passed"]
    assert result["offered_rate"] == max(trial["offered_rate"] for trial in passed) <= 104
    assert all(trial["latency_us"] < 200_000 for trial in passed)


def test_a_latency_that_no_rate_keeps_is_not_a_result():
    with recording(slowly) as (address, _):
        check_no_result(bench("http", address, "--connections", 1, "--latency-under", "5ms"),
                        "no rate kept p99")
