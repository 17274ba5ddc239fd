"""Weft in the lab's guest, and the checks that each shape of NIC must pass."""

import itertools
import random
from contextlib import contextmanager
from dataclasses import dataclass

import test_conformance as conformance
from support import (BUILD, HTTPD, PEER_IP6, PROGRAMS, WEFT_IP6, Rig, check_datagrams, check_echo,
                     check_http_echo, get)
from guest.machine import Guest
from harness.program import wait_for
from harness.rigs import PEER_IP, WEFT_IP

ECHO = BUILD / "weft-echo"
PORT = 8080


@dataclass
class LabRig(Rig):
    """Its programs run in the guest, and its sockets are on `host`, at the cable's other end."""

    guest: Guest = None

    def launch(self, *command):
        return self.programs.enter_context(self.guest.start(*command, *self.options))

    def start(self, *command):
        program = self.launch(*command)
        program.line(msg="ready")
        return program

    def check_path(self, counters):
        assert counters["tcp_segments_received"] > 0 and counters["tcp_segments_sent"] > 0
        assert not {"frames_bad_checksum", "frames_malformed"} & counters.keys()

    @contextmanager
    def serving(self, program, *options):
        """On PORT in both families. It must stop cleanly, and log no error."""
        server = self.start(program, "--listen", f":{PORT}", *options)
        try:
            yield server
            server.stop()
        finally:
            print(server.log())
        assert "level=error" not in server.log()

    def await_ping(self):
        wait_for(lambda: self.run("ping", "-c1", "-W1", self.ip).returncode == 0, "a ping", 60)

    def doctor(self):
        """Its status and its output."""
        return self.guest.attempt("env", f"LD_LIBRARY_PATH={BUILD}", BUILD / "weft",
                                  "doctor", *self.options)


@contextmanager
def lab_rig(guest, nic, options):
    """`nic` is the one whose cable ends at the peer."""
    peer = guest.peers[nic]
    peer.run(f"ip address replace {PEER_IP6}/64 dev peer0 nodad", "ip neighbour flush dev peer0")
    rig = LabRig(list(options), WEFT_IP, PEER_IP, host=peer, guest=guest)
    with rig.programs:
        yield rig


def check_conformance(rig, *options):
    """All of the conformance suite, on one server."""
    server, address = rig.serve(PROGRAMS / "conformance_peer", *options)
    for case in itertools.product(["accepted", "connected"], conformance.SIZES,
                                  conformance.RESULTS):
        print(*case)
        conformance.test_conformance((rig, server, address), *case)
    rig.check_path(server.stop())
    return server


def check_httpd(rig, *options):
    """Bodies on both sides of each frame size that a driver may cut at. Returns the server."""
    with rig.serving(HTTPD, *options) as server:
        for ip in (WEFT_IP, WEFT_IP6):
            with rig.connect((ip, PORT)) as client:
                assert get(client, "/plaintext") == "Hello, World!"
                for size in (1, 900, 1100, 1448, 3000, 70_000, 500_000):
                    check_http_echo(client, random.Random(size).randbytes(size))
    rig.check_path(server.counters())
    return server


def check_echo_server(rig, *options):
    with rig.serving(ECHO, *options) as server:
        for ip in (WEFT_IP, WEFT_IP6):
            check_echo(rig.connect((ip, PORT)), 2 << 20)
        check_datagrams(rig, (WEFT_IP, PORT))
    rig.check_path(server.counters())
    return server


def reactors_that_answer(rig, count):
    """The reactor for each of `count` new connections to weft-httpd."""
    def ask():
        with rig.connect((rig.ip, PORT)) as client:
            return int(get(client, "/reactor"))

    return [ask() for _ in range(count)]
