"""weft-bench: that it counts right, checks what it gets, and says when there is no result."""

import itertools
import json
import os
import pty
import re
import signal
import socket
import socketserver
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from resp import KV, Client
from support import (BUILD, CPUS, HTTPD, KERNEL_DRIVERS, check_one_message, errors_in, freeze, need,
                     port_of, receive, run)
from harness import rigs
from harness.program import Program, wait_for

BENCH = BUILD / "weft-bench"
ECHO = BUILD / "weft-echo"
KEY = "weft:kv:00000001"


def command(mode, target, *options):
    """A later option wins over these."""
    return [str(word) for word in (BENCH, mode, target, "--json", "--duration", "300ms",
                                   "--timeout", "15s", "--connections", "8", *options)]


def bench(*arguments):
    return run(*command(*arguments))


def figures(done, status=0):
    assert done.returncode == status, done.stderr
    result = json.loads(done.stdout)
    assert (result["errors"] > 0) == (status == 1) and result["rate"] > 0
    assert result["max_us"] >= result["p9999_us"] >= result["p99_us"] >= result["p50_us"] > 0
    return result


def check_no_result(done, cause):
    assert (done.returncode, done.stdout) == (1, "") and cause in errors_in(done)[0]["msg"]


@contextmanager
def in_background(*arguments):
    """Yields the process, and functions that wait for a log message and for the end."""
    with subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          text=True) as process:
        def await_message(message):
            assert any(f"msg={message} " in line for line in process.stderr)

        def finish():
            output = process.communicate(timeout=60)
            return subprocess.CompletedProcess([], process.returncode, *output)

        try:
            yield process, await_message, finish
        finally:
            process.kill()


@contextmanager
def serving(program, *options):
    with Program([program, "--listen", "127.0.0.1:0", *options]) as running:
        yield running, f"localhost:{port_of(running)}"


@pytest.fixture
def server():
    with serving(HTTPD) as (program, address):
        yield program, f"http://{address}"


@pytest.fixture
def echo():
    with serving(ECHO) as running:
        yield running


@contextmanager
def mock(kind, handler):
    with kind(("127.0.0.1", 0), handler, bind_and_activate=False) as other:
        other.request_queue_size = 64
        other.server_bind()
        other.server_activate()
        Thread(target=other.serve_forever, args=[0.01]).start()
        try:
            yield "%s:%d" % other.server_address
        finally:
            other.shutdown()


# http

@pytest.mark.parametrize("options, in_flight", [
    ([], 8), (["--pipeline", "16"], 8 * 16), (["--close"], 8), (["--size", "300k"], 8),
    (["--size", "1M", "--pipeline", "8", "--connections", "2", "--duration", "1s"], 16),
    (["--rate", "1k"], 8), (["--connections", "1"], 1)])
def test_its_count_agrees_with_the_servers(server, options, in_flight):
    result = figures(bench("http", server[1] + "/echo", *options))
    counters = server[0].stop()
    assert 0 <= counters["http_requests"] - result["requests"] <= in_flight
    assert (counters["accepted"] > 8) == ("--close" in options)


def test_latency_includes_the_servers_delay(server):
    result = figures(bench("http", server[1] + "/sleep?ms=20"))
    assert result["p50_us"] > 19_800 and result["rate"] <= 8 * 50
    assert not result["generator_limited"]


@pytest.mark.parametrize("path, options, cause", [
    ("/missing", [], "status 404"),
    ("/missing", ["--duration", "1h", "--timeout", "300ms"], "status 404"),
    ("/plaintext", ["--expect", "Hello, World"], "differs"),
    ("/plaintext", ["--expect", "Hello, World!!"], "differs"),
    ("/sleep?ms=2000", ["--timeout", "200ms"], "no reply within"),
    ("/sleep?ms=400", ["--duration", "10ms"], "within --duration"),
])
def test_wrong_replies_are_not_a_rate(server, path, options, cause):
    check_no_result(bench("http", server[1] + path, *options), cause)


