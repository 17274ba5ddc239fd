"""What every driver must do against Linux's TCP: each mode by each ending, in both directions."""

import itertools
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (EVERY_SHAPE, KERNEL_DRIVERS, OVER_IPV6, PROGRAMS, endpoint, receive,
                     receive_all, reset, rig_for)

SIZES = {"small": 50 * 20, "bulk": 4 << 20, "pipelined": 50 * 4000, "slow": 1 << 20}
RESULTS = {"close": "0", "half-close": "0", "shutdown": "4", "reset": "ECONNRESET",
           "timeout": "ETIMEDOUT", "cancel": "ECANCELED"}
tags = itertools.count()


@pytest.fixture(scope="module", params=EVERY_SHAPE + OVER_IPV6)
def peer(request):
    with rig_for(request.param) as rig:
        server, address = rig.serve(PROGRAMS / "conformance_peer")
        yield rig, server, address
        rig.check_path(server.stop())


def open_connection(rig, address, direction, receive_buffer):
    own = rig.socket()
    own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    if direction == "accepted":
        own.connect(address)
        return own
    with own, rig.connect(address) as control:
        own.bind((rig.peer_ip, 0))
        own.listen()
        control.sendall(f"dial {endpoint(*own.getsockname()[:2])}\n".encode())
        connection = own.accept()[0]
    connection.settimeout(20)
    return connection


def exchange(connection, mode, data, unread):
    if mode == "small":
        for start in range(0, len(data), 20):
            line = data[start:start + 19].replace(b"\n", b" ") + b"\n"
            connection.sendall(line + (unread if start + 20 == len(data) else b""))
            assert receive(connection, 20) == line
        return
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(connection.sendall, data + unread)
        echoed = b""
        for _ in range(5 if mode == "slow" else 0):
            time.sleep(0.02)
            echoed += connection.recv(3000)
        intact = echoed + receive(connection, len(data) - len(echoed)) == data
        assert intact
        sending.result()


def end(connection, ending):
    if ending == "close":
        assert receive_all(connection) == b""
    elif ending == "half-close":
        connection.shutdown(socket.SHUT_WR)
        assert receive_all(connection) == b"after\n"
    elif ending == "shutdown":
        assert receive_all(connection) == b""
        connection.sendall(b"late")
    elif ending == "reset":
        reset(connection)
    elif ending == "timeout":
        assert receive(connection, 6) == b"after\n"
        connection.sendall(b"still usable\n")
        assert receive_all(connection) == b"still usable\n"
    else:
        connection.sendall(b"!")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


@pytest.mark.parametrize("ending", RESULTS)
@pytest.mark.parametrize("mode", SIZES)
@pytest.mark.parametrize("direction", ["accepted", "connected"])
def test_conformance(peer, direction, mode, ending):
    rig, server, address = peer
    tag = next(tags)
    data = random.Random(tag).randbytes(SIZES[mode])
    with open_connection(rig, address, direction, 8192 if mode == "slow" else 1 << 20) as own:
        own.sendall(f"{mode} {ending} {len(data)} {tag}\n".encode())
        # Input that is never read must not turn the end of the echo into a reset.
        exchange(own, mode, data, b"?" * 300_000 if ending == "close" else b"")
        end(own, ending)
        done = server.line(msg="done", tag=str(tag))
    assert (done["left"], done["result"]) == ("0", RESULTS[ending])


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_a_unix_connect_waits_for_room_in_the_backlog(driver, tmp_path):
    with rig_for(driver) as rig, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen(0)  # which has room for one
        listener.settimeout(20)
        server, address = rig.serve(PROGRAMS / "conformance_peer")
        for _ in range(5):
            control = rig.programs.enter_context(rig.connect(address))
            control.sendall(f"dial unix:{tmp_path}/s\n".encode())
        time.sleep(0.1)  # for four of them to find it full
        for tag in range(5):
            with listener.accept()[0] as accepted:
                accepted.sendall(b"slow close 0 %d\n" % tag)
                server.line(msg="done", tag=str(tag))
