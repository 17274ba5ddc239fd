"""TLS settings that look right must work, and those that cannot work must stop the start."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from pki import pki
from support import HTTPD, PROGRAMS, check_one_message, get, rig_fixture, run
from test_tls import VERSIONS, curl, identity, secure, trusting, url
from harness.certificates import openssl

rig = rig_fixture("io_uring")


def test_the_http_server_offers_only_what_it_speaks(rig):
    _, address = rig.serve(PROGRAMS / "application", *identity("localhost"))
    done = curl(rig, "--http2", "-w", " %{http_version}", url(address, "/impatient"))
    assert done.stdout == "hurry 2", done.stderr


def test_the_http_client_offers_only_what_it_speaks(rig):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity("localhost")[1::2])
    context.set_alpn_protocols(["h3", "http/1.1"])
    _, address = rig.serve(PROGRAMS / "application")
    with rig.socket() as origin, rig.connect(address) as client, ThreadPoolExecutor() as pool:
        origin.bind(("127.0.0.1", 0))
        origin.listen()
        status = pool.submit(get, client, f"/fetch?url=https://127.0.0.1:{origin.getsockname()[1]}")
        with context.wrap_socket(origin.accept()[0], server_side=True) as accepted:
            assert accepted.selected_alpn_protocol() == "http/1.1"
            accepted.recv(1000)
            accepted.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            assert status.result() == "204"


def test_clients_get_in_however_long_the_names_of_the_cas_are(rig, tmp_path):
    bundle = (pki() / "root.pem").read_text()
    for number in range(12):
        subject = f"/CN={number}" + f"/OU={'x' * 60}" * 90
        openssl(tmp_path, "req", "-x509", "-key", str(pki() / "stranger.key"), "-subj", subject,
                "-out", "one.pem")
        bundle += (tmp_path / "one.pem").read_text()
    (tmp_path / "cas.pem").write_text(bundle)
    _, address = rig.serve(HTTPD, *identity("localhost"), "--tls-client-ca", tmp_path / "cas.pem")
    for version in VERSIONS:
        context = trusting(version)
        with pytest.raises(OSError), secure(rig, address, context) as client:
            get(client, "/plaintext")
        context.load_cert_chain(*identity("shop")[1::2])
        with secure(rig, address, context) as client:
            assert get(client, "/plaintext") == "Hello, World!"


@pytest.mark.parametrize("chain, key", [(["localhost"], "intermediate"),
                                        (["root", "localhost"], "root")])
def test_an_issuers_key_is_refused(tmp_path, chain, key):
    (tmp_path / "chain").write_text("".join((pki() / f"{name}.pem").read_text() for name in chain))
    done = run(HTTPD, "--listen", "127.0.0.1:0", "--tls-cert", tmp_path / "chain", "--tls-key",
               pki() / f"{key}.key", "--hugepages", "off", seconds=10)
    check_one_message(done, 1, "but one of its issuers", "issued for")
