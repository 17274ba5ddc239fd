"""Small programs that use sockets in each of the usual ways, and know nothing of Weft. The first
argument names one. Each listens on PORT, and logs its steps as Weft would."""

import asyncio
import ctypes
import errno
import os
import random
import select
import signal
import socket
import subprocess
import sys
import threading

PORT = 7000
FAREWELL = random.Random(1).randbytes(200_000)

libc = ctypes.CDLL(None, use_errno=True)


def say(message):
    os.write(2, f"level=info msg={message}\n".encode())


def await_test():
    sys.stdin.readline()


def listen():
    listener = socket.create_server(("", PORT), family=socket.AF_INET6, dualstack_ipv6=True)
    select.select([listener], [], [], 0)
    say("listening")
    return listener


def accepted():
    listener = listen()
    while True:
        yield listener.accept()[0]


def echo(client):
    with client:
        while data := client.recv(1 << 16):
            client.sendall(data)


def blocking():
    """Accepts on one thread, and serves on others."""
    for client in accepted():
        threading.Thread(target=echo, args=[client], daemon=True).start()


def one_shot():
    """Four threads share an epoll set."""
    poller, clients = select.epoll(), {}

    def work():
        while True:
            (fd, _), = poller.poll(maxevents=1)
            if data := clients[fd].recv(1 << 16):
                clients[fd].sendall(data)
                poller.modify(fd, select.EPOLLIN | select.EPOLLONESHOT)
            else:
                clients.pop(fd).close()

    for _ in range(4):
        threading.Thread(target=work, daemon=True).start()
    for client in accepted():
        clients[client.fileno()] = client
        poller.register(client, select.EPOLLIN | select.EPOLLONESHOT)


def edge_triggered():
    """It reads and writes until EAGAIN, so one lost edge stops it."""
    listener, poller, clients = listen(), select.epoll(), {}
    listener.setblocking(False)
    poller.register(listener, select.EPOLLIN | select.EPOLLEXCLUSIVE | select.EPOLLET)

    def advance(fd):
        while fd == listener.fileno():
            client = listener.accept()[0]
            client.setblocking(False)
            clients[client.fileno()] = client, bytearray()
            poller.register(client, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
        client, unsent = clients[fd]
        while unsent or unsent.extend(client.recv(1 << 20)) or unsent:
            del unsent[:client.send(unsent)]
        clients.pop(fd)[0].close()

    while True:
        for fd, _ in poller.poll():
            try:
                advance(fd)
            except BlockingIOError:
                pass


def with_asyncio():
    class Reflector(asyncio.DatagramProtocol):
        def connection_made(self, transport):
            self.transport = transport

        def datagram_received(self, data, peer):
            self.transport.get_extra_info("socket")._sock.sendto(data, peer)  # even if it is empty

    async def serve(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.close()

    async def main():
        await asyncio.get_running_loop().create_datagram_endpoint(Reflector, ("::", PORT))
        server = await asyncio.start_server(serve, port=PORT)
        await asyncio.sleep(0)
        say("listening")
        await server.serve_forever()

    asyncio.run(main())


def forking():
    for client in accepted():
        if os.fork() == 0:
            echo(client)
            os._exit(0)
        client.close()


def executing():
    """As inetd does."""
    for client in accepted():
        if os.fork() == 0:
            os.dup2(client.fileno(), 0)
            os.dup2(client.fileno(), 1)
            os.execvp("cat", ["cat"])
        client.close()


def passing():
    """Hands each connection to a worker that was forked at the start."""
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        while fds := socket.recv_fds(theirs, 1, 1)[1]:
            threading.Thread(target=echo, args=[socket.socket(fileno=fds[0])]).start()
        os._exit(0)
    for client in accepted():
        socket.send_fds(ours, [b"x"], [client.fileno()])
        client.close()


def tell_addresses(fd):
    client = socket.socket(fileno=int(fd))
    client.sendall(f"{client.getsockname()[:2]} {client.getpeername()[:2]}".encode())


def inheriting():
    for client in accepted():
        client.set_inheritable(True)
        if os.fork() == 0:
            os.execv(sys.executable,
                     [sys.executable, "-B", __file__, "tell_addresses", str(client.fileno())])
        client.close()


def snapshot():
    """The child holds the connection without using it."""
    client = next(accepted())
    if os.fork() == 0:
        await_test()
        os._exit(0)
    echo(client)
    say("closed")
    os.wait()


def busy():
    client = next(accepted())
    say("accepted")
    await_test()
    echo(client)


def farewell(how):
    client = next(accepted())
    if how == "stdio":
        libc.fdopen.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(libc.fdopen(client.detach(), b"w"))
        libc.fwrite(FAREWELL, 1, len(FAREWELL), stream)
    else:
        client.sendall(FAREWELL)
    say("written")
    if how == "signal":
        os.kill(os.getpid(), signal.SIGTERM)
    (libc._exit if how == "_exit" else libc.exit)(0)


def interrupted():
    """Writes what each wait returns while a timer's signal keeps coming."""
    listener = listen()
    client = listener.accept()[0]
    fd, poller, room = client.fileno(), select.epoll(), ctypes.create_string_buffer(128)
    poller.register(client, select.EPOLLIN)
    entry = (ctypes.c_int * 2)(fd, select.POLLIN)
    waits = [lambda: libc.read(fd, room, 1), lambda: libc.accept(listener.fileno(), None, None),
             lambda: libc.poll(entry, 1, -1), lambda: libc.epoll_wait(poller.fileno(), room, 1, -1),
             lambda: libc.select(fd + 1, (ctypes.c_ulong * 16)(1 << fd), None, None, None)]

    def report(wait):
        result = wait()
        client.sendall(f"{errno.errorcode[ctypes.get_errno()] if result < 0 else result} ".encode())

    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    for wait in waits:
        report(wait)
    signal.siginterrupt(signal.SIGALRM, False)
    report(waits[2])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    report(lambda: libc.ppoll(entry, 1, None, ctypes.create_string_buffer(128)))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    wakeups = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeups[1])
    say(f"restarting wakeups={wakeups[0]}")
    report(waits[0])
    signal.setitimer(signal.ITIMER_REAL, 0)


def broken_pipe():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    client = next(accepted())
    client.shutdown(socket.SHUT_WR)
    client.send(b"x")


def unsupported():
    client = next(accepted())
    for call in (lambda: client.send(b"x", socket.MSG_OOB),
                 lambda: client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 10)):
        try:
            call()
        except OSError as error:
            client.sendall(f"{error.errno} ".encode())


