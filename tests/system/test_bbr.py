"""Weft's BBR sends to Linux through a router that loses and delays."""

import pytest

from support import need
from harness import goodput, rigs


@pytest.mark.parametrize("delay_ms", [0, 20])
@pytest.mark.parametrize("driver", ["xdp", "dpdk"])
def test_every_byte_arrives_under_loss(driver, delay_ms):
    need("root", driver)
    with rigs.routed(delay_ms) as path, goodput.server_on(path, driver, 4, "bbr") as server:
        path.lose(5, spare_syns=True)
        lines = goodput.transfer(path, server, 4, "send", 4, 1_000_000)
        assert [int(line["bytes"]) for line in lines] == [1_000_000] * 4
        assert server.stop()["tcp_fast_retransmits"] > 0


def test_the_benchmarks_linux_uses_bbr_too():
    need("root")
    with rigs.routed() as path, goodput.server_on(path, "linux", 4, "bbr"):
        assert "congctl bbr" in path.weft.run(f"ip route get {rigs.ROUTED_PEER[4]}")
