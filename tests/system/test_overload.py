"""The limits, from outside."""

import socket

import pytest

from support import BUILD, CPUS, DRIVERS, HTTPD, get, port_of, read_reply, rig_for
from harness.program import Program

REQUEST = b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n"


def status_of(client):
    return int(read_reply(client)[0].split()[1])


def test_http_answers_503_to_what_waited_too_long_and_keeps_the_connection():
    with Program([BUILD / "bench/busy-server", "--listen", "127.0.0.1:0", "--work", "200ms",
                  "--shed-after", "100ms", "--cpus", str(CPUS[0])]) as server:
        address = ("127.0.0.1", port_of(server))
        with socket.create_connection(address, 20) as client:
            client.sendall(REQUEST % b"/")
            assert status_of(client) == 200
            clients = [socket.create_connection(address, 20) for _ in range(20)]
        for client in clients:
            client.sendall(REQUEST % b"/")
        statuses = [status_of(client) for client in clients]
        assert set(statuses) == {200, 503}
        assert get(clients[statuses.index(503)], "/") == "Hello, World!"
        for client in clients:
            client.close()
        assert server.stop()["shed"] == statuses.count(503)


def test_http_answers_503_past_the_limit_on_fibers():
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD, "--cpus", str(CPUS[0]), "--max-fibers", "2")
        with rig.connect(address) as first, rig.connect(address) as second:
            get(first, "/json")
            get(second, "/json")
            first.sendall(REQUEST % b"/json" + REQUEST % b"/sleep?ms=500")
            assert status_of(first) == 200
            second.sendall(REQUEST % b"/json")
            assert (status_of(second), status_of(first)) == (503, 200)
            get(second, "/json")


@pytest.mark.parametrize("driver", DRIVERS)
def test_connections_past_the_limit_are_reset_and_the_rest_are_served(driver):
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD, "--max-connections", "3")
        served = []
        for _ in range(12):
            try:
                served.append(rig.connect(address))
                get(served[-1], "/json")
            except (ConnectionResetError, BrokenPipeError):
                served = [client for client in served if is_served(client)]
        assert 3 <= len(served) <= 3 * len(CPUS)
        assert server.stop()["connections_refused"] == 12 - len(served)


def is_served(client):
    try:
        return bool(client.getpeername() and get(client, "/json"))
    except OSError:
        client.close()
        return False
