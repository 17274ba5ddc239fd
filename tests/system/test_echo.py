"""The whole-server example and weft-echo, against real clients on every driver."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest

from support import (BUILD, CPUS, DRIVERS, HTTPD, KERNEL_DRIVERS, check_echo, endpoint, get, need,
                     port_of, read_reply, receive, reset, rig_fixture, rig_for)
from harness.program import Program, wait_for

ECHO = BUILD / "weft-echo"


rig = rig_fixture(*DRIVERS)


@pytest.fixture(params=KERNEL_DRIVERS)
def kernel(request):
    with rig_for(request.param) as made:
        yield made


def test_the_minimal_server_echoes_nc_and_64_mib(rig):
    need("root")  # for a network in which port 7000 is free and private
    server = rig.start(BUILD / "examples/minimal")
    assert rig.run("nc", "-N", rig.ip, 7000, input="hello\n").stdout == "hello\n"
    check_echo(rig.connect((rig.ip, 7000)), 64 << 20)
    counters = server.stop()
    rig.check_path(counters)
    assert counters.get("tcp_segments_sent", 0) >= ((64 << 20) // 1460 if rig.link else 0)


def test_peers_that_stall_never_read_or_reset_harm_only_themselves(rig):
    server, address = rig.serve(ECHO, "--drain", "100ms")
    with ExitStack() as clients:
        for number in range(60):
            client = clients.enter_context(rig.connect(address))
            client.settimeout(0.02)
            with suppress(TimeoutError):
                client.sendall(bytes(1 if number % 3 == 0 else 32 << 20))
            if number % 3 == 1:
                reset(client)
        check_echo(rig.connect(address), 1 << 20)
        counters = server.stop()
    assert counters["input_pauses"] > 0 and counters["output_waits"] > 0


def test_udp_is_echoed_in_order_for_each_flow(rig):
    server, address = rig.serve(ECHO)
    rig.connect(address).close()  # Linux reorders what it sends while it waits for ARP
    for flow in range(20):
        with rig.socket(socket.SOCK_DGRAM) as client:
            client.connect(address)
            datagrams = [bytes([flow]) * size for size in (*range(20), 1472)]
            for datagram in datagrams:
                client.send(datagram)
            assert [client.recv(2000) for _ in datagrams] == datagrams
    counters = server.stop()
    rig.check_path(counters)
    assert counters["udp_received"] == counters["udp_sent"] == 20 * 21


@pytest.mark.parametrize("family, host", [(socket.AF_INET, "127.0.0.9"), (socket.AF_INET6, "::1")])
def test_a_wildcard_takes_both_families_and_replies_from_the_address_asked(kernel, family, host):
    need("root")
    port = port_of(kernel.start(ECHO, "--listen", ":0"))
    with kernel.on_peer(), socket.socket(family, socket.SOCK_DGRAM) as client:
        check_echo(socket.create_connection((host, port), 20), 1000)
        client.settimeout(20)
        client.sendto(bytes(65000), (host, port))
        data, source = client.recvfrom(65536)
    assert (data, source[:2]) == (bytes(65000), (host, port))


def test_a_unix_socket_replaces_only_a_stale_one_and_is_removed(kernel, tmp_path):
    path = tmp_path / "echo"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    server = kernel.start(ECHO, "--listen", f"unix:{path}")
    assert "in use" in kernel.run(ECHO, "--listen", f"unix:{path}").stderr
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(path))
    check_echo(client, 4 << 20)
    server.stop()
    assert not path.exists()

    path.write_text("precious")
    assert kernel.run(ECHO, "--listen", f"unix:{path}").returncode == 1
    assert path.read_text() == "precious"


def test_descriptors_come_back_however_clients_leave(kernel):
    server, address = kernel.serve(ECHO)
    before = server.descriptors()
    for number in range(300):
        client = kernel.connect(address)
        client.sendall(b"ab")
        if number % 3:
            assert receive(client, 2) == b"ab"
        reset(client) if number % 2 else client.close()
    wait_for(lambda: server.descriptors() == before, "the descriptors")


def test_a_draining_server_leaves_its_successors_unix_socket_alone(kernel, tmp_path):
    path = tmp_path / "httpd"
    old = kernel.start(HTTPD, "--listen", f"unix:{path}")
    with socket.socket(socket.AF_UNIX) as busy:
        busy.connect(str(path))
        get(busy, "/json")
        busy.sendall(b"GET /json HTTP/1.1\r\n")
        time.sleep(0.05)
        old.process.terminate()
        wait_for(lambda: kernel.run("nc", "-zU", path).returncode, "the listener to close")
        kernel.start(HTTPD, "--listen", f"unix:{path}")
    assert old.process.wait(20) == 0 and path.exists()


def test_late_input_does_not_destroy_a_reply_that_is_still_on_its_way(rig):
    _, address = rig.serve(HTTPD)
    with rig.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(address)
        client.sendall(b"PUT /echo HTTP/1.0\r\nContent-Length: 40000\r\n\r\n" + bytes(40000))
        time.sleep(2.3)  # longer than a close waits for a peer that has everything
        client.sendall(b"\r\n")
        assert read_reply(client)[1] == bytes(40000)


def test_udp_on_one_reactor_needs_no_steering():
    need("ebpf")
    with Program([ECHO, "--listen", "127.0.0.1:0", "--cpus", str(CPUS[0]),
                  "--require-ebpf"]) as server:
        assert server.line(msg="ready")["steering"] == "ebpf"


def test_the_proxy_probes_both_peers():
    with rig_for("epoll") as rig:
        _, upstream = rig.serve(ECHO)
        _, address = rig.serve(BUILD / "weft-proxy", "--upstream", endpoint(*upstream))
        with rig.connect(address) as client:
            client.sendall(b"hello")
            assert receive(client, 5) == b"hello"
            ends = f"sport = :{address[1]} or dport = :{upstream[1]}"
            wait_for(lambda: rig.run("ss", "-Htno", ends).stdout.count("keepalive") == 2, "probes")
