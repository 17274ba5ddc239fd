"""Bad clients and a flapping link, all at once: for ten minutes under `./dev stress`."""

import errno
import random
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support import (HTTPD, STRESS, Rig, check_http_echo, echo_request, need, read_reply, reset,
                     rig_for)
from harness import rigs
from harness.program import wait_for

SECONDS = 600 if STRESS else 2.4
HEAD_TIMEOUT = 10 if STRESS else 1
LINK_IS_DOWN = (errno.ENETUNREACH, errno.EHOSTUNREACH)


@contextmanager
def on_a_veth(driver):
    if "-" in driver:
        with rig_for(driver) as rig:
            yield rig
        return
    need("root", driver)
    with rigs.veth() as link, ExitStack() as programs:
        link.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0")
        yield Rig(["--driver", driver], rigs.WEFT_IP, rigs.PEER_IP, link, programs=programs)


class Crowd:
    """Each kind of client is a method that does one round, and is repeated on its own thread."""

    def __init__(self, rig, address):
        self.rig, self.address = rig, address
        self.ends_at = time.monotonic() + SECONDS
        self.kept = self.connect()

    def connect(self):
        while time.monotonic() < self.ends_at + 20:
            try:
                return self.rig.connect(self.address)
            except OSError as error:
                if error.errno not in LINK_IS_DOWN:
                    raise
                time.sleep(0.01)
        raise TimeoutError("the link stayed down")

    def repeat(self, behave):
        chance, rounds = random.Random(behave.__name__), 0
        while time.monotonic() < self.ends_at:
            behave(chance)
            rounds += 1
            time.sleep(0.002)
        return rounds

    def keep_alive(self, chance):
        check_http_echo(self.kept, chance.randbytes(int(2 ** chance.uniform(0, 17))))

    def churn(self, chance):
        with self.connect() as client:
            check_http_echo(client, chance.randbytes(chance.randrange(2000)))

    def leave_abruptly(self, chance):
        request = echo_request(bytes(chance.randrange(50000)))
        client = self.connect()
        client.sendall(request[:chance.randrange(len(request) * 2)])
        reset(client) if chance.random() < 0.7 else client.close()

    def never_read(self, chance):
        """Fills every buffer on the way. In the long form, half outstay the server's patience."""
        request = echo_request(bytes(60000))
        clients = [self.connect() for _ in range(4)]
        for client in clients:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.settimeout(0.05)
            with suppress(TimeoutError):
                for _ in range(1000):
                    client.sendall(request)
                raise AssertionError("60 MB went in with no reply taken")
        time.sleep(HEAD_TIMEOUT * chance.choice([0.1, 1.6]))
        for client in clients:
            reset(client)

    def drip(self, chance):
        clients = [self.connect() for _ in range(20)]
        for byte in b"GET /" + b"a" * 60:
            for client in clients:
                client.send(bytes([byte]))
            time.sleep(HEAD_TIMEOUT / 10)
            for client in select.select(clients, [], [], 0)[0]:
                assert read_reply(client)[0].startswith("HTTP/1.1 408 ")
                clients.remove(client)
                client.close()
            if not clients:
                return
        raise AssertionError("a head that never ended was not refused")

    def flap(self, chance):
        time.sleep(min(SECONDS / 4, 5))
        host, device = chance.choice([(self.rig.link.weft, "weft0"), (self.rig.link.peer, "peer0")])
        host.run(f"ip link set {device} down; sleep 0.05; ip link set {device} up")


@pytest.mark.parametrize("driver", ["io_uring", "epoll", "xdp-4q-2r", "dpdk-2q-2r"])
def test_healthy_clients_are_served_and_nothing_piles_up(driver):
    with on_a_veth(driver) as rig:
        server, address = rig.serve(HTTPD, "--head-timeout", f"{HEAD_TIMEOUT}s",
                                    "--idle-timeout", f"{HEAD_TIMEOUT + 4}s")
        descriptors = server.descriptors()
        crowd = Crowd(rig, address)
        kinds = [crowd.keep_alive, crowd.churn, crowd.leave_abruptly, crowd.never_read, crowd.drip,
                 crowd.flap]
        with ThreadPoolExecutor(len(kinds)) as pool, crowd.kept:
            running = {kind.__name__: pool.submit(crowd.repeat, kind) for kind in kinds}
            memory = []
            while time.monotonic() < crowd.ends_at:
                memory.append(server.memory_bytes())
                time.sleep(SECONDS / 120)
            rounds = {name: future.result() for name, future in running.items()}
        third = len(memory) // 3
        peaks = [max(memory[start:start + third]) >> 20 for start in (0, third, 2 * third)]
        print(f"{driver}: rounds {rounds}, peak MiB by thirds {peaks}")
        assert min(rounds["keep_alive"], rounds["churn"]) > SECONDS
        assert peaks[2] <= max(peaks[:2]) + 4
        # A reset that a flap swallowed leaves its connection to the server's timeout.
        wait_for(lambda: server.descriptors() <= descriptors, "the descriptors", 40)
        counters = server.stop()
        assert counters["connections_made"] == counters["connections_freed"]
        assert "level=error" not in server.log()
