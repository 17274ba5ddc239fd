"""What the tests share: the build, what a test may need, and a server on each driver."""

import os
import random
import signal
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest

from harness import rigs
from harness.program import Program, parse_log, wait_for

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("WEFT_TEST_BUILD", "build")
PROGRAMS = BUILD / "tests/support"
UNIT = BUILD / "tests/unit"
HTTPD = BUILD / "weft-httpd"
IS_ROOT = os.geteuid() == 0
STRESS = "WEFT_TEST_STRESS" in os.environ  # the long forms, for `./dev stress`
CPUS = sorted(os.sched_getaffinity(0))[:2]
WITHOUT_PRIVILEGES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if IS_ROOT else []
NULL_DEVICE = ["--driver", "dpdk", "--device", "net_null0,no-rx=1", "--ip", f"{rigs.WEFT_IP}/16"]
KERNEL_DRIVERS = ["io_uring", "epoll"]
# A bypass driver, its device's queues, and its reactors.
BYPASS_DRIVERS = ["xdp-4q-2r", "dpdk-1q-1r", "dpdk-2q-2r"]
DRIVERS = KERNEL_DRIVERS + BYPASS_DRIVERS
EVERY_SHAPE = DRIVERS + ["xdp-1q-1r", "xdp-1q-2r", "xdp-4q-1r", "dpdk-1q-2r", "dpdk-2q-1r"]
# With this ending, both hosts have both families, and the rig's addresses are these.
OVER_IPV6 = ["xdp-4q-2r-v6", "dpdk-2q-2r-v6"]
WEFT_IP6, PEER_IP6 = "fd00::1", "fd00::2"

os.environ["WEFT_CPUS"] = ",".join(map(str, CPUS))
os.environ["WEFT_STALL"] = "10s"  # tests share the CPUs, and a report would be one line too many
os.environ["UBSAN_OPTIONS"] = "halt_on_error=1:print_stacktrace=1"
os.environ["LD_LIBRARY_PATH"] = str(BUILD)  # for the DPDK module, in programs without libweft.so


def run(*command, seconds=120, env=None, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          timeout=seconds, env=os.environ | (env or {}), **options)


def errors_in(done):
    return [line for line in parse_log(done.stderr) if line["level"] == "error"]


def check_one_message(done, status, cause, fix=""):
    assert done.returncode == status and len(done.stderr.splitlines()) == 1, done.stderr
    message = errors_in(done)[0]
    assert cause in message["msg"] and fix in message["fix"]


@cache
def lack_of(feature):
    """Why this machine or build cannot offer the feature, or None."""
    if feature == "root":
        return None if IS_ROOT else "needs root"
    if feature == "two CPUs":
        return None if len(CPUS) == 2 else "needs two CPUs"
    if feature == "dpdk":
        return None if list(BUILD.glob("libweft-dpdk*.so")) else "built without DPDK"
    if feature in ("ebpf", "xdp"):
        built = f"HAVE_{feature.upper()} 1" in (BUILD / "config.h").read_text()
        return lack_of("root") if built else f"built without {feature}"
    if feature == "io_uring":
        refusal = run(PROGRAMS / "scenario", "none", "--driver", "io_uring").stderr
        return "io_uring is blocked here" if "cannot use io_uring" in refusal else None
    assert feature == "epoll"
    return None


def need(*features):
    for feature in features:
        if lack_of(feature):
            pytest.skip(lack_of(feature))


def freeze(process):
    """Its threads run on for a while after the signal has been sent."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def port_of(program):
    return int(program.line(msg="ready")["listen"].rsplit(":", 1)[1])


def endpoint(ip, port):
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def family_of(ip):
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


@dataclass
class Rig:
    """Weft's options for a driver, and the Linux host that talks to it."""

    options: list
    ip: str = "127.0.0.1"
    peer_ip: str = "127.0.0.1"
    link: rigs.Link = None
    host: rigs.Namespace = None  # for both ends, where there is no link
    programs: ExitStack = field(default_factory=ExitStack)

    def on_weft(self):
        host = self.link.weft if self.link else self.host
        return host.entered() if host else nullcontext()

    def on_peer(self):
        return self.link.peer.entered() if self.link else self.on_weft()

    def start(self, *command):
        with self.on_weft():
            program = self.programs.enter_context(Program([*command, *self.options]))
        program.line(msg="ready")
        return program

    def serve(self, program, *options):
        server = self.start(program, "--listen", endpoint(self.ip, 0), *options)
        return server, (self.ip, port_of(server))

    def socket(self, kind=socket.SOCK_STREAM, to=None):
        with self.on_peer():
            made = socket.socket(family_of(to or self.ip), kind)
        made.settimeout(20)
        return made

    def connect(self, address):
        client = self.socket(to=address[0])
        client.connect(address)
        return client

    def run(self, *command, **options):
        with self.on_peer():
            return run(*command, **options)

    def check_kernel_traffic(self, ip=rigs.WEFT_IP, port=22):
        """On AF_XDP, the kernel must still answer pings, and serve this address."""
        assert " 1 received" in self.run("ping", "-c1", ip).stdout
        with self.on_weft(), socket.create_server((ip, port), family=family_of(ip)) as server:
            with self.connect((ip, port)) as client, server.accept()[0] as accepted:
                client.sendall(b"ssh")
                assert receive(accepted, 3) == b"ssh"

    def check_path(self, counters):
        """Weft's own stack must have carried a bypass driver's traffic, and no other's."""
        moved = counters.get("frames_received", 0) > 0 and counters.get("frames_sent", 0) > 0
        assert moved == bool(self.link)
        assert "frames_bad_checksum" not in counters and "frames_malformed" not in counters


