"""Capture files of Ethernet frames. A record is a time in nanoseconds, and a frame."""

from __future__ import annotations

import struct
from collections.abc import Iterable

ETHERNET = 1
NANOSECOND_MAGIC = 0xa1b23c4d
Record = tuple[int, bytes]


def classic(records: Iterable[Record], link_type: int = ETHERNET, order: str = "<") -> bytes:
    header = struct.pack(f"{order}IHH8xII", NANOSECOND_MAGIC, 2, 4, 65535, link_type)
    return header + b"".join(
        struct.pack(f"{order}4I", *divmod(time, 10**9), len(frame), len(frame)) + frame
        for time, frame in records)


def _block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def pcapng(records: Iterable[Record]) -> bytes:
    """A section, an interface, and enhanced packet blocks, whose times are in microseconds."""
    return (_block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1))
            + _block(1, struct.pack("<HxxI", ETHERNET, 65535))
            + b"".join(_block(6, struct.pack("<5I", 0, *divmod(time // 1000, 1 << 32), len(frame),
                                             len(frame)) + frame) for time, frame in records))


def read(data: bytes) -> list[Record]:
    """Reads what tcpdump --nano writes on this machine."""
    records, at = [], 24
    while at < len(data):
        seconds, nanoseconds, size = struct.unpack_from("=3I", data, at)
        records.append((seconds * 10**9 + nanoseconds, data[at + 16:at + 16 + size]))
        at += 16 + size
    return records
