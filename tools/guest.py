"""A machine to test on: QEMU without KVM, on Debian 12's kernel, with an IOMMU and PCI NICs.

It has two CPUs on two NUMA nodes, runs systemd, and sees the host's /usr and the checkout. What it
writes stays in its memory. Each NIC's other end is a tap in a namespace of its own, so the root
shell that it serves on the first can be reached from nowhere else.
"""

from __future__ import annotations

import fcntl
import lzma
import os
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.program import PATIENCE_SECONDS, Program, wait_for
from tools.rigs import PEER_IP, Namespace

ROOT = Path(__file__).resolve().parents[1]
UNPACKED = ROOT / "build-guest"
CONTROL_IP, CONTROL_PEER_IP, SHELL_PORT = "198.19.0.1", "198.19.0.2", 23
BOOT_SECONDS, COMMAND_SECONDS = 300, 180
# At fixed addresses, QEMU can use its translation of a library again in the next process.
KERNEL_OPTIONS = ("console=ttyS0 quiet panic=-1 intel_iommu=on norandmaps mitigations=off "
                  "cryptomgr.notests no_timer_check tsc=reliable systemd.unit=shell.service")
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
# Of the host's configuration, the guest gets only what its programs cannot run without.
BORROWED = ["alternatives", "ld.so.cache", "os-release", "protocols", "services", "ssl/openssl.cnf"]
TUNSETIFF, IFF_TAP, IFF_MULTI_QUEUE, IFF_NO_PI, IFF_VNET_HDR = 0x400454ca, 2, 0x100, 0x1000, 0x4000
VIRTIO = "virtio-net-pci,disable-legacy=on,iommu_platform=on"


@dataclass(frozen=True)
class Nic:
    name: str
    slot: int
    model: str
    tap_queues: int = 1

    @property
    def address(self) -> str:
        return f"0000:00:{self.slot:02x}.0"


CONTROL = Nic("control", 0x09, VIRTIO)
VIRTIO_NIC = Nic("virtio", 0x0a, f"{VIRTIO},mq=on,vectors=6,rss=on,hash=on", tap_queues=2)
INTEL_NIC = Nic("intel", 0x0b, "e1000e")
VMWARE_NIC = Nic("vmware", 0x0c, "vmxnet3")
NICS = [CONTROL, VIRTIO_NIC, INTEL_NIC, VMWARE_NIC]


def _quote(command: tuple[object, ...]) -> str:
    """One string is a script, and anything more is a program and its arguments."""
    return str(command[0]) if len(command) == 1 else shlex.join(map(str, command))


class GuestProgram(Program):
    """A process in the guest, whose output comes through a local one."""

    def __init__(self, guest: Guest, command: tuple[object, ...]) -> None:
        with guest.peers[CONTROL].entered():
            super().__init__(["nc", "-N", CONTROL_IP, str(SHELL_PORT)], interactive=True)
        self._guest = guest
        self._last_log = ""
        assert self.process.stdin
        os.write(self.process.stdin.fileno(),
                 f"exec 2>&1; (read -r pid _ </proc/self/stat; echo level=guest pid=$pid; "
                 f"{_quote(command) if len(command) == 1 else 'exec ' + _quote(command)}) "
                 "</dev/null; echo level=guest msg=ended status=$?; exit\n".encode())
        self.process.stdin.close()
        self.process.stdin = None
        self.pid = int(self.line(level="guest")["pid"])

    def __exit__(self, *error: object) -> None:
        if self.process.poll() is None:
            self._guest.attempt("kill", "-KILL", self.pid)
            self.status()
        self._last_log = self.log()
        super().__exit__(*error)

    def log(self) -> str:
        """It can still be read after `with`."""
        return self._last_log or super().log()

    def line(self, **fields: str) -> dict[str, str]:
        """As a local program's, with the patience that emulation needs."""
        deadline = time.monotonic() + COMMAND_SECONDS
        while True:
            try:
                return super().line(**fields)
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise

    def status(self) -> int:
        """Waits for it to end."""
        self.process.wait(COMMAND_SECONDS)
        return int(self.line(msg="ended")["status"])

    def stop(self, number: int = signal.SIGTERM) -> dict[str, int]:
        self._guest.run("kill", f"-{number:d}", self.pid)
        if self.status() != 0:
            raise RuntimeError(f"exit {self.status()}:\n{self.log()}")
        return self.counters()


