"""WebSocket against Python's websockets and against raw frames, and weft-bench's mode for it."""

import asyncio
import errno
import json
import random
import socket
import ssl
import struct
import zlib
from contextlib import asynccontextmanager

import pytest
import websockets

from pki import pki
from support import (BUILD, HTTPD, KERNEL_DRIVERS, PROGRAMS, Rig, endpoint, read_reply,
                     receive, receive_all, rig_fixture, rig_for, run)
from harness.program import Program, parse_log

rig = rig_fixture(*KERNEL_DRIVERS, "xdp-4q-2r", "dpdk-2q-2r")

BENCH = [BUILD / "weft-bench", "ws", "--duration", "200ms", "--timeout", "20s", "--json",
         "--connections", "2"]
MESSAGES = ["", "héllo €𝄞", b"", "€" * 70000,
            *(random.Random(size).randbytes(size) for size in (125, 126, 65535, 65536, 400000))]
FIN, RSV1, TEXT, BINARY, CLOSE, PING, PONG = 0x80, 0x40, 1, 2, 8, 9, 10
HANDSHAKE = {"Host": "test", "Upgrade": "WebSocket", "Connection": "keep-alive, Upgrade",
             "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="}


def tls_options():
    return ["--tls-cert", pki() / "localhost.pem", "--tls-key", pki() / "localhost.key"]