def test_a_server_that_hangs_near_the_end_is_not_a_clean_run(server):
    with in_background("http", server[1] + "/json", "--duration", "1s", "--timeout", "1s") as (
            _, await_message, finish):
        await_message("ready")
        time.sleep(0.3)
        freeze(server[0].process)
        assert figures(finish(), 1)["timeout_errors"] == 8


def test_a_request_that_timed_out_is_no_part_of_the_next_one_s_latency():
    class DeafAtFirst(socketserver.BaseRequestHandler):
        def handle(self):
            hears = next(turns) > 0
            with suppress(ConnectionError):
                while data := self.request.recv(100):
                    self.request.sendall(data * hears)

    turns = itertools.count()
    with mock(socketserver.ThreadingTCPServer, DeafAtFirst) as address:
        result = figures(bench("echo", address, "--cpus", CPUS[0], "--connections", "1",
                               "--timeout", "1s", "--duration", "2s"), 1)
    assert result["timeout_errors"] == 1 and result["max_us"] < 1_000_000


class Streamer(BaseHTTPRequestHandler):
    seen = set()

    def do_GET(self):
        self.seen.add((self.path, *self.headers.items()))
        self.close_connection = self.path == "/until-close"
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nabc" if self.close_connection else
                         b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
                         b"1\r\na\r\n2\r\nbc\r\n0\r\nA: b\r\n\r\n")


@pytest.mark.parametrize("path", ["/chunked", "/until-close"])
def test_it_reads_the_other_framings(path):
    with mock(ThreadingHTTPServer, Streamer) as address:
        done = bench("http", address + path, "--expect", "abc", "--duration", "1s")
    assert figures(done)["requests"] > 8


class Hinter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.close_connection = False
        self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" * int(self.path[1:])
                         + b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc")


def test_it_passes_a_few_interim_replies():
    with mock(ThreadingHTTPServer, Hinter) as address:
        done = bench("http", address + "/8", "--expect", "abc", "--duration", "1s")
        assert figures(done)["requests"] > 8
        check_no_result(bench("http", address + "/9"), "not valid HTTP")


def test_it_sends_the_headers_that_it_is_given():
    Streamer.seen.clear()
    with mock(ThreadingHTTPServer, Streamer) as address:
        figures(bench("HTTP", address + "/a?b#c", "--header", "Cookie: " + "x" * 700,
                      "--header", " host: other "))
    assert Streamer.seen == {("/a?b", ("Cookie", "x" * 700), ("host", "other"))}


# The open loop

@pytest.mark.parametrize("options", [[], ["--pipeline", "4"], ["--connections", "3"]])
@pytest.mark.parametrize("mode", ["http", "udp"])
def test_it_sends_what_the_rate_makes_due(mode, options):
    with serving(HTTPD if mode == "http" else ECHO) as (program, address):
        result = figures(bench(mode, address + "/json" * (mode == "http"), "--rate", "400",
                               "--duration", "500ms", *options))
        sent = result["sent"] if mode == "udp" else program.stop()["http_requests"]
    assert abs(sent + result["unsent"] - 200) <= 8 and sent > 100


def test_a_server_may_close_a_connection_that_waits_for_its_turn():
    with serving(HTTPD, "--idle-timeout", "700ms") as (_, address):
        result = figures(bench("http", address + "/json", "--rate", "1", "--duration", "2s"))
    assert result["requests"] == 2


def test_latency_counts_from_when_a_request_was_due(server):
    """One connection manages 20 a second, so each request is sent 40 ms later than the last."""
    done = bench("http", server[1] + "/sleep?ms=50", "--rate", "100", "--connections", "1",
                 "--duration", "1s")
    result = figures(done)
    assert result["rate"] <= 20 and result["p50_us"] > 300_000 and result["unsent"] >= 75
    assert "fell behind --rate" in done.stderr and not result["generator_limited"]


