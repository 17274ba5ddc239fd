"""What each NIC's driver does that the others do not, and what goes wrong while it runs."""

import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from model_nic import BOTH_FAMILIES, ECHO, check_few_handoffs, model_rig
from support import (HTTPD, WEFT_IP6, check_datagrams, check_echo, check_http_echo,
                     check_no_spinning, get)
from test_multicast import PORT, V4, V6, Feed
from test_packets import LOCAL_TYPE, PACKETS, raw_socket
from harness.program import parse_log, wait_for
from watched import Watched

RECOVERY_SECONDS = 15


def watch(rig):
    server = Watched(rig, HTTPD, prefix=rig.command())
    rig.program = server.program
    return server


def complaints(program):
    return [line for line in parse_log(program.log()) if line["level"] in ("warning", "error")]


@pytest.mark.parametrize("profile", ["ixgbe", "iavf"], ids=["of 4", "of 8"])
def test_raw_frames_can_be_taken_one_at_a_time_from_a_driver_with_a_smallest_burst(profile):
    with model_rig(profile, reactors=1, link_delay_ms=0) as rig:
        rig.start(*PACKETS, "--mode", "reflect", "--claim", f"ether:{LOCAL_TYPE:x}", "--burst", "1",
                  "--duration", "1m").line(msg="running")
        raw = raw_socket(rig, LOCAL_TYPE)
        rig.run("ping", "-c1", rig.ip, check=True)
        mac = json.loads(rig.link.peer.run(f"ip -json neighbour show {rig.ip}"))[0]["lladdr"]
        header = bytes.fromhex(f"{mac.replace(':', '')} 020000000002 {LOCAL_TYPE:x}")
        for count in range(1, 20):
            payloads = [bytes([number]) * 46 for number in range(count)]
            for payload in payloads:
                raw.send(header + payload)
            assert [raw.recv(2000)[len(header):] for _ in payloads] == payloads


def test_bnxt_is_given_no_more_mbufs_than_it_has_descriptors_for():
    with model_rig("bnxt") as rig:
        _, address = rig.serve(HTTPD)
        with rig.connect(address) as client:
            for seed in range(8):  # until the window allows the largest sends
                check_http_echo(client, random.Random(seed).randbytes(1 << 20))
        assert rig.check_frames()["segmented"] > 0


def test_a_peer_whose_mss_the_device_refuses_costs_the_others_nothing():
    with model_rig("i40e") as rig:
        _, address = rig.serve(ECHO)
        for mss in (88, 200, 255):
            client = rig.socket()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mss)
            client.connect(address)
            check_echo(client, 100_000)
        before = rig.check_frames()["segmented"]
        check_echo(rig.connect(address), 1 << 20)
        assert rig.check_frames()["segmented"] > before


def test_an_ena_that_cannot_make_ipv6_checksums_is_not_asked_to():
    with model_rig("ena-old") as rig:
        rig.start(ECHO, "--listen", ":7000")
        check_datagrams(rig, (WEFT_IP6, 7000))
        rig.check_frames()


@pytest.mark.parametrize("profile", ["gve", "gve-22.11"])
def test_gve_takes_its_network_s_whole_mtu(profile):
    with model_rig(profile, mtu=1460) as rig:
        _, address = rig.serve(ECHO)
        check_datagrams(rig, address, 1460)


def test_six_reactors_serve_on_mana_whose_queue_count_is_a_power_of_two():
    with model_rig("mana", reactors=6) as rig:
        server, address = rig.serve(HTTPD)
        owners = set()
        for _ in range(200):
            with rig.connect(address) as client:
                owners.add(int(get(client, "/reactor")))
        assert owners == set(range(6))
        server.stop()


@pytest.mark.parametrize("profile", ["mlx5", "mana"])
def test_a_frame_that_comes_while_the_interrupt_is_being_armed_does_not_silence_it(profile):
    with model_rig(profile, reactors=1) as rig:
        server, address = rig.serve(HTTPD)
        assert server.line(msg="ready")["mode"] == "interrupts"
        with rig.connect(address) as client:
            rig.tell_model("race")
            get(client, "/sleep?ms=20")  # a timer wakes the reactor, with the interrupt still armed
            for _ in range(5):
                before = rig.tell_model("report")["interrupts"]
                time.sleep(0.1)
                get(client, "/plaintext")
            assert rig.tell_model("report")["interrupts"] > before
        check_no_spinning(server)


def test_i40e_s_last_frames_are_not_left_waiting_for_more():
    with model_rig("i40e") as rig:
        _, address = rig.serve(ECHO)
        for _ in range(5):
            check_datagrams(rig, address)


def test_received_mbufs_may_have_external_buffers():
    with model_rig("mlx5", external_buffers=1, link_delay_ms=0) as rig:
        server = rig.start(ECHO, "--listen", ":7000")
        for ip in BOTH_FAMILIES:
            # These are answered from the frames that they came in.
            assert " 50 received" in rig.run("ping", "-c50", "-i0.002", "-w20", "-s1000", ip).stdout
            check_datagrams(rig, (ip, 7000))
            check_echo(rig.connect((ip, 7000)), 4 << 20)
        rig.check_frames()
        rig.check_path(server.stop())
        assert server.line(msg="model", after="close")["external_buffers"] == "0"


