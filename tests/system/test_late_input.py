"""Input that has arrived, or is on its way, is answered: after a pause, and at a stop."""

import os
import signal
import socket
import ssl
import time
from contextlib import contextmanager

import pytest

from support import (CPUS, HTTPD, KERNEL_DRIVERS, PROGRAMS, endpoint, freeze, get, need, read_reply,
                     receive, receive_all, rig_fixture, rig_for)
from test_tls import identity, trusting

REQUEST = b"GET /plaintext HTTP/1.1\r\nHost: test\r\n\r\n"
rig = rig_fixture(*KERNEL_DRIVERS, "xdp-1q-2r", "dpdk-1q-2r")


def connect_many(rig, address, count):
    return [rig.programs.enter_context(rig.connect(address)) for _ in range(count)]


def count_answered(clients):
    def is_answered(client):
        try:
            return client.recv(4096).endswith(b"Hello, World!")
        except ConnectionResetError:
            return False

    return sum(map(is_answered, clients))


@contextmanager
def bare_acks_dropped(rig):
    rig.link.peer.run("nft add table ip hold",
                      "nft add chain ip hold out '{ type filter hook output priority 0; }'",
                      "nft add rule ip hold out ip length 52 drop")
    yield
    rig.link.peer.run("nft delete table ip hold")


def test_no_timeout_beats_requests_that_arrived_in_a_pause(rig):
    server, address = rig.serve(HTTPD, "--idle-timeout", "1.5s", "--head-timeout", "1.5s")
    clients = connect_many(rig, address, 600 if not rig.link else 200)
    # Every other one is in the middle of a request, so that a fiber waits for it.
    for client in clients[::2]:
        client.sendall(REQUEST[:10])
    get(clients[-1], "/plaintext")
    freeze(server.process)
    for number, client in enumerate(clients):
        client.sendall(REQUEST if number % 2 else REQUEST[10:])
    time.sleep(1.6)
    server.process.send_signal(signal.SIGCONT)
    assert count_answered(clients) == len(clients)


def test_wefts_tcp_does_not_give_up_on_a_peer_whose_ack_arrived_in_a_pause():
    with rig_for("xdp-1q-1r") as rig:
        server, address = rig.serve(PROGRAMS / "application")
        with rig.connect(address) as client:
            get(client, "/thread")
            with bare_acks_dropped(rig):
                assert get(client, "/impatient") == "hurry"
                freeze(server.process)
            client.sendall(b"GET /impatient HTTP/1.1\r\nHost: test\r\n\r\n")
            time.sleep(1.1)
            server.process.send_signal(signal.SIGCONT)
            assert read_reply(client)[1] == b"hurry"


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_requests_that_arrived_before_the_signal_are_answered(driver):
    with rig_for(driver) as rig:
        server, address = rig.serve(HTTPD)
        clients = connect_many(rig, address, 400)
        for client in clients:
            get(client, "/plaintext")
        freeze(server.process)
        clients += connect_many(rig, address, 400)  # these wait in the listener's queue
        for client in clients:
            client.sendall(REQUEST)
        server.process.send_signal(signal.SIGTERM)
        server.process.send_signal(signal.SIGCONT)
        assert count_answered(clients) == len(clients)


class Stop:
    """A server that is then stopped by a signal, or by a takeover."""

    def __init__(self, rig, how, *command):
        self.rig, self.how = rig, how
        self.address = (rig.ip, 8080)
        self.command = [*command, "--listen", endpoint(*self.address)]

    def start(self, *options):
        return self.rig.start(*self.command, *options)

    def stop(self, server):
        if self.how == "takeover":
            self.start("--takeover")
            server.line(msg="handed over")
        else:
            server.process.send_signal(signal.SIGTERM)


STOPS = [("io_uring", "takeover"), ("xdp-4q-2r", "takeover"), ("epoll", "signal")]
LATENESS = {"takeover": 1.5, "signal": 0.5}


class SteppedClient:
    """A TLS client whose messages leave only when the test says."""

    def __init__(self, connection):
        self.connection, self.incoming, self.outgoing = connection, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = trusting().wrap_bio(self.incoming, self.outgoing, server_hostname="localhost")

    def flush(self):
        self.connection.sendall(self.outgoing.read())

    def complete(self, call):
        while True:
            try:
                return call()
            except ssl.SSLWantReadError:
                self.flush()
                data = self.connection.recv(1 << 16)
                assert data, "the server closed the connection"
                self.incoming.write(data)


@pytest.mark.parametrize("name, how", STOPS)
def test_a_late_handshake_and_a_late_first_request_are_answered(name, how):
    with rig_for(name) as rig:
        stop = Stop(rig, how, HTTPD, *identity("localhost"))
        server = stop.start()
        clients = list(map(SteppedClient, connect_many(rig, stop.address, 3)))
        _, unfinished, finished = clients
        for client in (unfinished, finished):
            client.complete(client.tls.do_handshake)
        finished.flush()
        stop.stop(server)
        time.sleep(LATENESS[how])
        for client in clients:
            client.complete(client.tls.do_handshake)
            client.flush()
        time.sleep(0.1)  # so that the handler finds no request behind the handshake
        for client in clients:
            client.tls.write(REQUEST)
            reply = client.complete(client.tls.read)
            assert b"Connection: close" in reply and reply.endswith(b"Hello, World!")
            client.connection.close()
        assert server.process.wait(20) == 0 and server.counters()["http_requests"] == 3


@pytest.mark.parametrize("name, how", STOPS)
def test_an_upgraded_connection_says_goodbye_and_a_new_one_is_answered(name, how):
    with rig_for(name) as rig:
        stop = Stop(rig, how, PROGRAMS / "application")
        server = stop.start()
        silent, upgraded = connect_many(rig, stop.address, 2)
        upgraded.sendall(b"GET /upgrade HTTP/1.1\r\nHost: test\r\n"
                         b"Connection: upgrade\r\nUpgrade: echo\r\n\r\n")
        assert read_reply(upgraded)[0].startswith("HTTP/1.1 101")
        stop.stop(server)
        assert receive(upgraded, 3) == b"bye"
        time.sleep(0.5)
        assert get(silent, "/impatient") == "hurry"
        upgraded.sendall(b"farewell")
        assert receive_all(upgraded) == b"farewell"
        for client in (silent, upgraded):
            client.shutdown(socket.SHUT_WR)
        assert server.process.wait(20) == 0 and "--drain ran out" not in server.log()


def test_a_tcp_handshake_whose_last_ack_is_late_survives_a_takeover():
    with rig_for("xdp-4q-2r") as rig:
        stop = Stop(rig, "takeover", HTTPD)
        server = stop.start()
        with bare_acks_dropped(rig):
            client, = connect_many(rig, stop.address, 1)
            stop.stop(server)
            time.sleep(1.5)
        assert get(client, "/plaintext") == "Hello, World!"


def test_a_client_that_never_speaks_is_waited_for_but_does_not_use_up_the_drain():
    need("two CPUs")
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD, "--drain", "1h", "--steering", "queue")
        # Only the reactor with no fiber of the program's has connections.
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, CPUS[1:])
        try:
            silent, other = connect_many(rig, address, 2)
        finally:
            os.sched_setaffinity(0, cpus)
        assert get(other, "/reactor") == "1\n"
        server.stop()
        assert receive_all(silent) == b""