@pytest.mark.parametrize("mode", ["echo", "udp"])
def test_it_says_when_it_could_not_keep_to_the_schedule(echo, mode):
    with in_background(mode, echo[1], "--rate", "100", "--duration", "1500ms") as (
            process, await_message, finish):
        await_message("ready")
        time.sleep(0.5)
        freeze(process)
        time.sleep(0.3)
        process.send_signal(signal.SIGCONT)
        done = finish()
    result = figures(done)
    assert result["generator_limited"] and "the generator was the limit" in done.stderr
    assert result["late"] >= 8 and result["max_us"] > 250_000


def test_datagrams_that_were_never_sent_are_the_generators_doing():
    def answer_probe_and_first():
        for _ in range(1000):
            data, peer = target.recvfrom(64)
            target.sendto(data, peer)
            if data[:8] == bytes(8):
                return

    with socket.socket(type=socket.SOCK_DGRAM) as target:
        target.bind(("127.0.0.1", 0))
        target.settimeout(30)
        Thread(target=answer_probe_and_first).start()
        done = bench("udp", "%s:%d" % target.getsockname(), "--rate", "1000M", "--duration", "1s",
                     "--timeout", "1s")
    result = figures(done, 1)
    assert result["unsent"] > 9e8 and result["generator_limited"]


# echo

@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("size, options", [
    (1, []), (1024, ["--pipeline", "16"]), (1024, ["--close"]), (256 << 10, []),
    (24 << 20, ["--connections", "1", "--duration", "3s"])])
def test_echo(echo, driver, size, options):
    need(driver)
    result = figures(bench("echo", echo[1], "--driver", driver, "--size", size, *options))
    assert result["bytes_per_second"] >= 0.99 * size * result["rate"]
    assert (echo[0].stop()["accepted"] > 8) == ("--close" in options)


def test_echo_on_a_unix_socket(tmp_path):
    with Program([ECHO, "--listen", f"unix:{tmp_path}/echo"]) as program:
        program.line(msg="ready")
        figures(bench("echo", f"unix:{tmp_path}/echo"))


@pytest.mark.parametrize("spoil", [
    lambda data, first: data[:-1] + bytes([data[-1] ^ 1]), lambda data, first: first],
    ids=["last byte", "stale"])
def test_echo_checks_every_byte(spoil):
    class Spoiler(socketserver.BaseRequestHandler):
        def handle(self):
            first = receive(self.request, 5000)
            self.request.sendall(first)
            self.request.sendall(spoil(receive(self.request, 5000) or first, first))

    with mock(socketserver.TCPServer, Spoiler) as address:
        result = figures(bench("echo", address, "--size", "5000", "--connections", "1"), 1)
    assert result["reply_errors"] == result["errors"] >= result["requests"] - 1


# kv

@pytest.mark.parametrize("options, write_share", [
    ([], 0.1), (["--pipeline", "128", "--writes", "50%"], 0.5),
    (["--size", "0", "--writes", "0"], 0),
    (["--size", "3", "--close", "--writes", "100"], 1), (["--size", "300k", "--writes", "0"], 0),
    (["--size", "40k", "--pipeline", "8", "--connections", "1", "--writes", "100"], 1)])
def test_kv_sets_every_key_and_then_keeps_to_its_mix(options, write_share):
    with serving(KV) as (program, address), Client(port_of(program)) as client:
        result = figures(bench("kv", address, "--keys", "101", *options))
        commands = client.info("total_commands_processed") - 102  # without the first SETs and this
        reads = client.info("keyspace_hits")
        assert client.ask("dbsize") == (":", 101) and client.info("keyspace_misses") == 0
    assert 0 <= commands - result["requests"] <= 8 * 128
    assert abs(1 - reads / commands - write_share) <= 3 / commands ** 0.5


@pytest.mark.parametrize("spoil, cause", [
    (["del", KEY], "key 00000001 is gone"), (["setrange", KEY, 63, "?"], "key 00000001 is wrong"),
    (["append", KEY, "?"], "is wrong: $65"),
    (["copy", "weft:kv:00000000", KEY, "replace"], "key 00000001 is wrong")])
