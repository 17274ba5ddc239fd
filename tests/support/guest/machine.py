"""A machine to test on: QEMU without KVM, with an IOMMU and PCI NICs, on one of Debian's kernels.

It has two NUMA nodes or one, runs systemd, and sees the host's /usr and the checkout. What it
writes stays in its memory. A NIC's cable leads to another of its NICs, or to a tap in a namespace
of its own, so the root shell that it serves on the first can be reached from nowhere else.
"""

from __future__ import annotations

import fcntl
import os
import shlex
import signal
import socket
import struct
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from guest.image import OLDEST_KERNEL, ROOT, UNPACKED, Kernel, make_initramfs, qemu
from harness.program import PATIENCE_SECONDS, Program
from harness.rigs import PEER_IP, Namespace

CONTROL_IP, CONTROL_PEER_IP, SHELL_PORT = "198.19.0.1", "198.19.0.2", 23
BOOT_SECONDS, BOOT_TRIES, COMMAND_SECONDS = 120, 3, 180
# At fixed addresses, QEMU can use its translation of a library again in the next process.
KERNEL_OPTIONS = ("console=ttyS0 quiet panic=-1 intel_iommu=on norandmaps mitigations=off "
                  "cryptomgr.notests no_timer_check tsc=reliable systemd.unit=shell.service")
TUNSETIFF, IFF_TAP, IFF_MULTI_QUEUE, IFF_NO_PI, IFF_VNET_HDR = 0x400454ca, 2, 0x100, 0x1000, 0x4000
VIRTIO = "virtio-net-pci,disable-legacy=on,iommu_platform=on"


@dataclass(frozen=True)
class Nic:
    name: str
    slot: int
    model: str
    tap_queues: int = 1
    cable: int | None = None  # joins it to the other NIC with this number, and not to a tap
    bus: int = 0  # if not 0, the number of the bus behind its own PCIe root port

    @property
    def address(self) -> str:
        return f"0000:{self.bus:02x}:{0 if self.bus else self.slot:02x}.0"


@dataclass(frozen=True)
class Machine:
    kernel: Kernel
    nics: tuple[Nic, ...]  # beside CONTROL
    modules: str  # to load at boot
    cpus: int = 2
    nodes: int = 2  # of 2 GiB each
    kernel_options: str = ""


CONTROL = Nic("control", 0x09, VIRTIO)
VIRTIO_NIC = Nic("virtio", 0x0a, f"{VIRTIO},mq=on,vectors=6,rss=on,hash=on", tap_queues=2)
INTEL_NIC = Nic("intel", 0x0b, "e1000e")
VMWARE_NIC = Nic("vmware", 0x0c, "vmxnet3")
DEBIAN_12 = Machine(OLDEST_KERNEL, (VIRTIO_NIC, INTEL_NIC, VMWARE_NIC), "e1000e vmxnet3")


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
    peers: dict[Nic, Namespace]  # the host, with PEER_IP, at the other end of a NIC's cable
    monitor: Path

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

    def set_link(self, nic: Nic, up: bool) -> None:
        """Plugs the NIC's cable in, or pulls it out."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(PATIENCE_SECONDS)
            monitor.connect(str(self.monitor))
            monitor.sendall(f"set_link {nic.name}-nic {'on' if up else 'off'}\n".encode())
            heard = b""
            while heard.count(b"(qemu)") < 2:
                heard += monitor.recv(4096)

    def start(self, *command: object) -> GuestProgram:
        return GuestProgram(self, command)


def _open_tap(nic: Nic, peer: Namespace, stack: ExitStack) -> list[int]:
    """Returns the descriptors of its queues."""
    with peer.entered():
        taps = [stack.enter_context(open("/dev/net/tun", "r+b", 0)).fileno()
                for _ in range(nic.tap_queues)]
    flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | (IFF_MULTI_QUEUE if len(taps) > 1 else 0)
    for tap in taps:
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"peer0", flags))
    peer.run(f"ip address add {CONTROL_PEER_IP if nic == CONTROL else PEER_IP}/24 dev peer0",
             "ip link set peer0 up")
    return taps


def _nic_options(nic: Nic, taps: list[int]) -> list[str]:
    link = f"tap,fds={':'.join(map(str, taps))}" if taps else f"hubport,hubid={nic.cable}"
    place = f"bus=port{nic.bus}" if nic.bus else f"addr={nic.slot:x}"
    port = ["-device", f"pcie-root-port,id=port{nic.bus},chassis={nic.bus},addr={nic.slot:x}"]
    return ["-netdev", f"{link},id={nic.name}", *(port if nic.bus else []),
            "-device", f"{nic.model},id={nic.name}-nic,netdev={nic.name},{place},romfile="]


def _machine_options(machine: Machine, directory: Path) -> list[str]:
    script = f"""ip address add {CONTROL_IP}/24 dev eth0
