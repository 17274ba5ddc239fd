"""What AF_XDP must do on every shape of NIC, with Linux's real drivers."""

from dataclasses import replace

import pytest

from generations import GENERATION, Line, identity
from in_lab import (ECHO, PORT, check_conformance, check_echo_server, check_httpd,
                    reactors_that_answer)
from support import HTTPD, check_echo, get
from xdp_shapes import SHAPES, on_shape


@pytest.fixture(scope="module", params=SHAPES)
def rig(guest, request):
    with on_shape(guest, request.param) as made:
        yield made


def test_the_kernels_own_tcp_works_there(rig):
    """The control: if this fails, the fault is the emulation's."""
    with replace(rig, options=["--driver", "epoll", "--cpus", "0"]).serving(ECHO):
        check_echo(rig.connect((rig.ip, PORT)), 1 << 20)


def test_conformance(rig):
    rig.await_ping()
    check_conformance(rig)


def test_httpd_and_echo(rig):
    rig.await_ping()
    check_httpd(rig).line(msg="ready", mode=rig.shape.mode)
    rig.await_ping()
    check_echo_server(rig)


def test_the_doctor_foresees_the_mode_and_the_host_keeps_its_traffic(rig):
    rig.await_ping()
    status, output = rig.doctor()
    assert status == 0 and f"the mode will be {rig.shape.mode}" in output, output
    with rig.serving(HTTPD) as server:
        ready = server.line(msg="ready", mode=rig.shape.mode)
        assert ready.get("mode_reason", "") in output
        for size in (56, 983, 1472, 8000):
            assert rig.run("ping", "-c1", "-W20", "-s", size, rig.ip).returncode == 0, size
        assert len(set(reactors_that_answer(rig, 20 * rig.shape.reactors))) == rig.shape.reactors
    assert server.counters()["tcp_segments_received"] > 0


def test_a_takeover_fails_no_request(rig):
    def start(reactors):
        server = rig.guest.start(GENERATION, "--listen", f":{PORT}", *rig.options[:4], "--takeover",
                                 "--cpus", f"0-{reactors - 1}")
        rig.programs.enter_context(server).line(msg="ready", mode=rig.shape.mode)
        return server

    rig.await_ping()
    old = start(rig.shape.reactors)
    with Line(rig).under_load(datagrams=False):
        for reactors in (1, rig.shape.reactors):
            new = start(reactors)
            old.line(msg="handed over")
            with rig.connect((rig.ip, PORT)) as client:
                get(client, "/")
                assert old.status() == 0
                assert identity(get(client, "/"))[0] == new.pid
            assert "level=error" not in old.log() and "made new ones" not in new.log()
            old = new
    old.stop()
