"""A name server for one network namespace, and the files that make a program ask only it."""

import socket
import socketserver
import struct
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager

TYPES = {1: socket.AF_INET, 28: socket.AF_INET6}
NO_ERROR, SERVER_FAILURE, NO_SUCH_NAME = 0, 2, 3
REPLY_FLAGS, TRUNCATED = 0x8180, 0x0200
UDP_LIMIT = 512


class Zone:
    """A name maps to its addresses, or to an error code. Those under slow.test get no answer."""

    def __init__(self, names):
        self.names = names
        self.asked = Counter()

    def answer(self, query, transport):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, at + 1)
        self.asked[name, transport] += 1
        if name.endswith("slow.test"):
            return None
        entry = self.names.get(name, NO_SUCH_NAME)
        code, ips = (entry, []) if isinstance(entry, int) else (NO_ERROR, entry)
        packed = [socket.inet_pton(TYPES[kind], ip) for ip in ips if (":" in ip) == (kind == 28)]
        records = [struct.pack("!HHHIH", 0xc00c, kind, 1, 60, len(ip)) + ip for ip in packed]
        if transport == "udp" and at + 5 + sum(map(len, records)) > UDP_LIMIT:
            code, records = TRUNCATED, []
        head = query[:2] + struct.pack("!HHHHH", REPLY_FLAGS | code, 1, len(records), 0, 0)
        return head + query[12:at + 5] + b"".join(records)


@contextmanager
def name_server(zone):
    """Serves on 127.0.0.1, so the caller must be in a namespace of its own."""
    class Datagrams(socketserver.BaseRequestHandler):
        def handle(self):
            if reply := zone.answer(self.request[0], "udp"):
                self.request[1].sendto(reply, self.client_address)

    class Streams(socketserver.StreamRequestHandler):
        def handle(self):
            while size := int.from_bytes(self.rfile.read(2), "big"):
                reply = zone.answer(self.rfile.read(size), "tcp")
                self.wfile.write(struct.pack("!H", len(reply)) + reply)

    with ExitStack() as stack:
        for kind, handler in ((socketserver.UDPServer, Datagrams),
                              (socketserver.ThreadingTCPServer, Streams)):
            server = stack.enter_context(kind(("127.0.0.1", 53), handler))
            threading.Thread(target=server.serve_forever, args=[0.005]).start()
            stack.callback(server.shutdown)
        yield zone


def with_own_names(directory, hosts=""):
    """What to put before a command. The files are replaced in its mount namespace alone."""
    files = {"hosts": hosts, "nsswitch.conf": "hosts: files dns\n",
             "resolv.conf": "nameserver 127.0.0.1\nsearch .\noptions timeout:30 attempts:1\n"}
    for name, text in files.items():
        (directory / name).write_text(text)
    script = "".join(f'mount --bind "$0/{name}" /etc/{name} && ' for name in files) + 'exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, directory]