@dataclass
class Guest:
    peers: dict[Nic, Namespace]  # the host, with PEER_IP, at the other end of each NIC's cable

    def connect(self) -> socket.socket:
        with self.peers[CONTROL].entered():
            return socket.create_connection((CONTROL_IP, SHELL_PORT), PATIENCE_SECONDS)

    def attempt(self, *command: object, seconds: float = COMMAND_SECONDS) -> tuple[int, str]:
        """Runs it as root in the checkout. Returns its status, and its output with its errors."""
        with self.connect() as shell:
            shell.settimeout(seconds)
            shell.sendall(f"({_quote(command)}\n) </dev/null 2>&1; printf '\\n%d' $?; exit\n"
                          .encode())
            output, _, status = shell.makefile(errors="replace").read().rpartition("\n")
        return int(status), output

    def run(self, *command: object, seconds: float = COMMAND_SECONDS) -> str:
        """The same, but it must succeed."""
        status, output = self.attempt(*command, seconds=seconds)
        if status != 0:
            raise RuntimeError(f"exit {status} from {_quote(command)}:\n{output}")
        return output

    def interface(self, nic: Nic) -> str:
        """Its name in the guest, while the kernel drives it."""
        return self.run(f"ls $(find /sys/bus/pci/devices/{nic.address}/ -name net)").strip()

    def start(self, *command: object) -> GuestProgram:
        return GuestProgram(self, command)


def _unpack_kernel() -> Path:
    """Installing these would change how the host boots, and start a service."""
    if not (UNPACKED / "done").exists():
        UNPACKED.mkdir(exist_ok=True)
        known = subprocess.check_output(
            ["apt-cache", "search", "--names-only", r"^linux-image-6\.1\.0-[0-9]+-amd64$"],
            text=True)
        builds = [int(build) for build in re.findall(r"^linux-image-6.1.0-(\d+)", known, re.M)]
        if not builds:
            raise RuntimeError("apt has no linux-image-6.1.0: this needs Debian 12 on x86-64")
        version = f"6.1.0-{max(builds)}-amd64"
        subprocess.run(["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root",
                        f"linux-image-{version}", "dpdk"], cwd=UNPACKED, check=True)
        for archive in UNPACKED.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, UNPACKED], check=True)
            archive.unlink()
        subprocess.run(["depmod", "--basedir", UNPACKED, version], check=True)
        (UNPACKED / "done").touch()
    packed = max(UNPACKED.glob("boot/vmlinuz-*"))
    plain = packed.with_name(packed.name.replace("vmlinuz", "vmlinux"))
    if not plain.exists():  # an emulated CPU is slow to decompress it
        image = packed.read_bytes()
        plain.write_bytes(lzma.LZMADecompressor().decompress(image[image.index(b"\xfd7zXZ\0\0"):]))
    return plain


def _skeleton() -> dict[str, str]:
    """The files that the guest's root starts with."""
    return {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "etc/group": "root:x:0:\nnogroup:x:65534:\n",
        "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
        "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
        "root/serve": f"""set -e
modprobe --all virtio_net e1000e vmxnet3
ip address add {CONTROL_IP}/24 dev eth0
ip link set eth0 up
exec /root/busybox nc -ll -p {SHELL_PORT} -e /bin/sh
""",
        "etc/systemd/system/shell.service": f"""[Unit]
FailureAction=poweroff-immediate
[Service]
WorkingDirectory={ROOT}
Environment=HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin:{UNPACKED}/usr/bin
ExecStart=/bin/sh /root/serve
IgnoreSIGPIPE=no
LimitNOFILE=20000
TasksMax=infinity
OOMPolicy=continue
StandardOutput=journal+console
""",
    }


