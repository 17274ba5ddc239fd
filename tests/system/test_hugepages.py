"""Connections on hugepages, on every driver, and what happens when there are too few."""

import re
from pathlib import Path

import pytest

from support import (BUILD, CPUS, HTTPD, KERNEL_DRIVERS, check_echo, check_one_message, get, need,
                     rig_for, run)
from harness import rigs
from harness.program import Program

pytestmark = pytest.mark.alone


def hugepages_of(program):
    status = Path(f"/proc/{program.process.pid}/status").read_text()
    return int(re.search(r"HugetlbPages:\s+(\d+) kB", status)[1]) // 2048


def pages_needed(rig):
    """By the message that it gives when there are none."""
    with rigs.free_hugepages(0), rig.on_weft():
        done = run(HTTPD, "--listen", f"{rig.ip}:0", "--hugepages", "on", *rig.options)
    check_one_message(done, 1, "hugepages of 2 MiB", "hugepage limit")
    return int(re.search(r"cannot get (\d+)", done.stderr)[1])


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-4q-2r", "dpdk-2q-2r"])
def test_as_many_as_it_asks_for_hold_the_connections_too(driver):
    need("root")
    with rig_for(driver) as rig, rigs.free_hugepages(pages_needed(rig)):
        server, address = rig.serve(HTTPD, "--hugepages", "on")
        assert server.line(msg="ready")["hugepages"] == "on"
        idle = hugepages_of(server)
        with rig.connect(address) as client:
            assert get(client, "/plaintext") == "Hello, World!"
            assert hugepages_of(server) >= idle + 2  # the connection, and its reply
        assert "hugepage_shortages" not in server.stop()


@pytest.mark.parametrize("lack, outcome", [(1, "partly"), (9, "off")])
def test_too_few_give_one_message_at_start(lack, outcome):
    need("root", "two CPUs")
    with rig_for("epoll") as rig:
        needed = pages_needed(rig)
        with rigs.free_hugepages(needed - lack):
            check_one_message(run(HTTPD, "--listen", f"{rig.ip}:0", "--hugepages", "on"), 1,
                              f"cannot get {needed} hugepages")
            server, address = rig.serve(BUILD / "weft-echo")
            assert server.line(msg="ready")["hugepages"] == outcome
            check_echo(rig.connect(address), 1 << 20)
            server.stop()
            assert server.log().count("hugepages of 2 MiB") == 1


def test_running_out_under_load_is_said_once_and_loses_nothing():
    need("root")
    with rig_for("epoll") as rig, rigs.free_hugepages(pages_needed(rig)):
        server, address = rig.serve(BUILD / "weft-echo", "--hugepages", "on")
        (rigs.HUGEPAGES / "nr_hugepages").write_text("0")  # those in use stay
        for size in (100, 1 << 20):
            check_echo(rig.connect(address), size)
        assert server.stop()["hugepage_shortages"] >= 2
        assert server.log().count("hugepages ran out") == 1


def test_a_large_connection_table_is_on_hugepages(tmp_path):
    """Nothing else that it maps is two pages long."""
    need("root", "dpdk", "two CPUs")
    link = tmp_path / "memif"
    with rigs.free_hugepages(200), Program([
            HTTPD, "--listen", f"{rigs.WEFT_IP}:80", "--cpus", str(CPUS[0]), "--hugepages", "on",
            *rigs.memif("server", link, rigs.WEFT_IP)]) as server:
        server.line(msg="ready")
        with Program([BUILD / "weft-bench", "hold", f"{rigs.WEFT_IP}:80", "--connections", "140000",
                      "--duration", "60s", "--cpus", str(CPUS[1]), "--hugepages", "off",
                      *rigs.memif("client", link, "198.18.0.2-198.18.0.9")]) as client:
            client.line(msg="holding")
            maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    spans = re.findall(r"^(\w+)-(\w+) .*anon_hugepage", maps, re.MULTILINE)
    assert [int(end, 16) - int(start, 16) for start, end in spans].count(4 << 20) == 1