def bypass_rig(stack, driver, queues, reactors):
    need("root", *(["two CPUs"] if reactors > 1 else []))
    link = stack.enter_context(rigs.veth(queues))
    options = ["--cpus", ",".join(map(str, CPUS[:reactors]))]
    if driver == "xdp":
        link.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0")
    options += rigs.xdp("weft0") if driver == "xdp" else rigs.af_packet("weft0", queues)
    # DPDK too. net_af_packet takes no jumbo frames, and has Linux join IPv4 fragments into such.
    if driver == "pcap":
        options[options.index("--device") + 1] = "net_pcap0,iface=weft0,phy_mac=1"
    return Rig(options, rigs.WEFT_IP, rigs.PEER_IP, link)


def add_ipv6(rig):
    rig.ip, rig.peer_ip = WEFT_IP6, PEER_IP6
    rig.link.peer.run(f"ip address add {PEER_IP6}/64 dev peer0 nodad",
                      "ip address add fe80::2/64 dev peer0 nodad")
    if "--ip" not in rig.options:
        rig.link.weft.run(f"ip address add {WEFT_IP6}/64 dev weft0 nodad",
                          "ip address add fe80::1/64 dev weft0 nodad")
    else:
        rig.link.weft.run("echo 1 >/proc/sys/net/ipv6/conf/weft0/disable_ipv6")
        rig.options[rig.options.index("--ip") + 1] += f",{WEFT_IP6}/64"
    # Until it sees the carrier, which can take a second, Linux sends no IPv6.
    for host in (rig.link.weft, rig.link.peer):
        wait_for(lambda: "state UP" in host.run("ip link show type veth"), "the link")


@contextmanager
def rig_for(name):
    driver, *shape = name.removesuffix("-v6").split("-")
    need("dpdk" if driver == "pcap" else driver)
    with ExitStack() as stack:
        if shape:
            rig = bypass_rig(stack, driver, *(int(part[:-1]) for part in shape))
        else:
            rig = Rig(["--driver", driver],
                      host=stack.enter_context(rigs.Namespace()) if IS_ROOT else None)
        if name.endswith("-v6"):
            add_ipv6(rig)
        stack.enter_context(rig.programs)
        yield rig


def rig_fixture(*names):
    """For `rig = ...` in a file whose tests each run on these."""
    @pytest.fixture(params=names)
    def rig(request):
        with rig_for(request.param) as made:
            yield made

    return rig


def receive(client, size):
    data = bytearray()
    while len(data) < size and (piece := client.recv(min(size - len(data), 1 << 20))):
        data += piece
    return bytes(data)


def receive_all(client):
    return receive(client, 1 << 40)


def check_echo(client, size):
    data = random.Random(size).randbytes(size)

    def send():
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)

    with client, ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        intact = receive_all(client) == data
        sending.result()
    assert intact


def check_datagrams(rig, address, mtu=1500):
    """Echoes the least and the most, and those around a frame's size. Returns how many."""
    sizes = [0, 1, *(mtu - headers + more for headers in (28, 48) for more in (0, 1)), 20000, 65507]
    with rig.socket(socket.SOCK_DGRAM, address[0]) as client:
        client.connect(address)
        for size in sizes:
            datagram = random.Random(size).randbytes(size)
            client.send(datagram)
            intact = client.recv(65536) == datagram
            assert intact, size
    return len(sizes)


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def read_reply(client):
    """Returns the head and the body of one HTTP reply."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = client.recv(1)
        assert byte, f"the stream ended after {head}"
        head += byte
    length = head.partition(b"Content-Length: ")[2].partition(b"\r")[0]
    return head.decode(), receive(client, int(length or 0))


def get(client, path):
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
    head, body = read_reply(client)
    assert head.startswith("HTTP/1.1 200 OK\r\n")
    return body.decode()


def echo_request(body):
    return b"POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n" % len(body) + body


def check_http_echo(client, body):
    client.sendall(echo_request(body))
    head, echoed = read_reply(client)
    intact = echoed == body
    assert head.startswith("HTTP/1.1 200 OK\r\n") and intact, head


def check_no_spinning(server):
    def rests():
        before = server.cpu_seconds()
        time.sleep(0.2)
        return server.cpu_seconds() - before < 0.02

    wait_for(rests, "the server to rest", 5)


def is_served_by_bypass(rig, address):
    """The kernel serves what the XDP program does not claim, and then it knows the connection."""
    with rig.connect(address) as client:
        assert get(client, "/plaintext") == "Hello, World!"
        return f":{client.getsockname()[1]}" not in rig.link.weft.run("ss -Htn")


def check_unreachable(rig, target):
    """Each connect to the target must fail by its own ICMP error, on whichever reactor."""
    server, address = rig.serve(PROGRAMS / "conformance_peer")
    for _ in range(20):
        with rig.connect(address) as control, pytest.raises(ConnectionResetError):
            control.sendall(f"dial {target}\n".encode())
            control.recv(1)
    assert server.stop()["icmp_errors"] == server.log().count("EHOSTUNREACH") == 20
