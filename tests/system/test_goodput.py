"""Every byte crosses a router that loses, delays and narrows, between Weft's TCP and Linux's."""

import socket
import struct

import pytest

from support import BUILD, need, run
from harness import goodput, rigs
from harness.program import Program

STREAMS = 4

every_version = pytest.mark.parametrize("version", [4, 6])
both_directions = pytest.mark.parametrize("direction", goodput.DIRECTIONS)


@pytest.fixture(params=["xdp", "dpdk"])
def driver(request):
    need("root", request.param)
    return request.param


def check_transfer(path, server, version, direction, size):
    lines = goodput.transfer(path, server, version, direction, STREAMS, size)
    assert [int(line["bytes"]) for line in lines] == [size] * STREAMS
    counters = server.stop()
    assert counters["frames_received"] > 0 and "frames_bad_checksum" not in counters
    return counters


@every_version
@both_directions
@pytest.mark.parametrize("loss_percent, delay_ms, size", [(1, 0, 2_000_000), (5, 20, 200_000)])
def test_loss_and_delay(driver, version, direction, loss_percent, delay_ms, size):
    with rigs.routed(delay_ms) as path, goodput.server_on(path, driver, version) as server:
        path.lose(loss_percent, spare_syns=True)
        check_transfer(path, server, version, direction, size)
        assert sum(path.drops()) > 0


@every_version
def test_a_narrow_link_that_the_router_reports(driver, version):
    with rigs.routed() as path, goodput.server_on(path, driver, version) as server:
        path.narrow(1300)
        assert check_transfer(path, server, version, "send", 1_000_000)["icmp_errors"] > 0


@every_version
def test_a_narrow_link_that_is_a_black_hole(driver, version):
    with rigs.routed() as path, goodput.server_on(path, driver, version) as server:
        path.narrow(1300)
        path.drop_icmp_errors()
        counters = check_transfer(path, server, version, "send", 1_000_000)
        assert sum(path.drops()) > 0 and "icmp_errors" not in counters


@pytest.mark.parametrize("ip", rigs.ROUTED_WEFT.values())
def test_the_rig_delays_and_runs_cubic(ip):
    need("root")
    with rigs.routed(20) as path:
        path.address_weft()
        summary = path.peer.run(f"ping -q -c3 -i0.05 {ip}")
        assert float(summary.partition("mdev = ")[2].split("/")[0]) >= 20
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        with (path.weft.entered(), socket.create_server((ip, 7000), family=family) as listener,
              path.peer.entered(), socket.create_connection((ip, 7000), 20) as client,
              listener.accept()[0] as accepted):
            for end in (client, accepted):
                assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 5) == b"cubic"


def test_bytes_that_are_not_the_pattern_are_noticed():
    with Program([BUILD / "bench/stream-weft", "127.0.0.1:0"]) as server:
        ip, port = server.line(msg="ready")["listen"].split(":")
        assert run(BUILD / "bench/stream-linux", ip, port, "send", 1, 1000, 20).returncode == 0
        assert server.line(msg="received")["bytes"] == "1000"
        with socket.create_connection((ip, int(port)), 20) as client:
            client.sendall(struct.pack("4Q", False, 1000, 10**9, 0) + bytes(1000))
            assert server.line(level="error")["msg"] == "wrong bytes"