@pytest.mark.parametrize("profile", ["i40e", "iavf", "mlx5", "bnxt", "ena"])
def test_each_kind_of_multicast_filter_admits_the_groups_joined(profile, tmp_path):
    with model_rig(profile, link_delay_ms=0) as rig, ExitStack() as sockets:
        rig.link.peer.run(f"ip address add {V6.host(2)}/64 dev peer0 nodad")
        feed = Feed(rig, "peer0", tmp_path / "control", sockets)
        feed.do("open", 0, f":{PORT}")
        groups = [(family, f"{family.any_source}{number}")
                  for family in (V4, V6) for number in range(1, 10)]
        before = rig.tell_model("report")["flow_restarts"]
        for family, group in groups:
            feed.join(0, family.text(group))
            feed.send(family, group, 0)
        # Every restart of mlx5's flow rules loses frames, of every flow.
        assert rig.tell_model("report")["flow_restarts"] - before <= len(groups)
        feed.finish()


def test_mlx5_leaves_the_host_its_traffic_on_a_port_that_they_share():
    host_ips = ["198.18.0.7", "fd00::7"]
    with model_rig("mlx5", host_tap="host0") as rig:
        rig.link.weft.run("ip link set weft0 arp off", "ip tuntap add host0 mode tap",
                          f"ip address add {host_ips[0]}/16 dev host0",
                          f"ip address add {host_ips[1]}/64 dev host0 nodad",
                          "ip link set host0 up")
        server = rig.start(HTTPD, "--listen", ":80")
        wait_for(lambda: "state UP" in rig.link.weft.run("ip link show host0"), "the tap")
        rig.link.peer.run("ip neighbour flush all")  # so that each address has to be asked for
        for host_ip, ip in zip(host_ips, BOTH_FAMILIES):
            rig.check_kernel_traffic(host_ip)
            with rig.connect((ip, 80)) as client:
                check_http_echo(client, random.Random(0).randbytes(1 << 20))
        check_few_handoffs(rig, server)


def test_ready_is_said_only_once_the_link_is_up():
    with model_rig("ixgbe", link_delay_ms=2000) as rig:
        _, address = rig.serve(ECHO)
        assert rig.tell_model("report")["link_up"]
        check_echo(rig.connect(address), 1000)


def test_a_link_that_goes_down_fails_readyz_until_it_is_back():
    with model_rig("ice") as rig:
        server = watch(rig)
        with rig.connect(server.address) as client:
            rig.tell_model("link-down")
            wait_for(lambda: server.ask("/readyz")[0] == 503, "/readyz to fail")
            rig.tell_model("link-up")
            wait_for(lambda: server.ask("/readyz")[0] == 200, "/readyz to pass")
            assert get(client, "/plaintext") == "Hello, World!"


@pytest.mark.parametrize("profile, resets", [("iavf", 1), ("ena", 1), ("bnxt", 0)])
def test_it_serves_again_after_the_device_fails_and_keeps_its_connections(profile, resets):
    with model_rig(profile) as rig, ExitStack() as stack:
        server = watch(rig)
        clients = [stack.enter_context(rig.connect(server.address)) for _ in range(10)]
        owners = [get(client, "/reactor") for client in clients]
        rig.tell_model("fail")
        wait_for(lambda: not rig.tell_model("report")["failed"], "a reset", RECOVERY_SECONDS)
        assert [get(client, "/reactor") for client in clients] == owners
        with rig.connect(server.address) as client:
            check_http_echo(client, random.Random(0).randbytes(1 << 20))
        assert rig.check_frames()["resets"] == resets and complaints(server.program)
        wait_for(lambda: server.ask("/readyz")[0] == 200, "/readyz to pass")
        check_no_spinning(server.program)
        server.program.stop()


def test_resets_in_the_middle_of_transfers_lose_no_byte_and_no_mbuf():
    with model_rig("iavf") as rig, ThreadPoolExecutor() as pool:
        server, address = rig.serve(ECHO, "--ring-size", "4096")  # a leak would soon show
        for resets in range(1, 6):
            before = rig.tell_model("report")["received"]
            echo = pool.submit(check_echo, rig.connect(address), 4 << 20)
            wait_for(lambda: rig.tell_model("report")["received"] > before + 100, "traffic")
            rig.tell_model("fail")
            echo.result()
            wait_for(lambda: rig.tell_model("report")["resets"] == resets, "the reset")
        assert rig.check_frames()["no_mbuf"] == 0
        server.stop()


@pytest.mark.parametrize("profile", ["mlx5", "mana"])
def test_a_device_that_is_gone_for_good_fails_readyz_and_is_logged(profile):
    with model_rig(profile) as rig:
        server = watch(rig)
        rig.tell_model("fail")
        wait_for(lambda: server.ask("/readyz")[0] == 503, "/readyz to fail", RECOVERY_SECONDS)
        wait_for(lambda: any("fix" in line for line in complaints(server.program)), "the fix")
        server.program.stop()
