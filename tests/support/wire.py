"""Packets made by hand, and what Weft's host sends, at the peer's end of a link."""

import json
import socket
import struct
from ipaddress import ip_address
from typing import NamedTuple

SYN, RST, ACK = 0x02, 0x04, 0x10
ETH_P_ALL, SO_RCVBUFFORCE = 3, 33


def checksum(data):
    total = int.from_bytes(data + bytes(len(data) % 2), "big") % 0xffff
    return (0xffff - total).to_bytes(2, "big")


def packet(source, destination, protocol, payload, checksum_at):
    addresses = ip_address(source).packed + ip_address(destination).packed
    total = checksum(addresses + struct.pack("!HH", protocol, len(payload)) + payload)
    payload = payload[:checksum_at] + total + payload[checksum_at + 2:]
    if ":" in source:
        return struct.pack("!IHBB", 6 << 28, len(payload), protocol, 64) + addresses + payload
    start = struct.pack("!BBHIBB", 0x45, 0, 20 + len(payload), 0x4000, 64, protocol)
    return start + checksum(start + addresses) + addresses + payload


def syn(source, destination, source_port, port, flags=SYN, sequence=1000):
    header = struct.pack("!HHIIBBHI", source_port, port, sequence, 0, 6 << 4, flags, 65535, 0)
    return packet(source, destination, socket.IPPROTO_TCP, header + struct.pack("!BBH", 2, 4, 1460),
                  16)


def datagram(source, destination, source_port, port, data=b"ping"):
    return packet(source, destination, socket.IPPROTO_UDP,
                  struct.pack("!HHHH", source_port, port, 8 + len(data), 0) + data, 6)


class Sent(NamedTuple):
    kind: str  # SYN, SYN-ACK, RST or UDP
    source: str
    source_port: int
    destination: str
    port: int
    device: str
    next_mac: str
    hop_limit: int
    mss: int
    dscp: int


def parse(frame, device):
    """None for what is not one of the four kinds."""
    if frame[12:14] == b"\x08\x00" and frame[14] == 0x45:
        protocol, hop_limit, ends, rest = frame[23], frame[22], frame[26:34], frame[34:]
    elif frame[12:14] == b"\x86\xdd":
        protocol, hop_limit, ends, rest = frame[20], frame[21], frame[22:54], frame[54:]
    else:
        return None
    dscp = frame[15] >> 2 if len(ends) == 8 else int.from_bytes(frame[14:16], "big") >> 6 & 63
    kind, mss = "UDP" if protocol == socket.IPPROTO_UDP else None, 0
    if protocol == socket.IPPROTO_TCP:
        kind = "RST" if rest[13] & RST else {SYN: "SYN", SYN | ACK: "SYN-ACK"}.get(rest[13] & 0x17)
        options = rest[20:rest[12] // 16 * 4]
        while options and options[0] != 2:
            options = options[1 if options[0] < 2 else options[1]:]
        mss = int.from_bytes(options[2:4], "big")
    if not kind:
        return None
    source_port, port = struct.unpack("!HH", rest[:4])
    source, destination = ends[:len(ends) // 2], ends[len(ends) // 2:]
    return Sent(kind, str(ip_address(source)), source_port, str(ip_address(destination)), port,
                device, frame[:6].hex(":"), hop_limit, mss, dscp)


class Wire:
    """Sends to weft0. If `listening`, it also hears what arrives on each of the peer's devices."""

    def __init__(self, rig, listening=False):
        mac = json.loads(rig.link.weft.run("ip -json link show weft0"))[0]["address"]
        self.macs = bytes.fromhex(mac.replace(":", "") + "020000000002")
        with rig.on_peer():
            self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW,
                                        socket.htons(ETH_P_ALL) if listening else 0)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        self.rig = rig

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.socket.close()

    def send(self, ip_packet):
        kind = b"\x08\x00" if ip_packet[0] >> 4 == 4 else b"\x86\xdd"
        with self.rig.on_peer():
            self.socket.sendto(self.macs + kind + ip_packet, ("peer0", 0))

    def receive(self, seconds):
        """The next packet, or None after so long a silence."""
        self.socket.settimeout(seconds)
        try:
            while True:
                frame, (device, _, direction, *_) = self.socket.recvfrom(2000)
                if direction != socket.PACKET_OUTGOING and (sent := parse(frame, device)):
                    return sent
        except TimeoutError:
            return None
