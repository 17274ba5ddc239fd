"""What the tests of the host's firewall and routes share."""

import re
import select
import socket
from contextlib import contextmanager

from support import BUILD, endpoint, family_of, get, receive

ECHO = BUILD / "weft-echo"
PORT = 8080
# How long a flow that should be refused is given to get through.
SILENCE = 0.2
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
             *(f"--{kind}=-all,+net_admin,+net_raw,+bpf,+ipc_lock"
               for kind in ("inh-caps", "ambient-caps", "bounding-set"))]


def stranger_of(rig):
    """Gives the peer a second address on the link, and returns it."""
    ip = rig.peer_ip[:-1] + "3"
    rig.link.peer.run(f"ip address add {ip} dev peer0 nodad preferred_lft 0" if ":" in ip
                      else f"ip address add {ip} dev peer0")
    return ip


def load_rules(rig, rules):
    rig.link.weft.run(f"nft -f - <<'END'\n{rules}\nEND")


def counted(rig):
    """The packets that nftables' counters have seen."""
    return sum(map(int, re.findall(r"counter packets (\d+)",
                                   rig.link.weft.run("nft list ruleset"))))


def begin_connect(rig, source, address, port=0):
    client = rig.programs.enter_context(rig.socket(to=address[0]))
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind((source, port))
    client.setblocking(False)
    client.connect_ex(address)
    client.settimeout(20)
    return client


def is_silent(client):
    """For a socket that has begun to connect: neither accepted nor refused."""
    return not select.select([], [client], [], SILENCE)[1]


def kernel_has(rig, client):
    """Whether the other end of the connection is a socket of the kernel's on Weft's host."""
    own = client.getsockname()
    return bool(re.search(rf"{re.escape(own[0])}\]?:{own[1]}\b", rig.link.weft.run("ss -Htn")))


def path_of(rig, source, address):
    """Makes a request, and says what served it."""
    with begin_connect(rig, source, address) as client:
        assert get(client, "/plaintext") == "Hello, World!"
        return "kernel" if kernel_has(rig, client) else "bypass"


def udp_flow(rig, source, address):
    client = rig.programs.enter_context(rig.socket(socket.SOCK_DGRAM, address[0]))
    client.bind((source, 0))
    client.connect(address)
    return client


def is_echoed(client, seconds=20):
    client.send(b"ping")
    return bool(select.select([client], [], [], seconds)[0]) and client.recv(9) == b"ping"


@contextmanager
def upstream(rig, ip, port=80):
    with rig.on_peer(), socket.create_server((ip, port), family=family_of(ip)) as listener:
        listener.settimeout(20)
        yield listener


def dial(rig, address, ip, port=80):
    """Has conformance_peer connect. The command comes over loopback, past any firewall."""
    with rig.on_weft():
        control = rig.programs.enter_context(socket.create_connection(("127.0.0.1", address[1])))
    control.sendall(f"dial {endpoint(ip, port)}\n".encode())


def accept_dialed(rig, listener):
    """Checks that a dialed connection carries data. Returns its source, and what it went by."""
    connection, source = listener.accept()
    with connection:
        connection.settimeout(20)
        connection.sendall(b"slow close 100000 1\n" + bytes(50000))
        assert receive(connection, 50000) == bytes(50000)
        by_kernel = rig.link.weft.run(f"ss -Htn state established sport :{source[1]}")
        connection.sendall(bytes(50000))
        assert receive(connection, 50001) == bytes(50000)
    return source[0], "kernel" if by_kernel else "bypass"