def finish(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


def connect(rig, address, secure=False, **options):
    if secure:
        options |= {"ssl": ssl.create_default_context(cafile=pki() / "root.pem"),
                    "server_hostname": address[0]}
    return websockets.connect(f"ws{'s' * secure}://{endpoint(*address)}/ws", ping_interval=None,
                              sock=rig.connect(address), open_timeout=None, **options)


async def check_echoes(peer):
    for message in MESSAGES:
        await peer.send(message)
        intact = await peer.recv() == message
        assert intact, len(message)
    await peer.send(["frag", "", "ments " * 100])
    await (await peer.ping(b"x" * 125))
    assert await peer.recv() == "frag" + "ments " * 100


@pytest.mark.parametrize("secure", [False, True])
def test_python_as_the_client(rig, secure):
    server, address = rig.serve(HTTPD, *(tls_options() if secure else []))

    async def converse():
        for compression in (None, "deflate"):
            async with connect(rig, address, secure, compression=compression) as peer:
                assert bool(peer.extensions) == bool(compression)
                await check_echoes(peer)
                await peer.close(4000, "done")
                assert peer.close_rcvd.code == 4000
        async with connect(rig, address, secure) as peer:
            stopping = asyncio.create_task(asyncio.to_thread(server.stop))
            await peer.wait_closed()
            assert peer.close_code == 1001
            return await stopping

    counters = finish(converse())
    assert counters["ws_opened"] == 3 and "ws_protocol_errors" not in counters
    rig.check_path(counters)


@asynccontextmanager
async def python_server(rig, handler, secure=False, **options):
    """Gives its URL."""
    if secure:
        options["ssl"] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        options["ssl"].load_cert_chain(pki() / "localhost.pem", pki() / "localhost.key")
    listener = rig.socket()
    listener.bind((rig.peer_ip, 0))
    async with websockets.serve(handler, sock=listener, ping_interval=None, **options):
        yield f"ws{'s' * secure}://{endpoint(*listener.getsockname())}/"


async def run_on_weft(rig, *command):
    with rig.on_weft():
        program = Program([*command, *rig.options], interactive=True)
    with program:
        await asyncio.to_thread(program.process.wait, 50)
        return program.process.returncode, program.log()


async def run_client(rig, url, *options):
    """Returns the line that says how it ended."""
    status, log = await run_on_weft(rig, PROGRAMS / "ws_client", url, *options)
    assert status == 0, log
    return next(line for line in parse_log(log) if line["msg"] in ("ended", "refused"))


def check_python_as_the_server(rig, secure, compress):
    closes = []

    async def lead(peer):
        await check_echoes(peer)
        await (peer.send("close") if compress else peer.close(4002, "enough"))
        await peer.wait_closed()
        closes.append((peer.close_code, peer.close_reason))

    async def converse():
        async with python_server(rig, lead, secure, subprotocols=["second"]) as url:
            return await run_client(rig, url, *["--ca", pki() / "root.pem"] * secure,
                                    *["--compress"] * compress)

    ended = finish(converse())
    assert ended["protocol"] == "second" and (ended["compressed"] == "yes") == compress
    assert closes == [(4001, "as asked") if compress else (4002, "")]
    assert compress or (ended["code"], ended["reason"]) == ("4002", "enough")


def test_python_as_the_server(rig):
    check_python_as_the_server(rig, secure=True, compress=True)
    if not rig.link:  # a bypass driver is slow to start, and its part is the same
        for secure, compress in ((False, False), (False, True), (True, False)):
            check_python_as_the_server(rig, secure, compress)


def test_the_client_checks_the_certificate():
    async def converse():
        async with python_server(Rig([]), check_echoes, secure=True) as url:
            return await run_client(Rig([]), url, "--ca", pki() / "stranger.pem")

    assert finish(converse())["result"] == str(-errno.EKEYREJECTED)


@pytest.mark.parametrize("change, why", [
    (("101 Switching", "200 OK"), "not 101"), (("websocket", "other"), "did not switch"),
    (("Accept: ", "Accept: x"), "Accept is wrong"), (("HTTP/1.1", "SSH"), "not HTTP"),
    (("More: x", "Sec-WebSocket-Protocol: third"), "subprotocol"),
    (("More: x", "Sec-WebSocket-Extensions: permessage-deflate"), "extension"),
    (("More: x", "More: " + "x" * 40000), "too large"), (("\r\n\r\n", ""), "before its reply")],
    ids=lambda value: value if isinstance(value, str) else "")
def test_the_client_checks_the_reply(change, why):
    async def answer(reader, writer):
        key = (await reader.readuntil(b"\r\n\r\n")).decode().partition("Key: ")[2][:24]
        writer.write(("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
                      f"Sec-WebSocket-Accept: {websockets.utils.accept_key(key)}\r\nMore: x\r\n\r\n"
                      ).replace(*change).encode())
        writer.close()

    async def converse():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            url = f"ws://{endpoint(*server.sockets[0].getsockname())}"
            return await run_client(Rig([]), url, "--compress")

    assert why in finish(converse())["why"]


def frame(first_byte, payload=b"", mask=b"\1\2\3\4"):
    length = struct.pack("!BH", 0xfe, len(payload)) if len(payload) > 125 else [0x80 | len(payload)]
    return bytes([first_byte, *length, *mask, *(b ^ mask[i % 4] for i, b in enumerate(payload))])


def read_frame(client):
    """Of up to 125 bytes."""
    first_byte, size = receive(client, 2)
    return first_byte, receive(client, size)


def ask(address, changes={}, method="GET", early=b""):
    """Returns the connection and the reply's head."""
    client = socket.create_connection(address, 20)
    fields = "".join(f"{name}: {value}\r\n" for name, value in (HANDSHAKE | changes).items())
    client.sendall(f"{method} /ws HTTP/1.1\r\n{fields}\r\n".encode() + early)
    return client, read_reply(client)[0]


@pytest.fixture
def httpd():
    with rig_for("epoll") as rig, rig.on_peer():
        yield rig.serve(HTTPD, "--max-body", "100000")


def test_the_server_checks_the_handshake(httpd):
    def head_for(changes):
        client, head = ask(httpd[1], changes)
        client.close()
        return head

    for status, changes in [
            (101, {}), (101, {"Origin": "http://TEST"}), (101, {"Origin": "https://test:443"}),
            (403, {"Origin": "http://test.example"}), (403, {"Origin": "http://test:8080"}),
            (426, {"Upgrade": "h2c"}), (426, {"Connection": "keep-alive"}),
            (400, {"Sec-WebSocket-Key": "short"})]:
        assert head_for(changes).startswith(f"HTTP/1.1 {status} "), changes
    assert "Sec-WebSocket-Version: 13" in head_for({"Sec-WebSocket-Version": "8"})
    small = "permessage-deflate; server_max_window_bits=10"
    assert "deflate" not in head_for({"Sec-WebSocket-Extensions": small})
    assert "server_no_context_takeover" in head_for(
        {"Sec-WebSocket-Extensions": f"other, {small}, permessage-deflate"})
    assert httpd[0].stop()["ws_refusals"] == 6


def test_bad_frames_get_their_close_codes(httpd):
    bomb = zlib.compress(bytes(10_000_000), wbits=-15)
    cases = [
        (1002, b"\x81\x00"), (1002, frame(FIN | 3)), (1002, frame(FIN | CLOSE, b"\3")),
        (1002, frame(FIN | CLOSE, struct.pack("!H", 1005))),
        (1007, frame(FIN | CLOSE, b"\3\xe8\xff")), (1007, frame(TEXT, b"\xed\xa0")),
        (1007, frame(FIN | TEXT, b"\xe2\x82")), (1007, frame(FIN | RSV1 | BINARY, b"\xff\xff")),
        (1009, b"\x82\xff" + struct.pack("!QI", 1 << 62, 0)),
        (1009, frame(FIN | RSV1 | BINARY, bomb))]
    for code, data in cases:
        with ask(httpd[1], {"Sec-WebSocket-Extensions": "permessage-deflate"})[0] as client:
            client.sendall(frame(FIN | TEXT, b"before") + data)
            assert read_frame(client) == (FIN | TEXT, b"before")
            first_byte, payload = read_frame(client)
            assert (first_byte, payload[:2]) == (FIN | CLOSE, struct.pack("!H", code)), data[:20]
            assert receive_all(client) == b""
    counters = httpd[0].stop()
    assert (counters["ws_protocol_errors"], counters["ws_message_overflows"]) == (8, 2)


def test_the_examples_of_rfc_7692_sent_with_the_handshake(httpd):
    examples = ["f248cdc9c90700", "000500faff48656c6c6f00", "f348cdc9c9070000",
                "f24805000000ffffcac9c90700"]
    early = b"".join(frame(FIN | RSV1 | TEXT, bytes.fromhex(example)) for example in examples)
    early += (frame(RSV1 | TEXT, b"\xf2\x48\xcd") + frame(FIN | PING, b"between")
              + frame(FIN, b"\xc9\xc9\x07\x00") + frame(FIN | CLOSE))
    with ask(httpd[1], {"Sec-WebSocket-Extensions": "permessage-deflate"},
             early=early)[0] as client:
        assert receive_all(client) == b"\x81\5Hello" * 4 + b"\x8a\7between\x81\5Hello\x88\0"


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-4q-2r"])
def test_a_takeover_sends_close_frames(driver):
    with rig_for(driver) as rig:
        old, address = rig.serve(HTTPD)

        async def converse():
            peers = [await connect(rig, address) for _ in range(4)]
            new = rig.start(HTTPD, "--listen", endpoint(*address), "--takeover")
            for peer in peers:
                await peer.wait_closed()
                assert peer.close_code == 1001
            assert await asyncio.to_thread(old.process.wait, 20) == 0
            async with connect(rig, address) as peer:
                await peer.send("again")
                assert await peer.recv() == "again"
            return new

        assert finish(converse()).stop()["ws_opened"] == 1


@pytest.mark.parametrize("secure, options", [
    (False, ["--pipeline", "4"]), (False, ["--size", "300KiB"]), (True, ["--size", "200"]),
    (False, ["--close"])])
def test_bench_measures_echoes(secure, options):
    with rig_for("epoll") as rig:
        server, address = rig.serve(HTTPD, *(tls_options() if secure else []))
        done = rig.run(*BENCH, f"ws{'s' * secure}://{endpoint(*address)}/ws", *options,
                       *["--ca", pki() / "root.pem"] * secure, "--duration", "500ms")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["requests"] > 0
        assert "ws_protocol_errors" not in server.stop()


def test_bench_notices_a_wrong_echo():
    async def spoil(peer):
        message = await peer.recv()
        await (await peer.ping(b"first"))
        await peer.send([message[:10], message[10:-1] + bytes([message[-1] ^ 1])])

    async def converse():
        async with python_server(Rig([]), spoil) as url:
            return await run_on_weft(Rig([]), *BENCH, url)

    status, log = finish(converse())
    assert status == 1 and "an echo differs" in log


def test_bench_names_a_wrong_target(httpd):
    assert "a URL such as ws://" in run(*BENCH, "http://127.0.0.1:1/ws").stderr
    assert "did not accept" in run(*BENCH, f"ws://{endpoint(*httpd[1])}/plaintext").stderr
