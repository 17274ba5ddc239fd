"""Socket calls by name, whose results do not depend on the host. As a script, it makes the call
that each line of its input names, and prints the result."""

import ast
import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import tempfile
import termios
import time

SIOCOUTQNSD = 0x894B
TCP_FIN_WAIT1, TCP_FIN_WAIT2, TCP_CLOSE = 4, 5, 7
HIGH_DESCRIPTOR = 1500
EVERY_EVENT = select.POLLIN | select.POLLOUT | select.POLLRDHUP | select.POLLPRI
A_MOMENT = struct.pack("ll", 0, 1000)

libc = ctypes.CDLL(None, use_errno=True)


class Message(ctypes.Structure):
    """struct mmsghdr."""

    _fields_ = [("name", ctypes.c_void_p), ("name_size", ctypes.c_uint),
                ("parts", ctypes.c_void_p), ("part_count", ctypes.c_size_t),
                ("control", ctypes.c_void_p), ("control_size", ctypes.c_size_t),
                ("flags", ctypes.c_int), ("padding", ctypes.c_int), ("size", ctypes.c_uint)]


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def many(function, fd, buffers, *more):
    """recvmmsg or sendmmsg. Returns the size of each message that was moved."""
    parts = [(ctypes.c_size_t * 2)(ctypes.addressof(each), len(each)) for each in buffers]
    messages = (Message * len(parts))(*(Message(parts=ctypes.addressof(part), part_count=1)
                                        for part in parts))
    return [each.size for each in messages[:checked(function(fd, messages, len(parts), *more))]]


