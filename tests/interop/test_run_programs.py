"""Debian's own servers under `weft run`. Every byte is checked, and counters show the bypass."""

import json
import os
import random
import re
import signal
import socket
import ssl
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest

from pki import pki
from preloaded import PORT, finish, start
from support import HTTPD, check_echo, endpoint, receive, rig_fixture
from unpacked import UNPACKED, unpacked, with_libraries
from watched import weft
from harness.program import Program, wait_for

rig = rig_fixture("xdp-4q-1r", "dpdk-1q-1r")
FILES = {f"/{size}": random.Random(size).randbytes(size) for size in (0, 1, 5000, 3_000_000)}


@pytest.fixture
def root():
    """Not under tmp_path, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        for path, data in FILES.items():
            Path(directory + path).write_bytes(data)
        yield Path(directory)


def serve(rig, program, *arguments, ready=True):
    libraries = with_libraries()["LD_LIBRARY_PATH"] + ":" + os.environ["LD_LIBRARY_PATH"]
    return start(rig, unpacked(program), *arguments, env={"LD_LIBRARY_PATH": libraries},
                 interactive=True, ready=ready)


def on_peer(rig, program, *arguments):
    done = rig.run(unpacked(program), *arguments, env=with_libraries(), seconds=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def stop(rig, server, number=signal.SIGTERM, status=0):
    server.process.send_signal(number)
    counters = finish(server, status)
    rig.check_path(counters)
    return counters


def origin(rig, root):
    """A server of the files on the peer, for a proxy to fetch from."""
    with rig.on_peer():
        server = rig.programs.enter_context(Program(
            [HTTPD, "--driver", "epoll", "--listen", f":{PORT}", "--root", root]))
    server.line(msg="ready")
    return endpoint(rig.peer_ip, PORT)


def fetch_all(rig, port=PORT, prefix="", secure=False):
    trust = ssl.create_default_context(cafile=pki() / "root.pem") if secure else None
    with rig.on_peer(), closing(HTTPSConnection(rig.ip, port, timeout=20, context=trust) if secure
                                else HTTPConnection(rig.ip, port, timeout=20)) as client:
        for path, data in FILES.items():
            client.request("GET", prefix + path)
            reply = client.getresponse()
            intact = reply.read() == data
            assert reply.status == 200 and intact, path


def side_by_side(function, count=8):
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(function, range(count)))


def bytes_of_files(times):
    return times * sum(map(len, FILES.values()))


NGINX = """
daemon off; worker_processes 2; user nobody nogroup; pid {root}/pid; error_log stderr notice;
events {{ }}
http {{
    access_log off; sendfile on; tcp_nopush on; proxy_max_temp_file_size 0;
    client_body_temp_path {root}/t; proxy_temp_path {root}/t; fastcgi_temp_path {root}/t;
    uwsgi_temp_path {root}/t; scgi_temp_path {root}/t;
    server {{
        listen {port}; listen {secure_port} ssl; root {root};
        ssl_certificate {pki}/localhost.pem; ssl_certificate_key {pki}/localhost.key;
        location /proxied/ {{ proxy_pass http://{origin}/; }}
    }}
}}
"""


def nginx(rig, root):
    (root / "config").write_text(NGINX.format(root=root, port=PORT, secure_port=PORT + 1, pki=pki(),
                                              origin=origin(rig, root)))
    return serve(rig, "usr/sbin/nginx", "-e", "stderr", "-c", root / "config")


def test_nginx_with_two_workers_tls_sendfile_and_proxy_pass(rig, root):
    server = nginx(rig, root)
    side_by_side(lambda i: fetch_all(rig, PORT + i % 2, "/proxied" * (i // 2 % 2), i % 2 == 1))
    counters = stop(rig, server)
    assert counters["accepted"] == 8 and counters["connected"] == 4 * len(FILES)
    assert counters["bytes_sent"] > bytes_of_files(8)


@pytest.mark.parametrize("rig", ["xdp-4q-1r"], indirect=True)
def test_nginx_reloads_under_load(rig, root):
    server = nginx(rig, root)
    fetched, reloading = [0], True

    def load(_):
        while reloading:
            with rig.on_peer(), closing(HTTPConnection(rig.ip, PORT, timeout=20)) as client:
                client.request("GET", "/5000")
                assert client.getresponse().read() == FILES["/5000"]
            fetched[0] += 1

    def await_load():
        goal = fetched[0] + 100
        wait_for(lambda: fetched[0] > goal or loading.done(), "some requests")

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(side_by_side, load, 4)
        try:
            for generation in (2, 3):
                await_load()
                server.process.send_signal(signal.SIGHUP)
                wait_for(lambda: server.log().count("msg=ready") == generation, "a new worker")
            await_load()
        finally:
            reloading = False
        loading.result()
    stop(rig, server)
    assert len(re.findall(r"msg=stopped.* accepted=", server.log())) == 3, server.log()


def test_memcached_with_four_threads(rig):
    server = serve(rig, "usr/bin/memcached", "-u", "nobody", "-t", 4, "-p", PORT, "-l", "0.0.0.0")

    def use(seed):
        source = random.Random(seed)
        with rig.connect((rig.ip, PORT)) as client:
            for number in range(100):
                key = b"%d-%d" % (seed, number)
                value = source.randbytes(source.choice([1, 100, 5000, 200_000]))
                client.sendall(b"set %s 0 0 %d\r\n%s\r\nget %s\r\n" % (key, len(value), value, key))
                reply = b"STORED\r\nVALUE %s 0 %d\r\n%s\r\nEND\r\n" % (key, len(value), value)
                intact = receive(client, len(reply)) == reply
                assert intact

    side_by_side(use)
    assert "weft_accepted_total" in weft("metrics", "-p", server.process.pid)  # of another user now
    assert "level=warning" not in server.log()
    assert stop(rig, server)["accepted"] == 8


def test_haproxy_with_two_threads(rig, root):
    (root / "config").write_text(f"""
global
    nbthread 2
    maxconn 100
    user nobody
defaults
    mode http
    timeout connect 20s
    timeout client 20s
    timeout server 20s
listen front
    bind :{PORT}
    server origin {origin(rig, root)}
""")
    server = serve(rig, "usr/sbin/haproxy", "-db", "-f", root / "config")
    side_by_side(lambda _: fetch_all(rig))
    counters = stop(rig, server, signal.SIGUSR1)
    assert counters["accepted"] == 8 and counters["bytes_received"] > bytes_of_files(8)


@pytest.mark.parametrize("options", [[], ["--reverse", "--parallel", 2]])
def test_iperf3(rig, options):
    server = serve(rig, "usr/bin/iperf3", "--server", "--one-off", "--port", PORT)
    result = json.loads(on_peer(rig, "usr/bin/iperf3", "--client", rig.ip, "--port", PORT, "--json",
                                "--bytes", "20M", *options))
    counters = finish(server)
    moved = counters["bytes_sent" if options else "bytes_received"]
    assert moved >= result["end"]["sum_received"]["bytes"] > 10 << 20


@pytest.mark.parametrize("protocol", [["--tcp"], []])
def test_sockperf(rig, protocol):
    server = serve(rig, "usr/bin/sockperf", "server", "--port", PORT, *protocol)
    output = on_peer(rig, "usr/bin/sockperf", "ping-pong", "--ip", rig.ip, "--port", PORT,
                     "--time", 1,
                     "--msg-size", 1000, "--data-integrity", *protocol)
    replies = int(re.search(r"ReceivedMessages=(\d+)", output)[1])
    assert "dropped messages = 0; # duplicated messages = 0" in output
    assert stop(rig, server, signal.SIGINT)["bytes_sent"] >= 1000 * replies > 0


def test_lighttpd(rig, root):
    (root / "config").write_text(f'server.document-root = "{root}"\nserver.port = {PORT}\n'
                                 'server.username = "nobody"\nserver.groupname = "nogroup"\n')
    server = serve(rig, "usr/sbin/lighttpd", "-D", "-f", root / "config", "-m",
                   UNPACKED / "usr/lib/lighttpd")
    side_by_side(lambda _: fetch_all(rig))
    assert stop(rig, server, signal.SIGINT)["bytes_sent"] > bytes_of_files(8)


def test_apache_with_its_event_module(rig, root):
    modules = UNPACKED / "usr/lib/apache2/modules"
    (root / "config").write_text(f"""
LoadModule mpm_event_module {modules}/mod_mpm_event.so
LoadModule authz_core_module {modules}/mod_authz_core.so
ServerName test
Listen {PORT}
User nobody
Group nogroup
PidFile {root}/pid
ErrorLog /dev/stderr
DocumentRoot {root}
EnableSendfile on
""")
    server = serve(rig, "usr/sbin/apache2", "-DFOREGROUND", "-d", root, "-f", root / "config")
    side_by_side(lambda _: fetch_all(rig))
    assert stop(rig, server)["bytes_sent"] > bytes_of_files(8)


def test_mosquitto(rig, root):
    (root / "config").write_text(f"listener {PORT}\nallow_anonymous true\nuser nobody\n")
    server = serve(rig, "usr/sbin/mosquitto", "-c", root / "config")

    def packet(kind, body):
        """Of MQTT 3.1.1."""
        size = len(body)
        length = b""
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([kind]) + length + bytes([size]) + body

    with rig.connect((rig.ip, PORT)) as publisher, rig.connect((rig.ip, PORT)) as subscriber:
        for client in (publisher, subscriber):
            client.sendall(packet(0x10, b"\0\4MQTT\4\2\0\x3c\0\0"))
            assert receive(client, 4) == b"\x20\2\0\0"
        subscriber.sendall(packet(0x82, b"\0\1\0\1t\0"))
        assert receive(subscriber, 5) == b"\x90\3\0\1\0"
        for data in FILES.values():
            publisher.sendall(message := packet(0x30, b"\0\1t" + data))
            intact = receive(subscriber, len(message)) == message
            assert intact
    assert stop(rig, server)["accepted"] == 2


def test_unbound_over_udp_and_tcp(rig, root):
    (root / "config").write_text(f"""server:
    interface: 0.0.0.0@{PORT}
    access-control: 0.0.0.0/0 allow
    username: nobody
    chroot: ""
    directory: "{root}"
    pidfile: ""
    use-syslog: no
    module-config: iterator
    local-data: "a.test. A 192.0.2.7"
""")
    server = serve(rig, "usr/sbin/unbound", "-d", "-c", root / "config")
    question, address = b"\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1", socket.inet_aton("192.0.2.7")
    with rig.socket(socket.SOCK_DGRAM) as datagrams, rig.connect((rig.ip, PORT)) as stream:
        for number in range(100):
            query = struct.pack("!H", number) + question
            datagrams.sendto(query, (rig.ip, PORT))
            answer = datagrams.recv(1000)
            assert answer.startswith(query[:2]) and answer.endswith(address)
            stream.sendall(struct.pack("!H", len(query)) + query)
            assert receive(stream, 2 + len(answer))[2:] == answer
    counters = stop(rig, server)
    assert (counters["udp_received"], counters["accepted"]) == (100, 1)


def test_socat_with_a_fork_for_each_connection(rig):
    server = serve(rig, "usr/bin/socat", "-t", 20, f"TCP-LISTEN:{PORT},fork,backlog=16", "EXEC:cat")
    side_by_side(lambda i: check_echo(rig.connect((rig.ip, PORT)), 300_000 * i))
    assert stop(rig, server, status=128 + signal.SIGTERM)["accepted"] == 8