def workers():
    """A master that starts a worker for each line of input, and then has the last one quit. Each
    gives up root, and answers a connection with its generation."""
    listener = socket.create_server(("", PORT))
    listener.setblocking(False)
    quit_pipe = None
    for generation, _ in enumerate(sys.stdin):
        old_pipe, quit_pipe = quit_pipe, os.pipe()
        if os.fork() == 0:
            for fd in (quit_pipe[1], *(old_pipe or ())):
                os.close(fd)
            os.setuid(65534)
            work(listener, quit_pipe[0], generation)
        if old_pipe:
            say("forked")
            await_test()
            os.close(old_pipe[1])
    os.close(quit_pipe[1])
    for _ in range(generation + 1):
        os.wait()


def work(listener, quit_fd, generation):
    served = []
    select.select([listener], [], [], 0)
    say(f"working generation={generation}")
    while quit_fd not in select.select([listener, quit_fd], [], [])[0]:
        try:
            client = listener.accept()[0]
        except BlockingIOError:
            continue
        client.sendall(b"%d" % generation)
        served.append(threading.Thread(target=echo, args=[client]))
        served[-1].start()
    listener.close()
    say(f"retiring generation={generation}")
    for each in served:
        each.join()
    os._exit(0)


def spawning():
    client = next(accepted())
    os.waitpid(os.posix_spawnp("cat", ["cat"], os.environ, file_actions=[
        (os.POSIX_SPAWN_DUP2, client.fileno(), fd) for fd in (0, 1)]), 0)


def closing_all():
    """As a daemon does, it closes every descriptor that it does not know."""
    listener = listen()
    os.closerange(listener.fileno() + 1, 4096)
    subprocess.run(["true"], check=True)
    echo(listener.accept()[0])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
