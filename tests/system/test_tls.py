"""TLS against real clients and servers, and weft-httpd's certificate files."""

import http.client
import os
import random
import re
import shutil
import socket
import ssl
from contextlib import contextmanager

import pytest

from pki import pki
from support import (BUILD, HTTPD, PROGRAMS, check_one_message, endpoint, get, receive_all,
                     rig_fixture, rig_for, run)
from test_unit_tls import check
from harness.certificates import openssl
from harness.program import Program, wait_for

VERSIONS = {"TLSv1.2": "-tls1_2", "TLSv1.3": "-tls1_3"}
RIGS = ["io_uring", "epoll", "xdp-4q-2r", "dpdk-2q-2r"]
LARGE = random.Random(1).randbytes(3 << 20)


def identity(name, directory=None):
    directory = directory or pki()
    return ["--tls-cert", directory / f"{name}.pem", "--tls-key", directory / f"{name}.key"]


def trusting(version="TLSv1.3"):
    context = ssl.create_default_context(cafile=pki() / "root.pem")
    context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    return context


def secure(rig, address, context=None, host="localhost", **options):
    return (context or trusting()).wrap_socket(rig.connect(address), server_hostname=host,
                                               suppress_ragged_eofs=False, **options)


def url(address, path="/plaintext"):
    return f"https://{endpoint(*address)}{path}"


def curl(rig, *arguments):
    return rig.run("curl", "-sS", "--noproxy", "*", "--cacert", pki() / "root.pem", *arguments)


def check_large_reply(rig, version, scratch, *arguments):
    done = curl(rig, "--tls-max", version[-3:], "-o", scratch / version, *arguments)
    intact = done.returncode == 0 and (scratch / version).read_bytes() == LARGE
    assert intact, done.stderr


@pytest.fixture(scope="module", params=RIGS)
def https(request):
    with rig_for(request.param) as rig:
        server, address = rig.serve(HTTPD, *identity("localhost"))
        yield rig, address
        counters = server.stop()
        rig.check_path(counters)
        assert "tls_errors" not in counters


rig = rig_fixture("epoll")


@pytest.mark.parametrize("version", VERSIONS)
def test_curl_has_a_large_body_echoed(https, version, tmp_path):
    rig, address = https
    (tmp_path / "large").write_bytes(LARGE)
    check_large_reply(rig, version, tmp_path, url(address, "/echo"),
                      "--data-binary", f"@{tmp_path}/large")


@pytest.mark.parametrize("driver", RIGS)
def test_curl_fetches_a_large_file(driver, tmp_path):
    (tmp_path / "large").write_bytes(LARGE)
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD, *identity("localhost"), "--root", tmp_path)
        for version in VERSIONS:
            check_large_reply(rig, version, tmp_path, url(address, "/large"))
        rig.check_path(server.stop())


