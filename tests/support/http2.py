"""One end of an HTTP/2 connection, on python-h2, that a test drives a frame at a time."""

import struct

import h2.config
import h2.connection
import h2.events

DATA, HEADERS, RST_STREAM, SETTINGS, PING, CONTINUATION = 0, 1, 3, 4, 6, 9
END_STREAM, END_HEADERS = 1, 4
REFUSED_STREAM, CANCEL, ENHANCE_YOUR_CALM = 7, 8, 11
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind, stream=0, payload=b"", flags=0):
    return len(payload).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, stream) + payload


def frames_in(data):
    """Each frame's kind, flags, stream and payload."""
    while data:
        size = int.from_bytes(data[:3], "big")
        yield *struct.unpack("!BBI", data[3:9]), data[9:9 + size]
        data = data[9 + size:]


def request_block(path):
    """A GET, in HPACK with no dynamic table."""
    return b"\x82\x86\x01\x01a\x04" + bytes([len(path)]) + path.encode()


class Peer:
    def __init__(self, connection, is_client=True):
        self.socket = connection
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=is_client, header_encoding="latin-1", validate_outbound_headers=False,
            normalize_outbound_headers=False))
        self.events = []
        self.h2.initiate_connection()
        self.flush()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def request(self, path, *fields, method="GET", ends=True):
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, [(":method", method), (":scheme", "http"),
                                      (":authority", "test"), (":path", path), *fields], ends)
        self.flush()
        return stream

    def take(self, kinds, stream=None):
        """Waits for the next event of those kinds, and keeps the others."""
        while True:
            for event in self.events:
                if isinstance(event, kinds) and stream in (None, getattr(event, "stream_id", None)):
                    self.events.remove(event)
                    return event
            data = self.socket.recv(1 << 16)
            assert data, f"the connection ended, after {self.events}"
            self.events += self.h2.receive_data(data)
            self.flush()

    def reply(self, stream):
        """Its fields and its body."""
        fields = dict(self.take(h2.events.ResponseReceived, stream).headers)
        body = b""
        while isinstance(event := self.take((h2.events.DataReceived, h2.events.StreamEnded),
                                            stream),
                         h2.events.DataReceived):
            body += event.data
            self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
            self.flush()
        return fields, body
