"""weft-httpd and the HTTP module, against real clients."""

import http.client
import json
import random
import re
import socket
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import pytest

from support import (BUILD, DRIVERS, HTTPD, PROGRAMS, get, port_of, read_reply, receive,
                     receive_all, rig_for, run)
from harness.program import Program, parse_log

POST = b"POST /echo HTTP/1.1\r\nHost: a\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module", params=DRIVERS)
def site(request):
    with rig_for(request.param) as rig:
        server, address = rig.serve(HTTPD, "--max-body", "4M", "--head-timeout", "2s")
        yield rig, address, "http://%s:%d" % address
        rig.check_path(server.stop())


@pytest.fixture
def client(site):
    with site[0].connect(site[1]) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connection


def test_curl_gets_each_route_on_one_connection(site):
    rig, _, url = site
    done = rig.run("curl", "-sSf", "-w", r" %{content_type} %{num_connects}\n",
                   f"{url}/plaintext", f"{url}/json", f"{url}/sleep?a=b&ms=5")
    assert done.stdout == ('Hello, World! text/plain 1\n'
                           '{"message":"Hello, World!"} application/json 0\n'
                           'Slept 5 ms\n text/plain 0\n')


@pytest.mark.parametrize("size", [0, 1, 20_000, 3_000_000])
@pytest.mark.parametrize("header", ["Expect: 100-continue", "Expect:",
                                    "Transfer-Encoding: chunked"])
def test_curl_has_its_body_echoed(site, tmp_path, size, header):
    rig, _, url = site
    (tmp_path / "sent").write_bytes(random.Random(size).randbytes(size))
    rig.run("curl", "-sSf", "--expect100-timeout", "200", "-X", "PUT", "-H", header,
            "--data-binary", "@sent", "-o", "back", f"{url}/echo", cwd=tmp_path, check=True)
    assert run("cmp", "sent", "back", cwd=tmp_path).returncode == 0


def test_wrk_sees_no_error(site):
    rig, _, url = site
    output = rig.run("wrk", "-t1", "-c64", "-d1", "--timeout", "10", f"{url}/plaintext").stdout
    assert int(re.search(r"(\d+) requests in", output)[1]) > 64
    assert "Socket errors" not in output and "Non-2xx" not in output


def test_pythons_client_keeps_one_connection(site, client):
    python = http.client.HTTPConnection(*site[1])
    python.sock, python.auto_open = client, False
    for method, target, body, status, text in [
            ("HEAD", "/json", None, 200, b""),
            ("POST", "/echo", iter([b"in ", b"chunks"]), 200, b"in chunks"),
            ("PATCH", "http://other/%65cho", b"by length", 200, b"by length"),
            ("PUT", "/missing", bytes(100_000), 404, b"404 Not Found\n"),
            ("GET", "/sleep?m%73=%31", None, 200, b"Slept 1 ms\n"),
            ("OPTIONS", "*", None, 200, b"")]:
        python.request(method, target, body, {"x-SPACED": " \t value "})
        reply = python.getresponse()
        assert (reply.status, reply.read()) == (status, text)