def test_kv_checks_every_reply(spoil, cause):
    with serving(KV) as (program, address), Client(port_of(program)) as client:
        with in_background("kv", address, "--keys", "2", "--writes", "0", "--duration", "1h") as (
                process, _, finish):
            wait_for(lambda: client.info("keyspace_hits") > 100, "the run")
            client.ask(*spoil)
            wait_for(lambda: client.info("total_connections_received") > 9, "a reconnection")
            process.send_signal(signal.SIGINT)
            done = finish()
    assert figures(done, 1)["reply_errors"] > 0 and cause in done.stderr


def test_kv_quotes_a_servers_error():
    with serving(KV, "--max-memory", "2M") as (_, address):
        check_no_result(bench("kv", address, "--size", "3M"), "is wrong: -OOM")


# udp

@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("options", [["--size", "8"], ["--pipeline", "8"],
                                     ["--size", "65507", "--connections", "1"]])
def test_udp(echo, driver, options):
    need(driver)
    result = figures(bench("udp", echo[1], "--driver", driver, *options))
    assert result["lost"] == result["stray"] == 0 and result["sent"] - result["requests"] <= 64
    assert 0 < echo[0].stop()["udp_received"] - result["sent"] < 100  # the probes


@pytest.mark.parametrize("options", [[], ["--rate", "300"]])
@pytest.mark.parametrize("figure, status, spoil", [
    ("lost", 1, lambda data: []), ("stray", 0, lambda data: [data, data]),
    ("reply_errors", 1, lambda data: [data[:-1]]),
    ("reply_errors", 1, lambda data: [data[:-1] + bytes([data[-1] ^ 1])])])
def test_udp_accounts_for_each_datagram(figure, status, spoil, options):
    class Spoiler(socketserver.BaseRequestHandler):
        def handle(self):
            data, own = self.request
            spoiled = int.from_bytes(data[:8], "little") in (3, 5, 20)
            for reply in spoil(data) if spoiled else [data]:
                own.sendto(reply, self.client_address)

    with mock(socketserver.UDPServer, Spoiler) as address:
        result = figures(bench("udp", address, "--cpus", CPUS[0], "--timeout", "700ms",
                               "--duration", "1s", *options), status)
    assert result[figure] == 3 and result["errors"] == 3 * status


def test_udp_replaces_what_was_lost():
    class FirstDropper(socketserver.BaseRequestHandler):
        def handle(self):
            if any(self.request[0][:8]):
                self.request[1].sendto(self.request[0], self.client_address)

    with mock(socketserver.UDPServer, FirstDropper) as address:
        done = bench("udp", address, "--connections", "1", "--timeout", "500ms", "--duration", "1s")
    assert figures(done, 1)["lost"] == 1


# hold

def test_hold_keeps_its_connections_open(server):
    with in_background("hold", server[1].removeprefix("http://"), "--connections", "1000",
                       "--duration", "1h") as (process, await_message, finish):
        await_message("holding")
        assert len(os.listdir(f"/proc/{server[0].process.pid}/fd")) > 1000
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        result = figures(finish())
    counters = server[0].stop()
    assert result["held"] == counters["accepted"] == counters["http_requests"] == 1000


def test_hold_reports_those_that_were_lost():
    with serving(HTTPD, "--idle-timeout", "200ms") as (_, address):
        result = figures(bench("hold", address, "--connections", "300", "--duration", "1s"), 1)
    assert (result["held"], result["lost"], result["errors"]) == (0, 300, 300)


def test_hold_gives_up_on_a_server_that_fails_every_request(server):
    check_no_result(bench("hold", server[1] + "/missing", "--connections", "1M"), "status 404")
    assert server[0].stop()["accepted"] < 1000


# Every mode