def _make_initramfs(directory: Path, version: str) -> Path:
    tree = directory / "tree"
    files = {f"skeleton/{name}": text for name, text in _skeleton().items()}
    files["settings"] = f"CHECKOUT={shlex.quote(str(ROOT))} UNPACKED={shlex.quote(str(UNPACKED))}\n"
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    subprocess.run(["cp", "--archive", "--parents", *BORROWED, tree / "skeleton/etc"],
                   cwd="/etc", check=True)
    for name in ("bin", "modules"):
        (tree / name).mkdir()
    shutil.copy("/bin/busybox", tree / "bin")
    shutil.copy(ROOT / "tools/guest_init.sh", tree / "init")
    needed = subprocess.check_output(["modprobe", "--dirname", UNPACKED, "--set-version", version,
                                      "--show-depends", "--all", *BOOT_MODULES], text=True)
    in_order = dict.fromkeys(line.removeprefix("insmod ").strip() for line in needed.splitlines())
    for place, module in enumerate(in_order):
        shutil.copy(module, tree / f"modules/{place:02}.ko")
    subprocess.run("find . | cpio --quiet --create --format newc --owner 0:0 >../initramfs",
                   shell=True, cwd=tree, check=True)
    return directory / "initramfs"


def _plug(nic: Nic, peer: Namespace, stack: ExitStack) -> tuple[list[str], list[int]]:
    """QEMU's options for the NIC, and the descriptors of the tap's queues."""
    with peer.entered():
        taps = [stack.enter_context(open("/dev/net/tun", "r+b", 0)).fileno()
                for _ in range(nic.tap_queues)]
    flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | (IFF_MULTI_QUEUE if len(taps) > 1 else 0)
    for tap in taps:
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"peer0", flags))
    peer.run(f"ip address add {CONTROL_PEER_IP if nic == CONTROL else PEER_IP}/24 dev peer0",
             "ip link set peer0 up")
    return ["-netdev", f"tap,id={nic.name},fds={':'.join(map(str, taps))}", "-device",
            f"{nic.model},netdev={nic.name},addr={nic.slot:x},romfile="], taps


def _machine(kernel: Path, initramfs: Path) -> list[str]:
    options = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio",
               "-no-reboot", "-accel", "tcg", "-machine", "q35,kernel-irqchip=split",
               "-cpu", "max,la57=off", "-smp", "2,sockets=2", "-m", "4G",
               "-device", "intel-iommu,intremap=on",
               "-kernel", str(kernel), "-initrd", str(initramfs), "-append", KERNEL_OPTIONS]
    for node in (0, 1):
        options += ["-object", f"memory-backend-ram,id=memory{node},size=2G",
                    "-numa", f"node,cpus={node},memdev=memory{node}"]
    for tag, path in (("usr", "/usr"), ("checkout", str(ROOT).replace(",", ",,"))):
        options += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,"
                               "readonly=on,multidevs=remap"]
    return options


@contextmanager
def boot() -> Iterator[Guest]:
    kernel = _unpack_kernel()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = _machine(kernel, _make_initramfs(directory, kernel.name.removeprefix("vmlinux-")))
        guest = Guest({nic: stack.enter_context(Namespace()) for nic in NICS})
        descriptors = []
        for nic, peer in guest.peers.items():
            options, taps = _plug(nic, peer, stack)
            command += options
            descriptors += taps
        with guest.peers[CONTROL].entered():
            qemu = stack.enter_context(Program(["setpriv", "--pdeathsig", "KILL", *command],
                                               interactive=True, inherit=descriptors))

        def answers() -> bool:
            if qemu.process.poll() is not None:
                raise RuntimeError("QEMU has ended")
            try:
                return guest.attempt("true")[0] == 0
            except OSError:
                time.sleep(0.2)
                return False

        try:
            wait_for(answers, "the guest to boot", BOOT_SECONDS)
            yield guest
        finally:
            (UNPACKED / "console.log").write_text(qemu.log())
