"""examples/chat.c, with its members spread over the reactors."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import BUILD, receive, receive_all, rig_for
from test_tls import identity, secure
from harness.program import parse_log


@pytest.fixture(params=["io_uring", "xdp-4q-2r"])
def chat(request):
    """The server, and a function that makes a client. Shutdown must not need the drain."""
    with rig_for(request.param) as rig:
        server, address = rig.serve(BUILD / "examples/chat-example", *identity("localhost"),
                                    "--drain", "1h")
        yield server, lambda: rig.programs.enter_context(secure(rig, address))
        rig.check_path(server.counters())
        assert [line for line in parse_log(server.log()) if line["level"] == "error"] == []


def hear(client, text):
    assert receive(client, len(text)) == text


def enter(connect, room, names):
    members = []
    for name in names:
        members.append(connect())
        members[-1].sendall(b"%s %s\n" % (name, room))
        for member in members:
            hear(member, name + b" joined\n")
    return members


def test_a_room_hears_its_own_lines_in_one_order_and_then_a_clean_end(chat):
    server, connect = chat
    names = [b"m%d" % i for i in range(10)]
    members = enter(connect, b"hall", names)
    (outsider,) = enter(connect, b"attic", [b"o"])
    for member in members:
        member.sendall(b"".join(b"%d\r\n" % i for i in range(10)) + b"unfinished")
    (heard,) = {receive(member, 100 * len(b"m0: 0\n")) for member in members}
    for name in names:
        assert [line for line in heard.splitlines() if line.startswith(name)] == [
            b"%s: %d" % (name, i) for i in range(10)]
    server.stop()
    assert {receive_all(client) for client in [outsider, *members]} == {b""}


def test_a_bad_first_line_gets_the_usage_and_an_endless_one_a_reset(chat):
    server, connect = chat
    client = connect()
    for line in (b"\n", b"ann\n", b"ann two rooms\n", b"a" * 32 + b" hall\n"):
        client.sendall(line)
        hear(client, b"Send NAME ROOM, with a name of up to 31 bytes\n")
    client.sendall(b"  ann\thall \r\n")
    hear(client, b"ann joined\n")
    client.sendall(b"x" * 1024)
    with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
        client.recv(1)
    server.stop()


def test_members_that_stop_reading_are_dropped_and_hold_nobody_up(chat):
    server, connect = chat
    *deaf, listener, talker = enter(connect, b"hall", [b"d1", b"d2", b"d3", b"l", b"t"])
    for member in deaf:
        member.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    lines = [b"%01000d\n" % i for i in range(100)]
    rounds = 60  # more than a socket's largest send buffer
    with ThreadPoolExecutor() as pool:
        for _ in range(rounds):
            expected = b"".join(b"t: " + line for line in lines)
            listening = pool.submit(hear, listener, expected)
            talker.sendall(b"".join(lines))
            hear(talker, expected)
            listening.result()
    for member in deaf:
        with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
            receive(member, rounds * len(expected))
    server.stop()
