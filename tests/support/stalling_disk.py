"""A FUSE file system with one file, which holds back one kind of request until it is let go."""

import ctypes
import errno
import os
import select
import stat
import struct
import threading
from contextlib import contextmanager

# From linux/fuse.h.
LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, FLUSH, INIT = 1, 2, 3, 14, 15, 17, 25, 26
OPENDIR, INTERRUPT, BATCH_FORGET = 27, 36, 42
ROOT, FILE = 1, 2
HEADER = struct.Struct("<IIQQ16x")
CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000
CONTENT = bytes(range(256)) * 1024

libc = ctypes.CDLL(None, use_errno=True)


def attributes(node):
    mode = (stat.S_IFDIR if node == ROOT else stat.S_IFREG) | 0o777
    return struct.pack("<QQ44xII20x", node, len(CONTENT), mode, 1)


def reply_to(opcode, node, body):
    """Look-ups are cached for an hour, so the kernel can find the file without asking."""
    if opcode == INIT:
        return struct.pack("<IIIIHHI40x", 7, 31, 1 << 17, 0, 16, 12, 1 << 17)
    if opcode == LOOKUP:
        return struct.pack("<QQQQ8x", FILE, 0, 3600, 3600) + attributes(FILE)
    if opcode == GETATTR:
        return struct.pack("<Q8x", 3600) + attributes(node)
    if opcode == READ:
        offset, size = struct.unpack_from("<8xQI", body)
        return CONTENT[offset:offset + size]
    return {OPEN: bytes(16), OPENDIR: bytes(16), STATFS: bytes(80), FLUSH: b""}.get(opcode)


class Disk:
    def __init__(self):
        self.fd = os.open("/dev/fuse", os.O_RDWR)
        self.stall_at = None
        self.stalled, self.resumed, self.ended = (threading.Event() for _ in range(3))

    def serve(self):
        while not self.ended.is_set():
            if not select.select([self.fd], [], [], 0.01)[0]:
                continue
            request = os.read(self.fd, 1 << 20)
            _, opcode, unique, node = HEADER.unpack_from(request)
            if opcode == self.stall_at:
                self.stalled.set()
                self.resumed.wait(60)
            if opcode not in (FORGET, BATCH_FORGET, INTERRUPT):
                reply = reply_to(opcode, node, request[HEADER.size:])
                error, reply = (-errno.ENOSYS, b"") if reply is None else (0, reply)
                os.write(self.fd, struct.pack("<IiQ", 16 + len(reply), error, unique) + reply)


@contextmanager
def stalling_disk(directory):
    """Mounts it in a namespace of the calling thread's own, which should end afterwards."""
    disk = Disk()
    options = f"fd={disk.fd},rootmode=40000,user_id=0,group_id=0".encode()
    assert libc.unshare(CLONE_NEWNS) == 0
    assert libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
    assert libc.mount(b"test", bytes(directory), b"fuse", 0, options) == 0
    server = threading.Thread(target=disk.serve)
    server.start()
    try:
        yield disk
    finally:
        disk.resumed.set()
        disk.ended.set()
        server.join()
        os.close(disk.fd)
