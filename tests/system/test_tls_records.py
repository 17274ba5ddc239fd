"""TLS 1.3 records, which Weft protects itself, against OpenSSL's and GnuTLS's."""

import re

import pytest

from pki import pki
from record_relay import DAMAGE, SUITES, check_echoed, check_refused, type_into
from support import PROGRAMS, endpoint, rig_fixture, rig_for, run
from harness.program import Program, wait_for

GNUTLS_CIPHERS = dict(zip(SUITES, ["AES-128-GCM", "AES-256-GCM", "CHACHA20-POLY1305"]))

rig = rig_fixture("io_uring")


def priority(suite):
    return f"NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+{GNUTLS_CIPHERS[suite]}"


def s_client(suite, *options):
    return lambda address: ["openssl", "s_client", "-connect", endpoint(*address), "-tls1_3",
                            "-ciphersuites", suite, "-CAfile", pki() / "root.pem",
                            "-verify_return_error", *options]


def gnutls_cli(suite, *options):
    return lambda address: ["gnutls-cli", address[0], "--port", str(address[1]),
                            "--priority", priority(suite), "--x509cafile", pki() / "root.pem",
                            "--verify-hostname", "localhost", *options]


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("client", [s_client, gnutls_cli])
def test_records_may_be_cut_anywhere(rig, client, suite):
    check_echoed(rig, client(suite))


@pytest.mark.parametrize("name", ["epoll", "xdp-4q-2r", "dpdk-2q-2r"])
def test_cut_records_on_each_other_driver(name):
    with rig_for(name) as rig:
        check_echoed(rig, gnutls_cli(SUITES[0]))


@pytest.mark.parametrize("options", [["-record_padding", "4096"], ["-maxfraglen", "512"],
                                     ["-max_send_frag", "512"]], ids=" ".join)
def test_padded_and_short_records(rig, options):
    check_echoed(rig, s_client(SUITES[0], *options))


@pytest.mark.parametrize("place, kind", enumerate(DAMAGE))
@pytest.mark.parametrize("client", [s_client, gnutls_cli])
def test_damage_ends_the_connection(rig, client, place, kind):
    check_refused(rig, client(SUITES[place % len(SUITES)]), kind)


@pytest.mark.parametrize("suite", SUITES)
def test_openssl_asks_for_a_key_update(rig, suite):
    def update(client):
        type_into(client, "K\n")
        wait_for(lambda: "KEYUPDATE" in client.log(), "the key update")

    output = check_echoed(rig, s_client(suite, "-state"), update)
    assert output.count("read server key update") == 1


@pytest.mark.parametrize("suite", SUITES)
def test_gnutls_asks_for_a_key_update(rig, suite):
    def update(client):
        type_into(client, "^rekey^\n")
        wait_for(lambda: "Rekey was completed" in client.log(), "the key update")

    check_echoed(rig, gnutls_cli(suite, "--inline-commands"), update)


@pytest.mark.parametrize("suite", SUITES)
def test_the_client_resumes_with_a_ticket_from_gnutls(suite):
    port = 4433  # gnutls-serv cannot report one that the kernel chose
    with rig_for("xdp-1q-1r") as rig:
        with rig.on_peer():
            server = rig.programs.enter_context(Program(
                ["gnutls-serv", "--echo", "--port", str(port), "--priority", priority(suite),
                 "--x509certfile", pki() / "edwards.pem", "--x509keyfile", pki() / "edwards.key"],
                interactive=True))
        wait_for(lambda: re.search(r"IPv4.*done", server.log()), "gnutls-serv")
        with rig.on_weft():
            done = run(PROGRAMS / "tls_peer", endpoint(rig.peer_ip, port), *rig.options,
                       env={"SSL_CERT_FILE": str(pki() / "root.pem")})
    assert done.stdout == "TLSv1.3 new clean olleh\nTLSv1.3 resumed clean olleh\n"
