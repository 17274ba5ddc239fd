"""The far side of a virtio-user device: a vhost-user back end that leaves the offloads to Linux.

A frame goes to a tap with its virtio header as Weft's driver wrote it. Linux cuts the segments and
finishes the checksums on the way through a bridge, and the peer checks them.
"""

import fcntl
import mmap
import os
import select
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import WEFT_IP6, rig_for
from harness import rigs

GET_FEATURES, SET_MEMORY, SET_SIZE, SET_ADDRESSES, STOP, SET_KICK, SET_CALL = 1, 5, 8, 9, 11, 12, 13
FEATURES = 1 << 0 | 1 << 11 | 1 << 12 | 1 << 32  # checksums, TSO for both families, version 1
REPLY = 5
TUNSETIFF, TUNSETVNETHDRSZ, TAP_WITH_HEADER = 0x400454ca, 0x400454d8, 0x5002
# Flags, GSO type, size of the headers, segment size, checksum start and offset, buffer count.
HEADER = struct.Struct("<BBHHHHH")
TAG_AT = HEADER.size + 12


class Ring:
    """A split virtqueue (VIRTIO 1.1, section 2.6)."""

    def __init__(self):
        self.taken, self.kick = 0, None

    def take(self, memory):
        """The next chain's first index and buffers, if there is one."""
        if self.kick is None or self.available[1] == self.taken:
            return None
        first = index = self.available[2 + self.taken % self.size]
        buffers, more = [], True
        while more:
            address, size, flags, index = struct.unpack_from("<QIHH", self.table, 16 * index)
            buffers.append(memory(address, size))
            more = flags & 1
        return first, buffers

    def give_back(self, first, size):
        struct.pack_into("<II", self.used, 4 + 8 * (self.taken % self.size), first, size)
        self.taken = (self.taken + 1) % 65536
        self.used.cast("H")[1] = self.taken
        os.eventfd_write(self.call, 1)


class Backend:
    def __init__(self, tap, vlan):
        self.tap, self.tag = tap, struct.pack("!HH", 0x8100, vlan) if vlan else b""
        self.rings, self.regions, self.fds = {}, [], []
        self.largest = 0  # of Weft's frames

    def memory(self, address, size):
        start, view = next(region for region in self.regions
                           if 0 <= address - region[0] < len(region[1]))
        return view[address - start:address - start + size]

    def obey(self, control):
        """Returns whether the driver is still there."""
        head, fds, _, _ = socket.recv_fds(control, 12, 8)
        if not head:
            return False
        request, _, size = struct.unpack("<III", head)
        body = control.recv(size) if size else b""
        ring = self.rings.get(body[0]) if body else None
        self.fds += fds
        if request == GET_FEATURES:
            control.sendall(struct.pack("<IIIQ", request, REPLY, 8, FEATURES))
        elif request == SET_MEMORY:
            self.regions = [
                (start, memoryview(mmap.mmap(fd, offset + length))[offset:])
                for fd, (_, length, start, offset) in zip(fds, struct.iter_unpack("<4Q", body[8:]))]
        elif request == SET_CALL:
            self.rings.setdefault(body[0], Ring()).call = fds[0]
        elif request == SET_SIZE:
            ring.size = struct.unpack("<II", body)[1]
        elif request == SET_ADDRESSES:
            table, used, available = struct.unpack_from("<3Q", body, 8)
            ring.table = self.memory(table, 16 * ring.size)
            ring.used = self.memory(used, 4 + 8 * ring.size)
            ring.available = self.memory(available, 4 + 2 * ring.size).cast("H")
        elif request == SET_KICK:
            ring.kick, ring.taken = fds[0], 0
        elif request == STOP:
            ring.kick = None
            control.sendall(struct.pack("<5I", request, REPLY, 8, body[0], ring.taken))
        return True

    def from_weft(self, ring):
        while chain := ring.take(self.memory):
            frame = b"".join(chain[1])
            ring.give_back(chain[0], 0)
            self.largest = max(self.largest, len(frame) - HEADER.size)
            assert frame.startswith(self.tag, TAG_AT)
            header = list(HEADER.unpack_from(frame))
            for offset in (2, 4):
                header[offset] = max(header[offset] - len(self.tag), 0)
            os.writev(self.tap, [HEADER.pack(*header), frame[HEADER.size:TAG_AT],
                                 frame[TAG_AT + len(self.tag):]])

    def to_weft(self, frame):
        if 0 in self.rings and (chain := self.rings[0].take(self.memory)):
            frame = rest = frame[:TAG_AT] + self.tag + frame[TAG_AT:]
            for buffer in chain[1]:
                piece, rest = rest[:len(buffer)], rest[len(buffer):]
                buffer[:len(piece)] = piece
            assert not rest
            self.rings[0].give_back(chain[0], len(frame))

    def serve(self, listener):
        with listener.accept()[0] as control:
            while True:
                kicks = [ring.kick for ring in self.rings.values() if ring.kick is not None]
                ready = select.select([control, self.tap, *kicks], [], [])[0]
                for kick in set(kicks) & set(ready):
                    os.eventfd_read(kick)
                if control in ready and not self.obey(control):
                    break
                if 1 in self.rings:
                    self.from_weft(self.rings[1])
                if self.tap in ready:
                    self.to_weft(os.read(self.tap, 65536))
        for fd in self.fds:
            os.close(fd)


@contextmanager
def virtio_rig(path, mtu=1500, vlan=0):
    """Yields a rig with both families, and its back end. The tag stops at the tap."""
    with (ThreadPoolExecutor() as pool, socket.socket(socket.AF_UNIX) as listener,
          rig_for("dpdk-1q-1r-v6") as rig):
        with rig.on_weft():
            tap = open("/dev/net/tun", "r+b", buffering=0)
        with tap:
            fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"tap0", TAP_WITH_HEADER))
            fcntl.ioctl(tap, TUNSETVNETHDRSZ, struct.pack("i", HEADER.size))
            rig.link.peer.run(f"ip link set peer0 mtu {mtu}")
            rig.link.weft.run("ip link add bridge0 up type bridge mcast_snooping 0",
                              *(f"ip link set {port} mtu {mtu} up master bridge0"
                                for port in ("weft0", "tap0")))
            # The ring has room for only a few large frames, so most are offered more than once.
            rig.options[2:] = ["--driver", "dpdk", "--hugepages", "off", "--mtu", str(mtu),
                               "--device", f"net_virtio_user0,path={path},queue_size=128",
                               "--ip", f"{rigs.WEFT_IP}/16,{WEFT_IP6}/64",
                               *(["--vlan", str(vlan)] if vlan else [])]
            listener.bind(str(path))
            listener.listen()
            listener.settimeout(20)
            backend = Backend(tap.fileno(), vlan)
            serving = pool.submit(backend.serve, listener)
            try:
                with rig.programs:
                    yield rig, backend
            finally:
                serving.result()