@pytest.mark.parametrize("mode, program", [("http", HTTPD), ("echo", ECHO), ("udp", ECHO)])
def test_a_target_may_have_a_name(tmp_path, mode, program):
    need("root")
    (tmp_path / "hosts").write_text("127.0.0.1 known.test\n")
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    with_own_names = ["unshare", "--mount", "sh", "-c", 'for file in hosts nsswitch.conf; do '
                      'mount --bind $file /etc/$file || exit; done; exec "$@"', "sh"]
    with serving(program) as (running, _):
        known, unknown = (run(*with_own_names, *command(mode, f"{name}:{port_of(running)}"),
                              cwd=tmp_path)
                          for name in ("Known.test", "unknown.test"))
    figures(known)
    check_no_result(unknown, "unknown.test")


@pytest.mark.parametrize("mode", ["http", "echo", "kv", "hold"])
def test_a_target_that_refuses_is_not_a_rate(mode):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        check_no_result(bench(mode, "%s:%d" % closed.getsockname()), "refused")


@pytest.mark.parametrize("mode", ["http", "echo", "kv", "udp", "hold"])
def test_a_silent_target_is_not_a_rate(mode):
    with socket.socket(type=socket.SOCK_DGRAM if mode == "udp" else socket.SOCK_STREAM) as silent:
        silent.bind(("127.0.0.1", 0))
        if mode != "udp":
            silent.listen(64)
        check_no_result(bench(mode, "%s:%d" % silent.getsockname(), "--timeout", "200ms",
                              "--wait", "200ms", "--duration", "1h"), "no reply")


@pytest.mark.parametrize("words, cause", [
    ("http ftp://127.0.0.1/", "a URL"), ("http http://", "a URL"),
    ("http http://127.0.0.1/a\tb", "a URL"), ("http 127.0.0.1:0", "a URL"),
    ("ftp 127.0.0.1:9", "http, ws, echo"), ("echo", "TARGET is missing"),
    ("echo http://127.0.0.1:9/", "TARGET"), ("echo 127.0.0.1:0", "a port from 1"),
    ("kv :9 --writes 101", "percentage"), ("kv :9 --keys 101M", "--keys"),
    ("echo localhost:0", "a port from 1"), ("http unix:80", "a URL"),
    ("udp unix:/nowhere", "host:port"),
    ("echo :9 --size 0", "at least 1"), ("echo :9 --size big", "--size"),
    ("echo :9 --size 600M --pipeline 2", "1GiB"), ("echo :9 --pipeline 2k", "1024"),
    ("udp :9 --size 7", "from 8"), ("udp :9 --size 64k", "65507"),
    ("udp :9 --connections 1k --pipeline 100", "65536"),
    ("echo :9 --rate 0", "--rate"), ("echo :9 --rate 2000M", "--rate"),
    ("echo :9 --duration 0", "--duration"), ("echo :9 --duration -1", "--duration"),
    ("echo :9 --duration 9999h", "--duration"), ("hold :9 --connections 101M", "--connections"),
    ("http :9 --header Accept", "a colon"), ("http :9 --header A:b\rC:d", "one line"),
    ("http :9 --header content-length:1", "frame the body"),
    ("http :9" + " --header A:b" * 65, "64"),
    ("udp :9 --close", "--close does not apply to udp"),
    ("echo :9 --header A:b", "--header does not apply to echo"),
    ("hold :9 --rate 1", "--rate does not apply to hold"),
    ("hold :9 --pipeline 1", "--pipeline does not apply to hold"),
])
def test_wrong_usage(words, cause):
    check_one_message(run(BENCH, *words.split(" ")), 2, cause, "--help")


def test_a_terminal_gets_a_line_each_second_and_a_table(echo):
    screen, terminal = pty.openpty()
    done = subprocess.run([BENCH, "echo", echo[1], "--duration", "1500ms", "--rate", "200"],
                          stdout=subprocess.PIPE, stderr=terminal, text=True, timeout=60)
    os.close(terminal)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    assert 100 < int(re.search(r" 1 s +(\d+) a second  p50 .* errors 0", shown)[1]) <= 210
    assert done.returncode == 0 and re.search(r"p99\.99 +\d.*Errors +0\n$", done.stdout, re.S)


