"""weft-httpd --proxy-protocol. tests/interop has it behind HAProxy."""

import socket
import struct

import pytest

from pki import pki
from support import DRIVERS, HTTPD, endpoint, get, read_reply, rig_fixture, rig_for, run
from test_tls import identity, trusting
from harness.program import parse_log

rig = rig_fixture(*DRIVERS)
OPTIONS = ["--proxy-protocol", "--access-log"]
CURL = ["curl", "-sS", "--noproxy", "*", "--haproxy-protocol"]
CLIENT = ("2001:db8::7", 4711)
REFUSAL = "closed a connection that has no valid PROXY header"


def binary_header(size):
    """From CLIENT, and filled up to `size` by a NOOP TLV."""
    ips = b"".join(socket.inet_pton(socket.AF_INET6, ip) for ip in (CLIENT[0], "2001:db8::1"))
    padding = size - 16 - 36 - 3
    return struct.pack(f"!12sBBH32sHHBH{padding}x", b"\r\n\r\n\0\r\nQUIT\n", 0x21, 0x21, size - 16,
                       ips, CLIENT[1], 443, 4, padding)


def peer_of(server, target):
    return server.line(msg="request", target=target).get("peer")


def check_curl(rig, server, url, *options):
    done = rig.run(*CURL, *options, "-w", " %{local_port}", f"{url}/plaintext?curl")
    assert done.returncode == 0, done.stderr
    body, port = done.stdout.rsplit(" ", 1)
    assert body == "Hello, World!"
    assert peer_of(server, "/plaintext?curl") == endpoint(rig.peer_ip, port)


def check_refused(rig, address, data):
    with rig.connect(address) as client, pytest.raises(ConnectionResetError):
        client.sendall(data)
        client.recv(1)


def test_the_access_log_has_the_headers_address(rig):
    server, address = rig.serve(HTTPD, *OPTIONS)
    check_curl(rig, server, f"http://{endpoint(*address)}")
    with rig.connect(address) as client:
        client.sendall(binary_header(4096) + b"GET /json HTTP/1.1\r\nHost: test\r\n\r\n")
        assert b"Hello" in read_reply(client)[1]
        assert get(client, "/plaintext") == "Hello, World!"
    assert peer_of(server, "/json") == peer_of(server, "/plaintext") == endpoint(*CLIENT)

    check_refused(rig, address, b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
    assert "does not begin with a PROXY header" in server.line(msg=REFUSAL)["cause"]
    check_refused(rig, address, binary_header(4097)[:16])
    counters = server.stop()
    assert counters["proxy_header_errors"] == 2 and counters["http_requests"] == 3
    rig.check_path(counters)


def test_the_header_comes_before_tls(rig):
    server, address = rig.serve(HTTPD, *OPTIONS, *identity("localhost"))
    check_curl(rig, server, f"https://{endpoint(*address)}", "--cacert", pki() / "root.pem")
    plain = rig.connect(address)
    plain.sendall(binary_header(64))
    context = trusting()
    context.set_alpn_protocols(["http/1.1"])
    with context.wrap_socket(plain, server_hostname="localhost") as client:
        assert client.selected_alpn_protocol() == "http/1.1"
        assert get(client, "/plaintext") == "Hello, World!"
    assert peer_of(server, "/plaintext") == endpoint(*CLIENT)
    assert "proxy_header_errors" not in server.stop()


def test_on_a_unix_socket(tmp_path, monkeypatch):
    """There curl sends UNKNOWN."""
    monkeypatch.chdir(tmp_path)
    with rig_for("epoll") as rig, socket.socket(socket.AF_UNIX) as client:
        server = rig.start(HTTPD, "--listen", "unix:http", *OPTIONS)
        done = run(*CURL, "--unix-socket", "http", "http://localhost/plaintext")
        assert done.stdout == "Hello, World!", done.stderr
        client.connect("http")
        client.sendall(binary_header(64))
        assert "Hello" in get(client, "/json")
        assert peer_of(server, "/json") == endpoint(*CLIENT)


def test_a_flood_of_refusals_is_not_logged_line_by_line():
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD, *OPTIONS)
        for _ in range(50):
            check_refused(rig, address, b"PROXY TCP4 192.0.2.1 192.0.2.2 1 99999\r\n")
        assert server.stop()["proxy_header_errors"] == 50
        causes = [line["cause"] for line in parse_log(server.log()) if line["msg"] == REFUSAL]
        assert 0 < len(causes) < 50 and all("a port is not" in cause for cause in causes)


def test_without_the_option_a_header_is_not_believed():
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD)
        done = rig.run(*CURL, "-i", f"http://{endpoint(*address)}/plaintext")
        assert done.stdout.startswith("HTTP/1.1 400"), done.stdout + done.stderr