@pytest.mark.parametrize("version", VERSIONS)
def test_s_client_verifies_and_resumes(https, version, tmp_path):
    rig, address = https
    for option, kind in (("-sess_out", "New"), ("-sess_in", "Reused")):
        done = rig.run("openssl", "s_client", "-connect", endpoint(*address), VERSIONS[version],
                       "-CAfile", pki() / "root.pem", "-verify_return_error", "-ign_eof",
                       "-alpn", "h3,http/1.1", option, tmp_path / "session",
                       input="GET /plaintext HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        assert done.returncode == 0, done.stderr
        for text in (f"{kind}, {version}", "ALPN protocol: http/1.1", "Hello, World!", "closed"):
            assert text in done.stdout


def test_wrk_gets_every_reply(https):
    rig, address = https
    report = rig.run("wrk", "-t1", "-c16", "-d1", "--timeout", "20", url(address)).stdout
    assert int(re.search(r"(\d+) requests in", report)[1]) > 0
    assert "Socket errors" not in report and "Non-2xx" not in report


def test_http_client_keeps_its_connection(https):
    rig, address = https
    client = http.client.HTTPSConnection(*address, context=trusting(), timeout=20)
    with rig.on_peer():
        client.connect()
    client.auto_open = False
    for size in (0, 1, 16383, 16384, 16385, 300_000):
        body = random.Random(size).randbytes(size)
        client.request("POST", "/echo", body)
        intact = client.getresponse().read() == body
        assert intact
    client.close()


@pytest.mark.parametrize("version", VERSIONS)
def test_a_session_resumes_on_each_reactor(https, version):
    rig, address = https
    context = trusting(version)
    with secure(rig, address, context) as first:
        reactors, session = {get(first, "/reactor")}, first.session
    with secure(rig, address) as holder:  # so that a kernel driver has reason to use the other
        for _ in range(200):
            rig.programs.enter_context(client := secure(rig, address, context, session=session))
            reactors.add(get(client, "/reactor"))
            assert client.session_reused
            if len(reactors) == 2:
                break
        assert len(reactors) == 2 and get(holder, "/plaintext")


@contextmanager
def by_hand(rig, address):
    """A client whose records the test moves itself: yields it, its socket, and its two queues."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting().wrap_bio(incoming, outgoing, server_hostname="localhost")
    with rig.connect(address) as wire:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with pytest.raises(ssl.SSLWantReadError):
            client.do_handshake()
        yield client, wire, incoming, outgoing


def finish_handshake(client, wire, incoming):
    while True:
        assert incoming.write(wire.recv(65536)) > 0
        try:
            return client.do_handshake()
        except ssl.SSLWantReadError:
            continue


def test_pipelined_replies_share_a_record_however_the_request_is_split(https):
    rig, address = https
    with by_hand(rig, address) as (client, wire, incoming, outgoing):
        for byte in outgoing.read():
            wire.sendall(bytes([byte]))
        finish_handshake(client, wire, incoming)
        client.write(b"GET /plaintext HTTP/1.1\r\nHost: a\r\n\r\n" * 15
                     + b"GET /plaintext HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        for byte in outgoing.read():
            wire.sendall(bytes([byte]))
        incoming.write(receive_all(wire))
        assert client.read(65536).count(b"Hello, World!") == 16  # a read returns one record
        assert client.read(65536) == b""


def s_server_on_peer(rig, version):
    with rig.on_peer():
        server = rig.programs.enter_context(Program(
            ["openssl", "s_server", "-accept", endpoint(rig.peer_ip, 0), VERSIONS[version], "-rev",
             "-cert", pki() / "edwards.pem", "-key", pki() / "edwards.key", "-Verify", "3",
             "-verify_return_error", "-CAfile", pki() / "root.pem"], interactive=True))
    return wait_for(lambda: re.search(r"ACCEPT (\S+)\n", server.log()), "s_server")[1]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", RIGS)
def test_the_client_against_s_server(name, version):
    with rig_for(name) as rig:
        address = s_server_on_peer(rig, version)
        with rig.on_weft():
            done = run(PROGRAMS / "tls_peer", address, "--cert", pki() / "shop.pem",
                       "--key", pki() / "shop.key", *rig.options,
                       env={"SSL_CERT_FILE": str(pki() / "root.pem")})
        assert done.stdout == f"{version} new clean hello\n{version} resumed clean hello\n"
        assert ("frames_sent=" in done.stderr) == bool(rig.link)


def test_the_client_trusts_only_the_systems_list_by_default(rig):
    done = rig.run(PROGRAMS / "tls_peer", s_server_on_peer(rig, "TLSv1.3"),
                   env={"SSL_CERT_FILE": ""})
    assert done.stdout == "refused: self-signed certificate in certificate chain\n"


def test_client_certificates(rig):
    server, address = rig.serve(HTTPD, *identity("localhost"),
                                "--tls-client-ca", pki() / "root.pem")

    def shown(name):
        return curl(rig, "--cert", pki() / f"{name}.pem", "--key", pki() / f"{name}.key",
                    url(address))

    assert "unknown ca" in shown("stranger").stderr
    assert "self-signed" in server.line(msg="a TLS handshake failed")["cause"]
    assert "certificate required" in curl(rig, url(address)).stderr
    assert shown("shop").stdout == "Hello, World!"
    assert server.stop()["tls_handshake_failures"] == 2


def test_old_versions_and_renegotiation_are_refused(rig):
    server, address = rig.serve(HTTPD, *identity("localhost"))
    s_client = ["openssl", "s_client", "-connect", endpoint(*address)]
    assert "alert protocol version" in rig.run(*s_client, "-tls1_1", "-cipher", "ALL:@SECLEVEL=0",
                                               input="").stderr
    with rig.on_peer(), Program([*s_client, "-tls1_2"], interactive=True) as client:
        client.process.stdin.write(b"R\n")
        client.process.stdin.flush()
        wait_for(lambda: "no renegotiation" in client.log(), "the refusal")


def test_weft_bench_checks_the_certificate(rig):
    _, address = rig.serve(HTTPD, *identity("localhost"))
    load = [BUILD / "weft-bench", "http", url(address), "--connections", 4, "--duration", "100ms",
            "--expect", "Hello, World!", "--timeout", "20s"]
    assert "unable to get local issuer certificate" in rig.run(*load).stderr
    assert "tls_handshakes=4" in rig.run(*load, "--ca", pki() / "root.pem").stderr


def test_shutdown_finishes_a_request_and_says_goodbye(rig):
    server, address = rig.serve(HTTPD, *identity("localhost"))
    with secure(rig, address) as idle, secure(rig, address) as busy:
        get(idle, "/plaintext")
        busy.sendall(b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n"
                     b"Expect: 100-continue\r\n\r\n")
        assert b" 100 " in busy.recv(100)
        server.process.terminate()
        assert idle.recv(1) == b""
        busy.sendall(b"late")
        assert receive_all(busy).endswith(b"late")
    assert server.process.wait(20) == 0


def test_changed_files_are_loaded_once_they_fit(rig, tmp_path):
    def install(name, suffix):
        os.replace(shutil.copy(pki() / f"{name}{suffix}", tmp_path / "new"),
                   tmp_path / f"site{suffix}")

    install("localhost", ".pem")
    install("localhost", ".key")
    server, address = rig.serve(HTTPD, *identity("site", tmp_path), "--tls-reload", "10ms")
    with secure(rig, address) as old:
        install("shop", ".pem")
        assert "site.key does not match" in server.line(msg="kept the old TLS files")["cause"]
        secure(rig, address).close()
        install("shop", ".key")
        server.line(msg="reloaded the TLS files")
        secure(rig, address, host="shop.example.test").close()
        assert get(old, "/plaintext") == "Hello, World!"
    counters = server.stop()
    assert counters["tls_reloads"] == counters["tls_reload_failures"] == 1


@pytest.fixture(scope="module")
def broken():
    directory = pki()
    chain = (directory / "localhost.pem").read_text()
    (directory / "cut.pem").write_text(chain[:-100])
    (directory / "indented.pem").write_text(chain.replace("\n-----BEGIN", "\n -----BEGIN"))
    (directory / "empty.pem").write_text("")
    openssl(directory, "x509", "-in", "localhost.pem", "-outform", "der", "-out", "binary.der")
    openssl(directory, "pkey", "-in", "localhost.key", "-aes128", "-passout", "pass:secret",
            "-out", "locked.key")
    return directory


@pytest.mark.parametrize("certificate, key, cause, fix", [
    ("/dev/zero", "localhost.key", "/dev/zero: Not a regular file", "path"),
    ("absent.pem", "localhost.key", "certificate file absent.pem: No such file", "path"),
    ("localhost.pem", "absent.key", "key file absent.key: No such file", "path"),
    (".", "localhost.key", "certificate file .: Is a directory", "path"),
    ("empty.pem", "localhost.key", "empty.pem holds no PEM certificate", "BEGIN"),
    ("binary.der", "localhost.key", "binary.der holds no PEM certificate", "DER"),
    ("localhost.key", "localhost.pem", "localhost.key holds no PEM certificate", "BEGIN"),
    ("cut.pem", "localhost.key", "2 in the certificate file cut.pem is damaged", "whole"),
    ("indented.pem", "localhost.key", "only 1 of the 2 certificates in the", "not indented"),
    ("localhost.pem", "shop.pem", "shop.pem holds no whole PEM private key", "PRIVATE KEY"),
    ("localhost.pem", "locked.key", "locked.key is encrypted", "passphrase"),
    ("localhost.pem", "rsa.key", "rsa.key does not match the certificate in localhost.pem", "key"),
    ("weak.pem", "weak.key", "weak.pem: ee key too small", "2,048"),
])
def test_a_wrong_file_is_named_with_its_cause(broken, certificate, key, cause, fix):
    done = run(HTTPD, "--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key,
               cwd=broken)
    check_one_message(done, 1, cause, fix)


def test_a_key_alone_is_not_served_as_plain_http():
    done = run(HTTPD, "--listen", "127.0.0.1:0", "--tls-key", pki() / "localhost.key")
    assert done.returncode == 2 and "--tls-cert" in done.stderr


def test_an_expired_certificate_gets_a_warning(rig):
    server, _ = rig.serve(HTTPD, *identity("expired"))
    assert server.line(msg="the certificate has expired")["file"].endswith("expired.pem")


@pytest.mark.parametrize("save", [
    lambda leaf, issuer, key: key + leaf + issuer,
    lambda leaf, issuer, key: issuer + leaf + key.rstrip(),
    lambda leaf, issuer, key: "\ufeff" + (leaf + issuer + key).replace("\n", "\r\n"),
    lambda leaf, issuer, key: f"subject=site\n\n{leaf}\n# CA\n{issuer}{key}".replace("\n", " \n"),
], ids=["key first", "issuer first", "windows", "notes and spaces"])
def test_one_file_as_people_save_it(rig, tmp_path, save):
    issuer = (pki() / "intermediate.pem").read_text()
    leaf = (pki() / "localhost.pem").read_text().removesuffix(issuer)
    (tmp_path / "all.pem").write_text(save(leaf, issuer, (pki() / "localhost.key").read_text()))
    _, address = rig.serve(HTTPD, "--tls-cert", tmp_path / "all.pem")
    with secure(rig, address) as client:
        assert get(client, "/plaintext") == "Hello, World!"


def test_stacks_memory_and_locks():
    check("cost", "--driver", "epoll")