@pytest.mark.parametrize("mode, options", [("echo", []), ("echo", ["--size", "1M"]), ("udp", []),
                                           ("echo", ["--rate", "10"]), ("udp", ["--rate", "10"])])
def test_an_interrupted_run_reports_what_it_has(echo, mode, options):
    with in_background(mode, echo[1], "--duration", "1h", *options) as (
            process, await_message, finish):
        await_message("ready")
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert figures(finish())["seconds"] < 60


# Bypass drivers

def on_memif(program, link):
    """A client unplugs the link as it exits, which may lose its resets: hence the short drain."""
    return Program([program, "--listen", f"{rigs.WEFT_IP}:80", "--cpus", str(CPUS[0]),
                    "--drain", "1s",
                    *rigs.memif("server", link, rigs.WEFT_IP)])


def memif_client(link, ip=rigs.PEER_IP):
    return ["--cpus", CPUS[1], *rigs.memif("client", link, ip)]


def test_it_runs_over_memif_and_the_server_outlives_its_clients(tmp_path):
    need("dpdk", "two CPUs")
    with on_memif(HTTPD, tmp_path / "memif") as server:
        server.line(msg="ready")
        requests = sum(figures(bench("http", f"{rigs.WEFT_IP}/plaintext", *options, "--expect",
                                     "Hello, World!", *memif_client(tmp_path / "memif")))
                       ["requests"] for options in ([], ["--close"], ["--pipeline", "4"]))
        counters = server.stop()
    assert counters["http_requests"] >= requests and counters["tcp_segments_received"] > 0


@pytest.mark.parametrize("mode", ["echo", "udp"])
def test_the_wait_for_the_link_is_not_in_the_figures(tmp_path, mode):
    need("dpdk", "two CPUs")
    link = tmp_path / "memif"
    with in_background(mode, f"{rigs.WEFT_IP}:80", "--wait", "20s", "--cpus", CPUS[1],
                       *rigs.memif("server", link, rigs.PEER_IP)) as (_, await_message, finish):
        await_message("ready")
        time.sleep(1)
        with Program([ECHO, "--listen", f"{rigs.WEFT_IP}:80", "--cpus", str(CPUS[0]),
                      *rigs.memif("client", link, rigs.WEFT_IP)]):
            result = figures(finish())
    assert result["max_us"] < 900_000 and result["seconds"] < 0.9


def test_hold_opens_more_than_one_address_has_ports_for(tmp_path):
    need("dpdk", "two CPUs")
    with on_memif(HTTPD, tmp_path / "memif") as server:
        server.line(msg="ready")
        result = figures(bench("hold", f"{rigs.WEFT_IP}:80", "--connections", "70k",
                               *memif_client(tmp_path / "memif", f"{rigs.PEER_IP}-198.18.0.9")))
        assert result["held"] == server.stop()["accepted"] == 70_000


@pytest.mark.alone
@pytest.mark.parametrize("driver", ["xdp", "dpdk"])
def test_every_mode_on_two_reactors_against_linuxs_stack(driver):
    need(driver, "root", "two CPUs")
    with ExitStack() as stack:
        link = stack.enter_context(rigs.veth(2))
        with link.peer.entered():
            for program, port in ((HTTPD, 80), (ECHO, 7)):
                stack.enter_context(Program([program, "--listen", f":{port}"])).line(msg="ready")
        if driver == "xdp":
            link.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0")
        options = rigs.xdp("weft0") if driver == "xdp" else rigs.af_packet("weft0", 2)
        stack.enter_context(link.weft.entered())
        for mode, target, own in (("http", ":80/json", []), ("hold", ":80", []),
                                  ("udp", ":7", ["--connections", "128"]),
                                  ("echo", ":7", ["--size", "4M", "--connections", "2",
                                                  "--duration", "1s"])):
            done = bench(mode, rigs.PEER_IP + target, *options, *own)
            figures(done)
            assert "reactors=2" in done.stderr and "frames_received=" in done.stderr
