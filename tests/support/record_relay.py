"""A relay between a TLS 1.3 client and weft-httpd, which cuts or damages the client's records."""

import random
import socket
import threading
from contextlib import contextmanager, suppress

from support import HTTPD, receive
from pki import pki
from harness.program import Program

BODY = random.Random(1).randbytes(20_000).hex() + "\n"
REQUEST = (f"POST /echo HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
           f"Content-Length: {len(BODY)}\r\n\r\n{BODY}")
SUITES = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]


def flipped(record, place):
    changed = bytearray(record)
    changed[place] ^= 1
    return bytes(changed)


def with_length(record, length):
    return record[:3] + length.to_bytes(2, "big") + record[5:]


# What is sent in place of two records that follow each other.
DAMAGE = {
    "type": lambda first, second: flipped(first, 0) + second,
    "version": lambda first, second: flipped(first, 2) + second,
    "shorter": lambda first, second: with_length(first, len(first) - 6) + second,
    "longer": lambda first, second: with_length(first, len(first) - 4) + second,
    "empty": lambda first, second: with_length(first, 0) + second,
    "too long": lambda first, second: with_length(first, 16384 + 257) + second,
    "text": lambda first, second: flipped(first, 5) + second,
    "tag": lambda first, second: flipped(first, -1) + second,
    "lost": lambda first, second: second,
    "replayed": lambda first, second: first + first + second,
    "swapped": lambda first, second: second + first,
}


def records_from(client):
    while len(header := receive(client, 5)) == 5:
        yield header + receive(client, int.from_bytes(header[3:], "big"))


def in_random_pieces(records):
    sizes = random.Random(2)
    for record in records:
        while record:
            size = sizes.choice([1, 1, 2, 3, 5, 16, 17, 300, 1400])
            yield record[:size]
            record = record[size:]


def damaged(kind):
    """Acts on the first long encrypted record, which is past the handshake, and ends there."""
    def pieces(records):
        for record in records:
            if record[0] == 23 and len(record) > 1000:
                yield DAMAGE[kind](record, next(records))
                return
            yield record

    return pieces


@contextmanager
def relay(rig, address, change):
    """Yields an address that takes one connection. `change` turns its records into pieces."""
    def send_on(client, server):
        with suppress(OSError):
            for piece in change(records_from(client)):
                server.sendall(piece)

    def serve():
        with listener.accept()[0] as client:
            client.settimeout(20)
            sending = threading.Thread(target=send_on, args=(client, server))
            sending.start()
            with suppress(OSError):
                while data := server.recv(65536):
                    client.sendall(data)
            with suppress(OSError):
                client.shutdown(socket.SHUT_WR)
                sending.join()
                receive(client, 1 << 20)  # or closing would be a reset, which loses the reply

    with rig.socket() as listener, rig.connect(address) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind((rig.peer_ip, 0))
        listener.listen()
        serving = threading.Thread(target=serve, daemon=True)
        serving.start()
        yield listener.getsockname()[:2]
        serving.join()


def type_into(client, text):
    with suppress(BrokenPipeError):
        client.process.stdin.write(text.encode())
        client.process.stdin.flush()


def echo_through_relay(rig, command_for, change, prepare=lambda client: None):
    """The command copies its input to an address. Returns its output, and Weft's counters."""
    server, address = rig.serve(HTTPD, "--tls-cert", pki() / "localhost.pem",
                                "--tls-key", pki() / "localhost.key")
    with relay(rig, address, change) as front, rig.on_peer():
        with Program(command_for(front), interactive=True) as client:
            prepare(client)
            type_into(client, REQUEST)
            client.process.wait(20)
            output = client.log()
    return output, server.stop()


def check_echoed(rig, command_for, prepare=lambda client: None):
    """Returns the client's output."""
    output, counters = echo_through_relay(rig, command_for, in_random_pieces, prepare)
    intact = BODY in output
    assert intact, output[:3000]
    assert counters["tls_handshakes"] == 1 and "tls_errors" not in counters
    return output


def check_refused(rig, command_for, kind):
    output, counters = echo_through_relay(rig, command_for, damaged(kind))
    assert "HTTP/1.1 200" not in output
    assert counters["tls_handshakes"] == counters["tls_errors"] == 1
