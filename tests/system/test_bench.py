"""weft-bench: that it counts right, checks what it gets, and says when there is no result."""

import json
import signal
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from support import BUILD, CPUS, HTTPD, errors_in, need, port_of, run
from tools import rigs
from tools.program import Program

BENCH = [BUILD / "weft-bench", "http", "--json", "--duration", "300ms", "--connections", "8"]


@pytest.fixture
def server():
    with Program([HTTPD, "--listen", "127.0.0.1:0"]) as program:
        yield program, f"http://localhost:{port_of(program)}"


@pytest.mark.parametrize("options, in_flight", [
    ([], 8), (["--pipeline", "16"], 8 * 16), (["--close"], 8), (["--size", "300k"], 8)])
def test_its_count_agrees_with_the_servers(server, options, in_flight):
    done = run(*BENCH, server[1] + "/echo", *options, check=True)
    result = json.loads(done.stdout)
    counters = server[0].stop()
    assert result["errors"] == 0 and result["rate"] > 0 and result["p99_us"] >= result["p50_us"] > 0
    assert 0 <= counters["http_requests"] - result["requests"] <= in_flight
    assert (counters["accepted"] > 8) == ("--close" in options)


def test_latency_includes_the_servers_delay(server):
    result = json.loads(run(*BENCH, server[1] + "/sleep?ms=20", check=True).stdout)
    assert result["p50_us"] > 19_800 and result["rate"] <= 8 * 50


@pytest.mark.parametrize("path, options, cause", [
    ("/missing", [], "status 404"),
    ("/plaintext", ["--expect", "Hello, World"], "differs"),
    ("/plaintext", ["--expect", "Hello, World!!"], "differs"),
    ("/sleep?ms=250", ["--timeout", "20ms"], "no reply within"),
])
def test_wrong_replies_are_not_a_rate(server, path, options, cause):
    done = run(*BENCH, server[1] + path, *options)
    assert (done.returncode, done.stdout) == (1, "") and cause in errors_in(done)[0]["msg"]


def test_a_server_that_hangs_near_the_end_is_not_a_clean_run(server):
    with Program([*BENCH, server[1] + "/json", "--duration", "1s", "--timeout", "1s"]) as bench:
        bench.line(msg="ready")
        time.sleep(0.3)
        server[0].process.send_signal(signal.SIGSTOP)
        assert "no reply" in bench.line(level="error")["first"]


def test_a_target_that_refuses_is_not_a_rate():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = run(*BENCH, "http://%s:%d/" % closed.getsockname())
    assert (done.returncode, done.stdout) == (1, "") and "refused" in done.stderr


@pytest.mark.parametrize("url", ["https://127.0.0.1/", "http://", "http://127.0.0.1/a b"])
def test_a_bad_url_is_wrong_usage(url):
    assert run(*BENCH, url).returncode == 2


class Streamer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.close_connection = self.path == "/until-close"
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nabc" if self.close_connection else
                         b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
                         b"1\r\na\r\n2\r\nbc\r\n0\r\nA: b\r\n\r\n")


@pytest.mark.parametrize("path", ["/chunked", "/until-close"])
def test_it_reads_the_other_framings(path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Streamer) as other:
        Thread(target=other.serve_forever).start()
        done = run(*BENCH, "http://%s:%d" % other.server_address + path, "--expect", "abc")
        other.shutdown()
    assert done.returncode == 0 and json.loads(done.stdout)["requests"] > 8


def test_it_runs_over_memif_and_the_server_outlives_its_clients(tmp_path):
    need("dpdk", "two CPUs")
    link = tmp_path / "memif"
    with Program([HTTPD, "--listen", f"{rigs.WEFT_IP}:80", "--cpus", str(CPUS[0]),
                  *rigs.memif("server", link, rigs.WEFT_IP)]) as server:
        server.line(msg="ready")
        requests = 0
        for options in ([], ["--close"], ["--pipeline", "4"]):
            done = run(*BENCH, f"http://{rigs.WEFT_IP}/plaintext", "--cpus", CPUS[1], *options,
                       "--expect", "Hello, World!", *rigs.memif("client", link, rigs.PEER_IP))
            assert done.returncode == 0, done.stderr + server.log()
            requests += json.loads(done.stdout)["requests"]
        counters = server.stop()
    assert counters["http_requests"] >= requests and counters["tcp_segments_received"] > 0
