"""What a guest boots from: QEMU, one of Debian's kernels, and an initramfs.

The packages are unpacked under build-guest, since installing a kernel would change how the host
boots. Delete that directory to get newer ones.
"""

from __future__ import annotations

import fcntl
import lzma
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from guest.debian_suite import Suite, output_of

ROOT = Path(__file__).resolve().parents[3]
UNPACKED = ROOT / "build-guest"
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "virtio_net"]
# Most of a kernel package by size, and slow for depmod to read.
UNUSED_MODULES = ["sound", "drivers/gpu", "drivers/media", "drivers/net/wireless", "drivers/scsi"]
# Of the host's configuration, the guest gets only what its programs cannot run without.
BORROWED = ["alternatives", "ld.so.cache", "os-release", "protocols", "services", "ssl/openssl.cnf"]
XZ_MAGIC = b"\xfd7zXZ\0\0"


def _unpack_once(name: str, unpack: Callable[[Path], None]) -> Path:
    directory = UNPACKED / name
    UNPACKED.mkdir(exist_ok=True)
    with open(UNPACKED / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "done").exists():
            shutil.rmtree(directory, ignore_errors=True)
            unpack(directory)
            (directory / "done").touch()
    return directory


def _suite(name: str) -> Suite:
    return Suite(name, UNPACKED / "apt")


def qemu() -> list[str]:
    """The start of its command line. Debian 12's own QEMU is too old to have an igb."""
    packages = ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"]
    usr = _unpack_once("qemu", lambda to: _suite("bookworm-backports").unpack(packages, to)) / "usr"
    return [f"{usr}/bin/qemu-system-x86_64",
            "-L", f"{usr}/share/qemu", "-L", f"{usr}/share/seabios"]


def dpdk_tools() -> Path:
    """The directory with dpdk-devbind.py, whose package would start a service."""
    return _unpack_once("dpdk", lambda to: _suite("bookworm").unpack(["dpdk"], to)) / "usr/bin"


@dataclass(frozen=True)
class Kernel:
    suite: str

    def _unpack(self, directory: Path) -> None:
        suite = _suite(self.suite)
        image = next(name for name in suite.depends("linux-image-amd64")
                     if name.startswith("linux-image-"))
        version = image.removeprefix("linux-image-")
        # Since Debian 13's backports, that package only names its parts.
        suite.unpack([image, *(name for name in suite.depends(image) if name.endswith(version))],
                     directory)
        if not (directory / "lib").exists():
            (directory / "lib").symlink_to("usr/lib")
        for unused in UNUSED_MODULES:
            shutil.rmtree(directory / "lib/modules" / version / "kernel" / unused)
        output_of("depmod", "--basedir", directory, version)

        packed = next(path for path in directory.rglob("vmlinuz*") if path.is_file()).read_bytes()
        # An emulated CPU is slow to decompress xz. Newer kernels use zstd, which is quick enough.
        if any("CONFIG_KERNEL_XZ=y" in path.read_text() for path in directory.glob("boot/config*")):
            packed = lzma.LZMADecompressor().decompress(packed[packed.index(XZ_MAGIC):])
        (directory / "image").write_bytes(packed)

    @property
    def directory(self) -> Path:
        return _unpack_once(self.suite, self._unpack)

    @property
    def image(self) -> Path:
        return self.directory / "image"

    def boot_modules(self) -> list[bytes]:
        """In the order that they must be loaded."""
        version = next((self.directory / "lib/modules").iterdir()).name
        lines = output_of("modprobe", "--dirname", self.directory, "--set-version", version,
                          "--show-depends", "--all", *BOOT_MODULES).splitlines()
        paths = dict.fromkeys(Path(line.split()[1]) for line in lines if line.startswith("insmod"))
        return [lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
                for path in paths]


OLDEST_KERNEL = Kernel("bookworm")  # 6.1, the oldest that Weft supports
NEWEST_KERNEL = Kernel("trixie-backports")  # with zero-copy AF_XDP in igb and virtio_net


def _skeleton(script: str) -> dict[str, str]:
    """The files that the guest's root starts with."""
    return {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "etc/group": "root:x:0:\nnogroup:x:65534:\n",
        "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
        "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
        "root/serve": script,
        "etc/systemd/system/shell.service": f"""[Unit]
FailureAction=poweroff-immediate
[Service]
WorkingDirectory={ROOT}
Environment=HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin:/usr/local/dpdk
ExecStart=/bin/sh -e /root/serve
IgnoreSIGPIPE=no
LimitNOFILE=20000
TasksMax=infinity
OOMPolicy=continue
StandardOutput=journal+console
""",
    }


def make_initramfs(directory: Path, kernel: Kernel, script: str) -> Path:
    """systemd runs the script as the guest's only service."""
    tree = directory / "tree"
    files = {f"skeleton/{name}": text for name, text in _skeleton(script).items()}
    files["settings"] = f"CHECKOUT={shlex.quote(str(ROOT))}\n"
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    subprocess.run(["cp", "--archive", "--parents", *BORROWED, tree / "skeleton/etc"],
                   cwd="/etc", check=True)
    for name in ("bin", "modules"):
        (tree / name).mkdir()
    shutil.copy("/bin/busybox", tree / "bin")
    shutil.copy(ROOT / "tests/support/guest/init.sh", tree / "init")
    shutil.copytree(dpdk_tools(), tree / "dpdk")
    for place, module in enumerate(kernel.boot_modules()):
        (tree / f"modules/{place:02}.ko").write_bytes(module)
    subprocess.run("find . | cpio --quiet --create --format newc --owner 0:0 >../initramfs",
                   shell=True, cwd=tree, check=True)
    return directory / "initramfs"
