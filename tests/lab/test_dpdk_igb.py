"""DPDK's igb driver, on the whole NIC and on a virtual function of it."""

import random
import time

import pytest

from dpdk_lab import ADMIN, await_readyz, bind, dpdk_rig, on_vfio
from in_lab import PORT, check_conformance, check_echo_server, check_httpd, reactors_that_answer
from support import HTTPD, check_http_echo, get
from guest.lab import IGB
from harness.program import parse_log

RECOVERY_SECONDS = 15


def test_the_doctor_and_the_start_agree_that_the_kernel_has_the_nic(guest):
    with dpdk_rig(guest, IGB, IGB.address) as rig:
        status, advice = rig.doctor()
        assert status == 1 and "is bound to igb, not to vfio-pci" in advice
        status, log = guest.attempt(HTTPD, *rig.options)
        assert status == 1 and "vfio-pci" in parse_log(log)[0]["fix"]


class TestPhysicalFunction:
    @pytest.fixture(scope="class", autouse=True)
    def bound(self, guest):
        with on_vfio(guest, IGB):
            yield

    def test_it_serves_with_interrupts_and_segmentation(self, guest):
        with dpdk_rig(guest, IGB, IGB.address) as rig:
            assert rig.doctor()[0] == 0
            server = check_httpd(rig)
            server.line(msg="ready", mode="interrupts", queues="2", rss="yes")
            assert server.counters()["tcp_segmentations"] > 0
            check_echo_server(rig)

    def test_conformance(self, guest):
        with dpdk_rig(guest, IGB, IGB.address, reactors=8) as rig:
            check_conformance(rig)

    def test_eight_reactors_get_their_own_flows(self, guest):
        with dpdk_rig(guest, IGB, IGB.address, reactors=8) as rig, rig.serving(HTTPD) as server:
            assert set(reactors_that_answer(rig, 300)) == set(range(8))
        counters = server.counters()
        assert counters.get("handoffs", 0) < counters["frames_received"] / 100 + 8 * 7

    def test_it_is_out_of_service_while_the_cable_is_out(self, guest):
        with dpdk_rig(guest, IGB, IGB.address) as rig:
            server = rig.start(HTTPD, "--listen", f":{PORT}", "--admin", ADMIN)
            with rig.connect((rig.ip, PORT)) as client:
                guest.set_link(IGB, False)
                try:
                    await_readyz(guest, 503)
                    assert "cable" in server.line(level="error")["fix"]
                finally:
                    guest.set_link(IGB, True)
                await_readyz(guest, 200)
                assert get(client, "/plaintext") == "Hello, World!"
            server.stop()


class TestVirtualFunction:
    @pytest.fixture(scope="class")
    def function(self, guest):
        device = f"/sys/bus/pci/devices/{IGB.address}"
        guest.run(f"set -e; ip link set {IGB.name} up; echo 0 >{device}/sriov_drivers_autoprobe;"
                  f"echo 1 >{device}/sriov_numvfs")
        address = guest.run(f"basename $(readlink {device}/virtfn0)").strip()
        bind(guest, address, "vfio-pci")
        yield address
        guest.run(f"echo 0 >{device}/sriov_numvfs; ip link set {IGB.name} down")

    def test_it_serves(self, guest, function):
        with dpdk_rig(guest, IGB, function) as rig:
            assert rig.doctor()[0] == 0
            check_httpd(rig)
            check_echo_server(rig)

    def test_conformance(self, guest, function):
        with dpdk_rig(guest, IGB, function, reactors=8) as rig:
            check_conformance(rig)

    @pytest.mark.short
    def test_it_serves_again_after_its_physical_function_is_reset(self, guest, function):
        with dpdk_rig(guest, IGB, function) as rig:
            server = rig.start(HTTPD, "--listen", f":{PORT}", "--admin", ADMIN)
            try:
                with rig.connect((rig.ip, PORT)) as client:
                    for seed in range(2):
                        assert get(client, "/plaintext") == "Hello, World!"
                        guest.run(f"ip link set {IGB.name} down")
                        await_readyz(guest, 503)
                        guest.run(f"ip link set {IGB.name} up")
                        reset_at = time.monotonic()
                        rig.await_ping()
                        assert time.monotonic() - reset_at < RECOVERY_SECONDS
                        check_http_echo(client, random.Random(seed).randbytes(200_000))
                await_readyz(guest, 200)
                server.line(msg="the port has been reset")
                server.stop()
            finally:
                print(server.log())