def test_a_request_typed_into_nc(site):
    rig, (ip, port), _ = site
    reply = rig.run("nc", "-N", ip, port, input="\nGET /json HTTP/1.0\n\n").stdout
    assert json.loads(reply.split("\n\n")[1]) == {"message": "Hello, World!"}
    assert abs(parsedate_to_datetime(re.search("Date: (.*)", reply)[1]).timestamp()
               - time.time()) < 60


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_pipelined_requests_split_anywhere_are_answered_in_order(client, piece):
    stream = (b"GET /sleep?ms=10 HTTP/1.1\r\nHost: a\r\n\r\n"
              + POST + b"content-length: 3\r\n\r\none\r\n"
              + CHUNKED + b"2;x=y\r\ntw\r\n1\r\no\r\n0\r\nTrailer: z\r\n\r\n"
              + b"POST /missing HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nGET /"
              + b"DELETE /json HTTP/1.1\r\nHost: a\r\n\r\n"
              + b"HEAD /plaintext HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
    for start in range(0, len(stream), piece):
        client.sendall(stream[start:start + piece])
        time.sleep(0.0003)
    assert [read_reply(client)[1] for _ in range(4)] == [b"Slept 10 ms\n", b"one", b"two",
                                                         b"404 Not Found\n"]
    assert "\r\nAllow: GET, HEAD\r\n" in read_reply(client)[0]
    assert receive_all(client).endswith(b"Content-Length: 13\r\nConnection: close\r\n\r\n")


REFUSALS = {
    "garbage": (400, b"\x16\x03\x01 hello"),
    "two framings": (400, POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"),
    "two lengths": (400, POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
    "space before a colon": (400, POST + b"Content-Length : 1\r\n\r\na"),
    "no host": (400, b"GET /json HTTP/1.1\r\n\r\n"),
    "two hosts": (400, POST + b"host: a\r\n\r\n"),
    "long chunk": (400, CHUNKED + b"1\r\nab\r\n"),
    "bare line feed in chunks": (400, CHUNKED + b"1\na\n"),
    "request as trailers": (400, CHUNKED + b"0\r\nGET /json HTTP/1.1\r\nHost: a\r\n\r\n"),
    "stalled head": (408, POST),
    "large body": (413, POST + b"Content-Length: 5000000\r\n\r\n" + bytes(500_000)),
    "large chunk": (413, CHUNKED + b"500000\r\n"),
    "long target": (414, b"GET /" + b"a" * 40_000),
    "large head": (431, POST + b"Name: " + b"a" * 40_000),
    "many fields": (431, POST + b"Name: a\r\n" * 100),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_bad_request_gets_its_status_and_a_clean_close(client, name):
    status, text = REFUSALS[name]
    client.sendall(text)
    head, _ = read_reply(client)
    assert head.startswith(f"HTTP/1.1 {status} ") and "Connection: close" in head
    assert receive_all(client) == b""


def test_a_sleeping_handler_holds_nobody_up(site, client):
    with site[0].connect(site[1]) as sleeper:
        sleeper.sendall(b"GET /sleep?ms=1500 HTTP/1.1\r\nHost: a\r\n\r\n")
        assert get(client, "/plaintext") == "Hello, World!"
        sleeper.setblocking(False)
        with pytest.raises(BlockingIOError):
            sleeper.recv(1)


def test_a_handler_cannot_split_a_reply_or_a_log_line():
    with Program([PROGRAMS / "scenario", "careless"]) as server:
        with socket.create_connection(("127.0.0.1", port_of(server)), 20) as client:
            assert get(client, "/") == "-22 -22 -22"
            client.sendall(b"GET /silent HTTP/1.1\r\nHost: a\r\n\r\n")
            assert read_reply(client)[0].startswith("HTTP/1.1 500 ")
        server.stop()
        assert r'text="two\u000alines \"quoted\" level=error"' + "\n" in server.log()


@pytest.mark.parametrize("driver", ["io_uring", "epoll", "dpdk-1q-1r"])
def test_the_idle_timeout_spares_a_slow_reader_and_not_a_sender_of_blank_lines(driver):
    with rig_for(driver) as rig, rig.socket() as reader:
        _, address = rig.serve(HTTPD, "--idle-timeout", "500ms")
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect(address)
        reader.sendall(POST + b"Connection: close\r\nContent-Length: 9000000\r\n\r\n"
                       + bytes(9_000_000))
        with rig.connect(address) as idler:
            idler.settimeout(0.04)
            received = ends = 0
            for _ in range(30):
                received += len(reader.recv(8192))
                time.sleep(0.04 if ends else 0)
                with suppress(TimeoutError):
                    idler.sendall(b"\n")
                    ends += idler.recv(1) == b""
        assert ends > 0 and received + len(receive_all(reader)) > 9_000_000


def test_the_access_log_has_a_line_for_each_reply_and_a_clients_text_stays_text():
    with Program([HTTPD, "--listen", "127.0.0.1:0", "--access-log"]) as server:
        with socket.create_connection(("127.0.0.1", port_of(server)), 20) as client:
            client.sendall(b"GET /sleep?ms=20 HTTP/1.1\r\nHost: a\r\n"
                           b"User-Agent: x\" status=1\r\n\r\n"
                           b"HEAD /%0alevel=error\xc2\x85 HTTP/1.1\r\nHost: a\r\n\r\n"
                           b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\nHost: a\r\n\r\n"
                           b"GET /\x1b[2J\0\nlevel=error msg=forged\r\n\r\n")
            assert receive_all(client).count(b"HTTP/1.1 ") == 4
            peer = "%s:%d" % client.getsockname()
        server.stop()
        lines = parse_log(server.log())
    slept, odd, long, refused = lines[[line["msg"] for line in lines].index("ready") + 1:-1]
    assert int(slept.pop("time_us")) >= 20_000
    assert slept == {"level": "info", "msg": "request", "peer": peer, "status": "200",
                     "bytes": "12", "method": "GET", "target": "/sleep?ms=20", "host": "a",
                     "agent": 'x" status=1'}
    assert (odd["status"], odd["bytes"], odd["target"]) == ("404", "0", "/%0alevel=error%C2%85")
    assert long["target"].endswith("a...") and long["host"] == "a"
    assert (refused["status"], refused["target"]) == ("400", "GET /%1B[2J%00")


@pytest.mark.parametrize("driver", ["io_uring", "dpdk-1q-1r"])
def test_the_example_of_routes_and_streams(driver, tmp_path):
    text = "Quiet words.\n" * 200_000
    (tmp_path / "text").write_text(text)
    with rig_for(driver) as rig:
        server, address = rig.serve(BUILD / "examples/routes-example")
        url = "http://%s:%d" % address
        done = rig.run("curl", "-sSf", f"{url}/hello/a%2Fb?greeting=Good+day")
        assert done.stdout == "Good day, a/b\n"
        for version in ("--http1.1", "--http1.0"):
            done = rig.run("curl", "-sSf", version, "-T", tmp_path / "text", f"{url}/shout")
            intact = done.stdout == text.upper()
            assert intact and done.returncode == 0
        python = http.client.HTTPConnection(*address)
        python.sock = rig.connect(address)
        python.request("GET", "/ticks")
        assert python.getresponse().read(18) == b"data: 1\n\ndata: 2\n\n"
        python.close()
        server.line(msg="left")
        with rig.connect(address) as client:
            client.sendall(b"GET /raw HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\n"
                           b"Upgrade: echo\r\n\r\n\0raw")
            assert read_reply(client)[0].startswith("HTTP/1.1 101 ")
            assert receive(client, 4) == b"\0raw"
            rig.check_path(server.stop())
