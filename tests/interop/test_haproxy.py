"""weft-httpd --proxy-protocol behind HAProxy."""

import socket
from contextlib import contextmanager

import pytest

from support import HTTPD, endpoint, family_of, get, rig_fixture
from test_tls import identity
from unpacked import unpacked, with_libraries
from harness.program import Program

rig = rig_fixture("io_uring")
CONFIG = """
global
    nbthread 1
    maxconn 16
defaults
    mode tcp
    timeout connect 20s
    timeout client 20s
    timeout server 20s
listen front
    bind fd@{descriptor}
    unique-id-format %ci:%cp
    option httpchk GET /json
    server weft {address} {options}
"""


@contextmanager
def haproxy(rig, scratch, ip, address, options):
    """Yields the address that it listens on."""
    config = scratch / "haproxy.cfg"
    with rig.on_weft(), socket.create_server((ip, 0), family=family_of(ip)) as listener:
        config.write_text(CONFIG.format(descriptor=listener.fileno(), address=endpoint(*address),
                                        options=options))
        with Program([unpacked("usr/sbin/haproxy"), "-db", "-f", config], env=with_libraries(),
                     inherit=[listener.fileno()]) as program:
            try:
                yield listener.getsockname()[:2]
            finally:
                print(program.log())


@pytest.mark.parametrize("ip", ["127.0.0.2", "::1"])
@pytest.mark.parametrize("options", ["send-proxy", "send-proxy-v2",
                                     "send-proxy-v2 proxy-v2-options crc32c,unique-id",
                                     "send-proxy ssl verify none", "send-proxy-v2 ssl verify none"])
def test_the_access_log_has_haproxys_client(rig, tmp_path, options, ip):
    tls = identity("localhost") if "ssl" in options else []
    server, address = rig.serve(HTTPD, "--proxy-protocol", "--access-log", *tls)
    with haproxy(rig, tmp_path, ip, address, options) as front, rig.socket(to=ip) as client:
        client.bind((ip, 0))
        client.connect(front)
        assert get(client, "/plaintext") == "Hello, World!"
        assert server.line(msg="request")["peer"] == endpoint(*client.getsockname()[:2])
    assert "proxy_header_errors" not in server.stop()


@pytest.mark.parametrize("options", ["send-proxy", "send-proxy-v2"])
def test_a_health_check_has_haproxys_own_address(rig, tmp_path, options):
    """In version 2 its command is LOCAL."""
    server, address = rig.serve(HTTPD, "--proxy-protocol", "--access-log")
    with haproxy(rig, tmp_path, rig.ip, address, f"{options} check inter 1s source 127.0.0.3"):
        assert server.line(msg="request", status="200")["peer"].startswith("127.0.0.3:")
    assert "proxy_header_errors" not in server.stop()
