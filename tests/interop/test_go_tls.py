"""TLS 1.3 records, which Weft protects itself, against Go's."""

import re
from pathlib import Path

import pytest

from pki import pki
from record_relay import DAMAGE, check_echoed, check_refused
from support import BUILD, PROGRAMS, endpoint, rig_fixture, run
from harness.program import Program, wait_for

rig = rig_fixture("io_uring")


@pytest.fixture(scope="module")
def go_tls():
    program = BUILD / "go_tls"
    done = run("go", "build", "-o", program, Path(__file__).with_name("go_tls.go"),
               env={"CGO_ENABLED": "0", "GOCACHE": str(BUILD / "go-cache")}, seconds=300)
    assert done.returncode == 0, done.stderr
    return program


@pytest.fixture
def client(go_tls):
    return lambda address: [go_tls, "client", endpoint(*address), pki() / "root.pem"]


def test_records_may_be_cut_anywhere(rig, client):
    check_echoed(rig, client)


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_ends_the_connection(rig, client, kind):
    check_refused(rig, client, kind)


def test_the_client_resumes_with_a_ticket_from_go(rig, go_tls):
    with rig.on_peer(), Program([go_tls, "server", pki() / "localhost.pem",
                                 pki() / "localhost.key"], interactive=True) as server:
        address = wait_for(lambda: re.search(r"listening on (\S+)\n", server.log()), "Go")[1]
        done = run(PROGRAMS / "tls_peer", address, *rig.options,
                   env={"SSL_CERT_FILE": str(pki() / "root.pem")})
    assert done.stdout == "TLSv1.3 new clean olleh\nTLSv1.3 resumed clean olleh\n"
