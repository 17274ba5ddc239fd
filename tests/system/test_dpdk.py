"""What depends on the DPDK device: offloads, receive interrupts, and sleeping."""

import json
import socket
import time

import pytest

from support import (BUILD, CPUS, HTTPD, NULL_DEVICE, PEER_IP6, WEFT_IP6, Rig, check_datagrams,
                     check_echo, need, rig_for, run)
from harness import rigs
from harness.program import Program

SO_RCVBUFFORCE = 33


def test_a_device_that_finishes_and_checks_checksums():
    need("dpdk", "root")
    rig = Rig(["--driver", "dpdk", "--device", "net_tap0,iface=tap0", "--cpus", str(CPUS[0]),
               "--ip", f"{rigs.WEFT_IP}/16,{WEFT_IP6}/64"])
    with rig.programs:
        server = rig.start(BUILD / "weft-echo", "--listen", ":7000")
        for ip, own in ((rigs.WEFT_IP, f"{rigs.PEER_IP}/16"), (WEFT_IP6, f"{PEER_IP6}/64")):
            run("ip", "address", "add", own, "dev", "tap0", "nodad", check=True)
            check_echo(rig.connect((ip, 7000)), 1 << 20)
            check_datagrams(rig, (ip, 7000))
        assert "promiscuity 0" in run("ip", "-details", "link", "show", "tap0").stdout
        assert server.stop()["tcp_segments_sent"] > 1400


def test_af_packet_sends_the_end_of_a_burst_that_its_socket_had_no_room_for():
    with rig_for("dpdk-1q-1r") as rig, rig.socket(socket.SOCK_DGRAM) as client:
        rig.link.weft.run("tc qdisc add dev weft0 root tbf rate 8mbit burst 10k limit 10m")
        rig.options[rig.options.index("--device") + 1] += ",qdisc_bypass=0"
        client.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
        client.connect(rig.serve(BUILD / "weft-echo")[1])
        for count in (1, 800):  # the first finds the neighbours
            for _ in range(count):
                client.send(bytes(1000))
            assert [client.recv(2000) for _ in range(count)] == [bytes(1000)] * count


@pytest.mark.alone
def test_receive_interrupts_wake_a_sleeping_reactor(tmp_path):
    need("dpdk", "root", "two CPUs")
    path = tmp_path / "vhost"
    with rigs.free_hugepages(80), Program([
            HTTPD, "--listen", f"{rigs.WEFT_IP}:80", "--cpus", str(CPUS[0]), "--driver", "dpdk",
            "--device", f"net_vhost0,iface={path}", "--ip", f"{rigs.WEFT_IP}/16"]) as server:
        server.line(msg="ready")
        done = run(BUILD / "weft-bench", "http", f"http://{rigs.WEFT_IP}/sleep?ms=20", "--json",
                   "--connections", "1", "--duration", "1s", "--cpus", CPUS[1], "--driver", "dpdk",
                   "--device", f"net_virtio_user0,path={path}", "--ip", f"{rigs.PEER_IP}/16")
        assert done.returncode == 0, done.stderr + server.log()
    requests = json.loads(done.stdout)["requests"]
    sleeps = int(done.stderr.split("sleeps=")[1].split()[0])
    # Backing off would take twenty or more sleeps for each wait of 20 ms.
    assert "mode=interrupts" in done.stderr and requests > 5 and sleeps < 10 * requests


@pytest.mark.parametrize("spin, sleeps", [("100us", True), ("forever", False)])
def test_without_interrupts_it_backs_off_unless_told_to_spin(spin, sleeps):
    need("dpdk")
    with Program([HTTPD, "--listen", "bypass::80", "--cpus", str(CPUS[0]), "--spin", spin,
                  *NULL_DEVICE]) as server:
        assert server.line(msg="ready")["mode"] == "polling"
        time.sleep(0.2)
        assert ("sleeps" in server.stop()) == sleeps


def test_a_memif_peer_that_dies_under_load_does_not_take_the_server_with_it(tmp_path):
    need("dpdk", "two CPUs")
    link = tmp_path / "memif"
    with Program([HTTPD, "--listen", f"{rigs.WEFT_IP}:80", "--cpus", str(CPUS[0]), "--drain", "0",
                  *rigs.memif("server", link, rigs.WEFT_IP)]) as server:
        server.line(msg="ready")
        for _ in range(50):
            with Program([BUILD / "weft-bench", "http", f"{rigs.WEFT_IP}/json",
                          "--cpus", str(CPUS[1]),
                          *rigs.memif("client", link, rigs.PEER_IP)]) as client:
                client.line(msg="ready")
                time.sleep(0.05)
            time.sleep(0.03)  # the server takes one peer at a time
        assert server.stop()["http_requests"] > 0
