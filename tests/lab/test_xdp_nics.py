"""What particular NICs and bonds demand of AF_XDP."""

import random
import socket
from contextlib import ExitStack

import pytest

from in_lab import ECHO, PORT, check_echo_server, check_httpd, reactors_that_answer
from support import BUILD, HTTPD, check_echo, check_http_echo, get, receive
from guest import lab
from harness.program import parse_log, wait_for
from xdp_shapes import on_shape

PROXY = BUILD / "weft-proxy"


def share_handed_off(counters):
    return counters.get("handoffs", 0) / counters["frames_received"]


@pytest.fixture
def igb(guest):
    with on_shape(guest, "igb") as rig:
        yield rig


@pytest.mark.short
@pytest.mark.parametrize("name", ["igb", "virtio", "active-backup", "vlan"])
def test_it_serves_and_the_host_keeps_its_long_frames(guest, name):
    with on_shape(guest, name) as rig, rig.serving(HTTPD) as server:
        server.line(msg="ready", mode=rig.shape.mode)
        assert rig.run("ping", "-c1", "-W20", "-s", 1472, rig.ip).returncode == 0
        with rig.connect((rig.ip, PORT)) as client:
            for size in (959, 300_000):
                check_http_echo(client, random.Random(size).randbytes(size))
    rig.check_path(server.counters())


@pytest.mark.parametrize("mode, shown", [("copy", "native,copy"), ("generic", "generic,copy")])
def test_a_safer_mode_can_be_asked_for(igb, mode, shown):
    check_echo_server(igb, "--xdp-mode", mode).line(msg="ready", mode=shown)


def test_new_connections_follow_the_nic_after_ethtool_changes_its_hash(igb):
    key = ":".join(f"{byte:02x}" for byte in random.Random(1).randbytes(40))
    with ExitStack() as stack:
        stack.callback(igb.guest.run, "ethtool -X igb default")
        with igb.serving(HTTPD) as server:
            server.line(msg="ready", rss="yes")
            old = [stack.enter_context(igb.connect((igb.ip, PORT))) for _ in range(8)]
            owners = [get(client, "/reactor") for client in old]
            igb.guest.run(f"ethtool -X igb hkey {key} weight 1 5 1 3 2 1 4 1")
            assert len(set(reactors_that_answer(igb, 600))) == 8
            assert [get(client, "/reactor") for client in old] == owners
            for client in old:
                client.close()
    assert 0 < share_handed_off(server.counters()) < 0.02
    assert "tcp_resets_sent" not in server.counters()


def test_no_frame_of_a_new_connection_in_or_out_is_handed_off_after_ethtool(igb):
    with ExitStack() as stack, igb.socket() as upstream:
        stack.callback(igb.guest.run, "ethtool -X igb default")
        upstream.bind((igb.peer_ip, 0))
        upstream.listen()
        with igb.serving(PROXY, "--upstream", "%s:%d" % upstream.getsockname()) as proxy:
            igb.guest.run("ethtool -X igb weight 4 1 1 3 2 1 1 5; sleep 3")
            for _ in range(200):
                with igb.connect((igb.ip, PORT)) as client, upstream.accept()[0] as accepted:
                    accepted.sendall(b"reply")
                    assert receive(client, 5) == b"reply"
    assert proxy.counters()["connected"] == 200 and share_handed_off(proxy.counters()) < 0.01


def test_udp_stays_where_a_hash_of_addresses_alone_puts_it(igb):
    with igb.serving(ECHO) as server:
        for number in range(200):
            with igb.socket(socket.SOCK_DGRAM) as client:
                client.sendto(b"%d" % number, (igb.ip, PORT))
                assert client.recv(10) == b"%d" % number
    assert share_handed_off(server.counters()) < 0.01


def test_busy_polling_sends_where_sending_has_its_own_vector(igb):
    """igb pairs its vectors only with more than four queues."""
    igb.guest.run("ethtool -L igb combined 1; cd /sys/class/net/igb;"
                  "echo 2 >napi_defer_hard_irqs; echo 200000 >gro_flush_timeout")
    igb.options[-1] = "0"
    try:
        igb.await_ping()
        server = check_echo_server(igb, "--busy-poll")
    finally:
        igb.guest.run("cd /sys/class/net/igb; echo 0 | tee napi_defer_hard_irqs gro_flush_timeout")
    assert "new sockets" not in server.log()