ip link set eth0 up
modprobe --all {machine.modules}
exec /root/busybox nc -ll -p {SHELL_PORT} -e /bin/sh
"""
    options = [*qemu(), "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
               "-monitor", f"unix:{directory}/monitor,server=on,wait=off",
               "-accel", "tcg", "-machine", "q35,kernel-irqchip=split", "-cpu", "max,la57=off",
               "-smp", f"{machine.cpus},sockets={machine.nodes}", "-m", f"{2 * machine.nodes}G",
               "-device", "intel-iommu,intremap=on",
               # An igb's virtual functions work only with their registers under 4 GiB.
               "-global", "q35-pcihost.pci-hole64-size=0",
               "-global", "q35-pcihost.x-pci-hole64-fix=off",
               "-kernel", str(machine.kernel.image),
               "-initrd", str(make_initramfs(directory, machine.kernel, script)),
               "-append", f"{KERNEL_OPTIONS} {machine.kernel_options}"]
    for node in range(machine.nodes):
        options += ["-object", f"memory-backend-ram,id=memory{node},size=2G",
                    "-numa", f"node,nodeid={node},memdev=memory{node}",
                    "-numa", f"cpu,node-id={node},socket-id={node}"]
    modules = (machine.kernel.directory / "lib/modules").resolve()
    for tag, path in (("usr", Path("/usr")), ("checkout", ROOT), ("modules", modules)):
        options += ["-virtfs", f"local,path={str(path).replace(',', ',,')},mount_tag={tag},"
                               "security_model=none,readonly=on,multidevs=remap"]
    return options


def _start(machine: Machine, stack: ExitStack) -> tuple[Guest, Program]:
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    command = _machine_options(machine, directory)
    guest = Guest({}, directory / "monitor")
    descriptors = []
    for nic in (CONTROL, *machine.nics):
        taps = []
        if nic.cable is None:
            guest.peers[nic] = stack.enter_context(Namespace())
            taps = _open_tap(nic, guest.peers[nic], stack)
        command += _nic_options(nic, taps)
        descriptors += taps
    with guest.peers[CONTROL].entered():
        emulator = stack.enter_context(Program(["setpriv", "--pdeathsig", "KILL", *command],
                                               interactive=True, inherit=descriptors))
    stack.callback(lambda: (UNPACKED / "console.log").write_text(emulator.log()))
    return guest, emulator


def _comes_up(guest: Guest, emulator: Program) -> bool:
    deadline = time.monotonic() + BOOT_SECONDS
    while time.monotonic() < deadline:
        if emulator.process.poll() is not None:
            raise RuntimeError(f"QEMU has ended:\n{emulator.log()}")
        with suppress(OSError):
            return guest.attempt("true")[0] == 0
        time.sleep(0.2)
    return False


@contextmanager
def boot(machine: Machine = DEBIAN_12) -> Iterator[Guest]:
    """On a busy host, a kernel now and then boots with no timer on some of its emulated CPUs, and
    hangs. Nothing of Weft's has run by then, so it is booted again."""
    for _ in range(BOOT_TRIES):
        with ExitStack() as stack:
            guest, emulator = _start(machine, stack)
            if _comes_up(guest, emulator):
                yield guest
                return
            warnings.warn(f"the guest did not boot in {BOOT_SECONDS} s:\n{emulator.log()[-2000:]}")
    raise TimeoutError(f"the guest did not boot in {BOOT_TRIES} tries")