class Caller:
    """Sockets have names. No call blocks for more than a moment."""

    def __init__(self):
        self.sockets = {}
        self.level, self.edge, self.once = select.epoll(), select.epoll(), select.epoll()
        self.unread = set()
        self.broken_pipes = 0
        self.pipe = os.pipe()
        self.level.register(self.pipe[0], select.EPOLLIN)

    def call(self, name, *arguments):
        try:
            return getattr(self, name)(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]

    def keep(self, name, made):
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            made.setsockopt(socket.SOL_SOCKET, option, A_MOMENT)
        if made.type == socket.SOCK_STREAM:
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sockets[name] = made

    def names_of(self, events):
        names = {made.fileno(): name for name, made in self.sockets.items()} | {self.pipe[0]: "|"}
        return sorted((names[fd], mask) for fd, mask in events)

    def open(self, name, family, kind):
        self.keep(name, socket.socket(family, kind))
        self.sockets[name].setblocking(False)

    def method(self, name, method, *arguments):
        return getattr(self.sockets[name], method)(*arguments)

    def watch(self, name):
        self.level.register(self.sockets[name], EVERY_EVENT)
        self.edge.register(self.sockets[name], select.EPOLLIN | select.EPOLLET)
        self.once.register(self.sockets[name], select.EPOLLIN | select.EPOLLONESHOT)

    def connect(self, name, address):
        return errno.errorcode.get(self.sockets[name].connect_ex(address))

    def accept(self, listener, name):
        made, address = self.sockets[listener].accept()
        self.keep(name, made)
        return address == made.getpeername(), address[0], made.getsockname()[:2]

    def close(self, name, reset=False):
        if reset:
            self.method(name, "setsockopt", socket.SOL_SOCKET, socket.SO_LINGER,
                        struct.pack("ii", 1, 0))
        self.unread.discard(name)
        self.sockets.pop(name).close()

    def close_all(self):
        for name in [name for name in self.sockets if name != "barrier"]:
            self.close(name, reset=True)

    def renumber(self, name, high):
        """Goes on with a copy of the descriptor."""
        old = self.sockets[name]
        for each in (self.level, self.edge, self.once):
            each.unregister(old)
        copy = fcntl.fcntl(old, fcntl.F_DUPFD, HIGH_DESCRIPTOR) if high else os.dup(old.fileno())
        self.sockets[name] = socket.socket(old.family, old.type, fileno=copy)
        old.close()
        self.watch(name)
        return os.get_inheritable(copy), os.get_blocking(copy)

    def set_blocking(self, name, on):
        os.set_blocking(self.sockets[name].fileno(), on)

    def read(self, name, size):
        return os.read(self.sockets[name].fileno(), size)

    def readv(self, name, sizes):
        buffers = [bytearray(size) for size in sizes]
        return os.readv(self.sockets[name].fileno(), buffers), bytes().join(buffers)

    def recvmsg(self, name, size, flags):
        data = bytearray(size)
        count, control, flags, address = self.sockets[name].recvmsg_into([data], 64, flags)
        # Of IP_PKTINFO's data, the interface's index differs between hosts.
        return count, bytes(data), [each[:2] for each in control], flags, address and address[:2]

    def recvmmsg(self, name, sizes):
        buffers = [ctypes.create_string_buffer(size) for size in sizes]
        return (many(libc.recvmmsg, self.sockets[name].fileno(), buffers, 0, None),
                [each.raw for each in buffers])

    def write(self, name, data):
        return os.write(self.sockets[name].fileno(), data)

    def writev(self, name, parts):
        return os.writev(self.sockets[name].fileno(), parts)

    def sendmmsg(self, name, parts):
        return many(libc.sendmmsg, self.sockets[name].fileno(),
                    [ctypes.create_string_buffer(part, len(part)) for part in parts], 0)

    def sendfile(self, name, data, offset, size):
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(data)
            file.seek(1)
            return os.sendfile(self.sockets[name].fileno(), file.fileno(), offset,
                               size), file.tell()

    def queued(self, name, request=termios.FIONREAD):
        return struct.unpack("i", fcntl.ioctl(self.sockets[name], request, bytes(4)))[0]

    def peer_ip(self, name):
        return self.sockets[name].getpeername()[0]

    def state(self, name):
        """Only a delayed ACK separates the two FIN-WAIT states."""
        state = self.sockets[name].getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
        return TCP_FIN_WAIT2 if state == TCP_FIN_WAIT1 else state

    def poll(self, events):
        poller = select.poll()
        for each in (*self.sockets.values(), self.pipe[0]):
            poller.register(each, events)
        return self.names_of(poller.poll(0))

    def select(self):
        """Python's own stops at 1,024."""
        fds = [made.fileno() for made in self.sockets.values()] + [self.pipe[0]]
        bits = sum(1 << fd for fd in fds).to_bytes(HIGH_DESCRIPTOR // 4, "little")
        sets = [ctypes.create_string_buffer(bits) for _ in range(3)]
        count = checked(libc.select(max(fds) + 1, *sets, ctypes.create_string_buffer(16)))
        found = [int.from_bytes(each.raw, "little") for each in sets]
        return count, self.names_of((fd, [each >> fd & 1 for each in found]) for fd in fds)

    def epoll(self, kind):
        return self.names_of(getattr(self, kind).poll(0))

    def modify(self, kind, name, events):
        getattr(self, kind).modify(self.sockets[name], events)

    def drain_on_edge(self, name):
        """As an edge-triggered server reads. A spare edge changes nothing, and a lost one does."""
        self.unread |= {each for each, _ in self.epoll("edge")}
        data = b""
        while name in self.unread:
            piece = self.call("method", name, "recv", 1 << 16, socket.MSG_DONTWAIT)
            if piece and isinstance(piece, bytes):
                data += piece
            elif piece == "EAGAIN" or self.sockets[name].type == socket.SOCK_STREAM:
                self.unread.remove(name)
        return data

    def toggle_pipe(self):
        if select.select([self.pipe[0]], [], [], 0)[0]:
            os.read(self.pipe[0], 1)
        else:
            os.write(self.pipe[1], b"x")

    def signals(self):
        return self.broken_pipes

    def flush(self):
        """Waits until all that was written is on the wire."""
        for name, made in self.sockets.items():
            while (made.type == socket.SOCK_STREAM and name[0] == "c" and
                   self.state(name) != TCP_CLOSE and self.queued(name, SIOCOUTQNSD)):
                time.sleep(0.001)

    def bounce(self, count, serves):
        """Each byte on this connection comes behind all that its host has sent before."""
        barrier = self.sockets["barrier"]
        self.flush()
        for sends in (serves, not serves) * count:
            if sends:
                barrier.send(b"x")
            else:
                assert select.select([barrier], [], [], 20)[0] and barrier.recv(1)


def main():
    caller = Caller()

    def count(*_):
        caller.broken_pipes += 1

    signal.signal(signal.SIGPIPE, count)
    for line in sys.stdin:
        print(repr(caller.call(*ast.literal_eval(line))), flush=True)


if __name__ == "__main__":
    main()