def test_a_stopped_process_does_not_take_the_hosts_traffic_with_it(igb):
    igb.guest.run("ethtool -L igb combined 1")
    igb.options[-1] = "0"
    igb.await_ping()
    with igb.serving(ECHO, "--ring-size", 256) as server, igb.socket(socket.SOCK_DGRAM) as client:
        server.line(msg="ready", mode="native,zero-copy")
        igb.guest.run("kill", "-STOP", server.pid)
        for _ in range(15):
            for _ in range(100):
                client.sendto(b"unread", (igb.ip, PORT))
            assert igb.run("ping", "-c1", "-W20", igb.ip).returncode == 0
        igb.guest.run("kill", "-CONT", server.pid)
        check_echo(igb.connect((igb.ip, PORT)), 200_000)
    assert "new sockets" not in server.log()


def test_a_jumbo_mtu_is_served_in_a_mode_that_takes_it(igb):
    with ExitStack() as stack:
        for host, device in ((igb.guest, "igb"), (igb.host, "peer0")):
            host.run(f"ip link set {device} mtu 9000")
            stack.callback(host.run, f"ip link set {device} mtu 1500")
        igb.await_ping()
        server = check_httpd(igb)
    assert "RX buffer size is too small" in server.line(msg="ready")["mode_reason"]


@pytest.mark.parametrize("name", [pytest.param("active-backup", marks=pytest.mark.short), "lacp"])
def test_connections_survive_the_loss_of_each_member(guest, name):
    with on_shape(guest, name) as rig, rig.serving(HTTPD) as server, ExitStack() as stack:
        clients = [stack.enter_context(rig.connect((rig.ip, PORT))) for _ in range(24)]
        owners = [get(client, "/reactor") for client in clients]
        for member, nic in enumerate(lab.MEMBERS):
            lab.pull_cable(guest, member)
            try:
                wait_for(lambda: "MII Status: down" in guest.run("cat /proc/net/bonding/bond0"),
                         "the bond to notice")
                assert [get(client, "/reactor") for client in clients] == owners
                check_http_echo(clients[0], random.Random(member).randbytes(200_000))
                assert len(set(reactors_that_answer(rig, 20))) > 1
            finally:
                lab.pull_cable(guest, member, plugged=True)
            wait_for(lambda: "MII Status: down" not in guest.run("cat /proc/net/bonding/bond0"),
                     "the member to come back", 60)
    rig.check_path(server.counters())
    assert "tcp_resets_sent" not in server.counters() and "new sockets" not in server.log()


def test_members_may_come_and_go_while_it_runs(guest):
    with on_shape(guest, "active-backup") as rig:
        guest.run("ip link set member1 nomaster")
        rig.await_ping()
        with rig.serving(HTTPD) as server, rig.connect((rig.ip, PORT)) as client:
            server.line(msg="ready", queues="4")
            guest.run("ip link set member1 down; ip link set member1 master bond0")
            server.line(msg="bound new sockets to bond0", queues="8", mode="native,zero-copy")
            wait_for(lambda: "MII Status: down" not in guest.run("cat /proc/net/bonding/bond0"),
                     "the new member", 60)
            guest.run("ip link set member0 nomaster")
            server.line(msg="bound new sockets to bond0", queues="4", mode="native,zero-copy")
            check_http_echo(client, random.Random(1).randbytes(200_000))
    rig.check_path(server.counters())


@pytest.mark.parametrize("name, options, cause", [
    ("active-backup", ["--device", "member0"], "member0 is a member of bond0"),
    ("vlan", ["--device", "vlan0", "--xdp-mode", "zero-copy"], "member0 strips VLAN tags")])
def test_the_doctor_and_the_start_refuse_alike(guest, name, options, cause):
    with on_shape(guest, name) as rig:
        rig.options = ["--driver", "xdp", *options]
        status, output = guest.attempt(HTTPD, *rig.options)
        [message] = parse_log(output)
        assert status == 1 and cause in message["msg"]
        status, output = rig.doctor()
        assert status == 1 and cause in output
