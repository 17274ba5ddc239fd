"""One owner for every flow on the bypass drivers, and weft-proxy on every driver."""

import random
import socket
from collections import Counter
from contextlib import ExitStack

import pytest

from support import (BUILD, EVERY_SHAPE, HTTPD, KERNEL_DRIVERS, PROGRAMS, check_echo,
                     check_unreachable, get, need, port_of, receive, receive_all, reset,
                     rig_fixture, rig_for)
from harness import rigs
from harness.program import Program

PROXY = BUILD / "weft-proxy"
TWO_REACTORS = [shape for shape in EVERY_SHAPE if shape.endswith("2r")]


rig = rig_fixture(*TWO_REACTORS)


def start_on_peer(rig, program):
    with rig.on_peer():
        command = [program, "--listen", f"{rig.peer_ip}:0", "--driver", "epoll", "--spin", "0"]
        return f"{rig.peer_ip}:{port_of(rig.programs.enter_context(Program(command)))}"


@pytest.mark.parametrize("shape", KERNEL_DRIVERS + TWO_REACTORS)
def test_the_proxy_relays_1000_connections_on_two_reactors_with_no_reset(shape):
    need("two CPUs")
    with rig_for(shape) as rig, ExitStack() as stack:
        proxy, address = rig.serve(PROXY, "--upstream", start_on_peer(rig, BUILD / "weft-echo"))
        assert proxy.line(msg="ready")["reactors"] == "2"
        clients = [stack.enter_context(rig.connect(address)) for _ in range(1000)]
        for number, client in enumerate(clients):
            client.sendall(random.Random(number).randbytes(3000))
        for number, client in enumerate(clients):
            assert receive(client, 3000) == random.Random(number).randbytes(3000)
            client.shutdown(socket.SHUT_WR)
        assert not any(receive_all(client) for client in clients)
        check_echo(rig.connect(address), 8 << 20)
        counters = proxy.stop()
    rig.check_path(counters)
    assert counters["accepted"] == counters["connected"] == 1001
    assert not {"tcp_resets_sent", "tcp_resets_received"} & counters.keys()
    assert ("handoffs" in counters) == bool(rig.link)


@pytest.mark.parametrize("shape", ["io_uring", "xdp-4q-2r"])
def test_the_proxy_passes_resets_on(shape):
    with rig_for(shape) as rig, rig.socket() as upstream:
        upstream.bind((rig.peer_ip, 0))
        _, address = rig.serve(PROXY, "--upstream", "%s:%d" % upstream.getsockname())
        with pytest.raises(ConnectionResetError), rig.connect(address) as refused:
            refused.recv(1)
        upstream.listen()
        for order in (1, -1):
            first, second = [rig.connect(address), upstream.accept()[0]][::order]
            first.sendall(b"a")
            assert second.recv(1) == b"a"
            reset(first)
            with second, pytest.raises(ConnectionResetError):
                second.recv(1)


def connect_to_both_reactors(rig, address, stack):
    clients = [stack.enter_context(rig.connect(address)) for _ in range(100)]
    owners = [get(client, "/reactor") for client in clients]
    assert min(Counter(owners).values()) > 20 and len(set(owners)) == 2
    return clients, owners


def test_flows_keep_their_owner_when_their_packets_change_queue():
    with rig_for("xdp-4q-2r") as rig, ExitStack() as stack:
        server, address = rig.serve(HTTPD)
        clients, owners = connect_to_both_reactors(rig, address, stack)
        for queues in (1, 3, 4):
            rig.link.peer.run(f"ethtool -L peer0 tx {queues}")
            assert [get(client, "/reactor") for client in clients] == owners
        counters = server.stop()
    assert counters["handoffs"] > 100 and "tcp_resets_sent" not in counters


def test_a_frame_that_another_reactor_sends_is_counted_once():
    with rig_for("xdp-1q-2r") as rig, ExitStack() as stack:
        server, address = rig.serve(HTTPD)
        connect_to_both_reactors(rig, address, stack)
        counters = server.stop()
    assert counters["frames_sent"] == counters["tcp_segments_sent"]


def test_every_reactor_follows_a_neighbor_to_its_new_mac(rig):
    _, address = rig.serve(HTTPD)
    with ExitStack() as stack:
        clients, owners = connect_to_both_reactors(rig, address, stack)
        rig.link.peer.run("ip link set peer0 address 02:00:00:00:00:77")
        assert [get(client, "/reactor") for client in clients] == owners


def test_each_reactor_connects_with_empty_caches_and_no_retry(rig):
    with rig.on_peer(), socket.create_server((rig.peer_ip, 9), backlog=2000) as listener:
        program = rig.start(PROGRAMS / "scenario", "connect-many")
        program.line(msg="done")
        assert len({listener.accept()[1] for _ in range(2000)}) == 2000
    assert program.log().count("msg=connected timeouts=0\n") == 2
    assert program.stop()["connected"] == 2000


def test_an_icmp_error_reaches_the_reactor_that_connected(rig):
    rig.link.peer.run("nft add table ip wall", "nft 'add chain ip wall in { type filter hook "
                      "input priority 0; tcp dport 80 reject with icmp host-unreachable; }'",
                      "echo 0 >/proc/sys/net/ipv4/icmp_ratelimit")
    check_unreachable(rig, f"{rig.peer_ip}:80")


@pytest.mark.parametrize("upstream", ["127.0.0.1", "192.0.2.1", f"kernel:{rigs.WEFT_IP}"])
def test_what_is_not_routed_through_the_device_goes_by_the_kernel(rig, upstream):
    rig.link.weft.run("ip address add 192.0.2.1/32 dev lo",
                      f"ip address add {rig.ip}/32 dev lo")
    if "xdp" in rig.options:
        rig.link.weft.run(f"ip route add default via {rig.peer_ip}")
    with rig.on_weft(), socket.create_server(("", 80)) as listener:
        _, address = rig.serve(PROXY, "--upstream", f"{upstream}:80")
        listener.settimeout(20)
        with rig.connect(address) as client, listener.accept()[0] as accepted:
            client.sendall(b"across")
            assert receive(accepted, 6) == b"across"


def test_every_reactor_resets_what_it_could_not_deliver_by_the_end(rig):
    server, address = rig.serve(BUILD / "weft-echo", "--drain", "0")
    with ExitStack() as stack:
        clients = [stack.enter_context(rig.socket()) for _ in range(12)]
        for client in clients:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(address)
            client.sendall(bytes(50_000))
            assert client.recv(1)
        server.stop()
        for client in clients:
            with pytest.raises(ConnectionResetError):
                receive_all(client)
