"""weft doctor's verdict must be what a server then meets, and its fixes must work."""

import random
import re
import shlex
import shutil
import tempfile
from errno import ENOMEM, ENOSYS, EPERM
from pathlib import Path

import pytest

from support import BUILD, CPUS, HTTPD, PROGRAMS, WITHOUT_PRIVILEGES, need, run
from test_xdp import with_only, xdp_socket
from harness import rigs
from harness.program import Program

WEFT = BUILD / "weft"
STRANGER = 54321
AS_STRANGER = ["setpriv", f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups"]
XDP = rigs.xdp("weft0")
PCI = "0000:3b:00.0"


def doctor(*options, prefix=(), weft=WEFT):
    done = run(*prefix, weft, "doctor", *options)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    return done


def verdicts(done):
    return {driver: verdict == "can"
            for driver, verdict in re.findall(r"^(\w+): (can|cannot) run$", done.stdout, re.M)}


def fixes(done, cause, place="as root"):
    """What the one finding with this cause suggests for that place."""
    [finding] = [finding for finding in re.split(r"\n(?!    )", done.stdout)
                 if cause in finding.split("\n")[0]]
    return re.findall(rf"^    {place}: +(.*)$", finding, re.M)


def prefix_from(done, cause):
    [command] = fixes(done, cause)
    return shlex.split(command.removesuffix(" COMMAND"))


def apply_fixes(done, cause, prefix=()):
    commands = fixes(done, cause)
    assert commands
    for command in commands:
        run(*prefix, "sh", "-c", command, check=True)


def ready_line(*command):
    """Or None, if the server does not start."""
    with Program([str(word) for word in (*command, "--listen", ":0")]) as server:
        try:
            return server.line(msg="ready")
        except RuntimeError:
            return None


def agree(can_run, *options, prefix=(), programs=(WEFT, HTTPD)):
    """The doctor and a real server must both find it so."""
    done = doctor(*options, prefix=prefix, weft=programs[0])
    assert list(verdicts(done).values()) == [can_run], done.stdout
    assert done.returncode == (not can_run) and ("problem:" in done.stdout) != can_run
    done.ready = ready_line(*prefix, programs[1], *options)
    assert bool(done.ready) == can_run, done.stdout
    return done


@pytest.fixture
def veth():
    need("xdp", "two CPUs")
    with rigs.veth(queues=2) as link, link.weft.entered():
        link.weft.run(f"ip address add {rigs.WEFT_IP}/16 dev weft0")
        yield link


@pytest.fixture
def public_programs(monkeypatch):
    """Copies, since another user may not be able to reach the build."""
    need("root")
    with tempfile.TemporaryDirectory() as directory:
        for path in (WEFT, HTTPD, *BUILD.glob("libweft*.so"), *BUILD.glob("libweft.so.?")):
            shutil.copy(path, directory)
        shutil.chown(directory, STRANGER)
        monkeypatch.setenv("LD_LIBRARY_PATH", directory)
        monkeypatch.setenv("WEFT_RUNTIME_DIR", directory)
        yield Path(directory, WEFT.name), Path(directory, HTTPD.name)


def in_mounts(mounts):
    """A prefix under which each of these directories stands in for one of the machine's."""
    need("root")
    script = "".join(f"mount --rbind {source} {target} && " for target, source in mounts.items())
    return ["unshare", "--mount", "sh", "-c", script + 'exec "$@"', "sh"]


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def test_every_driver_can_run_as_root():
    need("io_uring", "xdp", "dpdk")
    done = doctor()
    assert verdicts(done) == dict.fromkeys(["io_uring", "epoll", "xdp", "dpdk"], True)
    assert done.returncode == 0


def test_without_privileges_the_kernel_drivers_remain():
    need("io_uring", "xdp")
    done = doctor(prefix=WITHOUT_PRIVILEGES)
    assert verdicts(done)["io_uring"] and verdicts(done)["epoll"] and not verdicts(done)["xdp"]
    assert done.returncode == 0
    assert done.stdout.count("CAP_BPF, which this process lacks (see above)") == 1


@pytest.mark.parametrize("call", ["io_uring_setup", "io_uring_enter", "io_uring_register"])
@pytest.mark.parametrize("answer", [EPERM, ENOSYS, "kill"])
def test_seccomp_against_io_uring(call, answer):
    need("io_uring")
    prefix = ["prlimit", "--core=0", PROGRAMS / "deny", call, answer]
    done = agree(False, "--driver", "io_uring", prefix=prefix)
    assert call in fixes(done, "a seccomp filter forbids", "systemd")[0]
    agree(True, "--driver", "epoll", prefix=prefix)


def test_a_filter_that_kills_for_another_call():
    prefix = ["prlimit", "--core=0", PROGRAMS / "deny", "epoll_create1", "kill"]
    assert "seccomp filter kills" in agree(False, "--driver", "epoll", prefix=prefix).stdout


def test_seccomp_against_bpf(veth):
    prefix = [PROGRAMS / "deny", "bpf", EPERM]
    assert "problem: a seccomp filter forbids bpf" in agree(False, *XDP, prefix=prefix).stdout
    done = agree(True, "--driver", "epoll", prefix=prefix)
    assert "warning: a seccomp filter forbids bpf" in done.stdout
    assert done.ready["steering"] == "cbpf"
    agree(False, "--driver", "epoll", "--require-ebpf", prefix=prefix)


@pytest.mark.parametrize("disabled, group, privileged, fix", [
    (2, -1, True, "sysctl kernel.io_uring_disabled=0"),
    (1, -1, False, "sysctl kernel.io_uring_group=0"),
    (1, 77, False, "sysctl kernel.io_uring_disabled=0"),
    (1, 0, False, None),
    (1, -1, True, None),
])
def test_io_uring_switched_off(tmp_path, disabled, group, privileged, fix):
    """On made-up files, since the real setting is the whole machine's."""
    need("io_uring")
    put(tmp_path / "io_uring_disabled", str(disabled))
    put(tmp_path / "io_uring_group", str(group))
    prefix = in_mounts({"/proc/sys/kernel": tmp_path}) + ([] if privileged else WITHOUT_PRIVILEGES)
    done = doctor("--driver", "io_uring", prefix=prefix)
    assert verdicts(done) == {"io_uring": not fix}
    assert not fix or fixes(done, "io_uring_disabled is") == [fix]


@pytest.mark.parametrize("missing", ["net_admin", "net_raw", "bpf"])
def test_a_missing_capability_is_named(veth, missing):
    rest = {"net_admin", "net_raw", "bpf", "ipc_lock"} - {missing}
    done = agree(False, *XDP, prefix=with_only(*rest))
    assert f"AF_XDP needs CAP_{missing.upper()}, which" in done.stdout


def test_another_user_gets_to_af_xdp_by_the_fixes(veth, public_programs):
    prefix = ["prlimit", "--memlock=1000000"]
    done = agree(False, *XDP, prefix=prefix + AS_STRANGER, programs=public_programs)
    prefix += prefix_from(done, "AF_XDP needs CAP_")
    done = agree(False, *XDP, prefix=prefix, programs=public_programs)
    assert done.stdout.count("problem:") == 1
    assert "CAP_IPC_LOCK" in fixes(done, "locked memory", "fix")[0]
    prefix = [word.replace("+bpf", "+bpf,+ipc_lock") for word in prefix]
    agree(True, *XDP, prefix=prefix, programs=public_programs)


def test_another_user_gets_ebpf_steering_by_the_fix(public_programs):
    need("ebpf")
    done = agree(True, "--driver", "epoll", prefix=AS_STRANGER, programs=public_programs)
    assert done.ready["steering"] == "cbpf"
    done = agree(True, "--driver", "epoll", prefix=prefix_from(done, "CAP_BPF"),
                 programs=public_programs)
    assert done.ready["steering"] == "ebpf" and "CAP_BPF" not in done.stdout


def test_a_user_namespace_gives_no_bpf():
    need("xdp")
    script = 'ip link add weft0 type veth peer name peer0 && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    assert "user namespace" in agree(False, *XDP, prefix=prefix).stdout


def test_locked_memory_for_io_uring():
    """Only some kernels count rings as locked, so a filter gives their answer."""
    need("io_uring")
    prefix = ["prlimit", "--memlock=4096", *WITHOUT_PRIVILEGES, PROGRAMS / "deny", "io_uring_setup",
              ENOMEM]
    done = agree(False, "--driver", "io_uring", prefix=prefix)
    assert fixes(done, "locked memory") == [f"prlimit --memlock={2**20} COMMAND"]


@pytest.mark.parametrize("options", [[], ["--ring-size", 8192], ["--cpus", CPUS[0]]])
def test_the_locked_memory_that_it_asks_for_is_what_af_xdp_locks(veth, options):
    options = [*XDP, *options, "--hugepages", "off"]
    done = doctor(*options, prefix=["prlimit", "--memlock=1000000", *WITHOUT_PRIVILEGES])
    asked = int(prefix_from(done, "locked memory")[1].removeprefix("--memlock="))
    with Program([str(word) for word in (HTTPD, *options, "--listen", ":0")]) as server:
        server.line(msg="ready")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    locked = int(re.search(r"RssShmem:\s+(\d+)", status)[1]) * 1024
    assert locked <= asked <= locked + 2**21


def test_the_file_limit():
    done = agree(False, "--driver", "epoll", prefix=["prlimit", "--nofile=8"])
    assert fixes(done, "hard limit") == ["prlimit --nofile=524288 COMMAND"]
    done = agree(True, "--driver", "epoll", prefix=["prlimit", "--nofile=8:64"])
    assert "warning: the hard limit of 64 open files" in done.stdout


@pytest.mark.parametrize("driver", ["epoll", "xdp", "dpdk"])
@pytest.mark.alone
def test_the_hugepages_that_it_asks_for_are_enough(veth, driver):
    need(driver)
    options = {"xdp": XDP, "dpdk": rigs.af_packet("weft0", 2)}.get(driver, ["--driver", driver])
    with rigs.free_hugepages(1):
        done = agree(True, *options)
        assert "warning" in done.stdout and done.ready["hugepages"] == "off"
        assert "hugepages" not in agree(True, *options, "--hugepages", "off").stdout
        apply_fixes(agree(False, *options, "--hugepages", "on"), "hugepages")
        done = agree(True, *options, "--hugepages", "on")
        assert "hugepages" not in done.stdout and done.ready["hugepages"] == "on"


@pytest.mark.parametrize("mode", ["xdpdrv", "xdpgeneric"])
def test_another_xdp_program(veth, mode):
    veth.weft.run(f"ip link set weft0 {mode} object {BUILD}/bpf/claim.bpf.o section xdp")
    apply_fixes(agree(False, *XDP), "already has an XDP program")
    agree(True, *XDP)


def test_a_queue_in_use(veth):
    with xdp_socket(1):
        done = doctor(*XDP)
        # Where the kernel has no xdp_diag, the doctor must own that it cannot see.
        if "weft0" in veth.weft.run("ss --xdp 2>&1"):
            assert "problem: queue 1 of weft0" in done.stdout
        else:
            assert "does not say whether a queue" in done.stdout


def test_too_few_queues(veth):
    veth.weft.run("ethtool -L weft0 rx 1")
    done = agree(True, *XDP)
    assert done.ready["queues"] == "1"
    apply_fixes(done, "1 queue for 2 reactors")
    done = agree(True, *XDP)
    assert done.ready["queues"] == "2" and "for 2 reactors" not in done.stdout


@pytest.mark.parametrize("device, cause", [("nosuch0", "no interface"), ("lo", "not Ethernet")])
def test_an_unusable_interface(veth, device, cause):
    assert cause in agree(False, *rigs.xdp(device)).stdout


def test_fixes_quote_the_interface():
    need("xdp")
    draw = random.Random(1)
    for _ in range(8):
        name = "w" + "".join(draw.choices("'\"$;&|`\\*(#!a", k=draw.randint(1, 14)))
        run("ip", "link", "add", "name", name, "mtu", 20000, "type", "veth", check=True)
        apply_fixes(agree(False, *rigs.xdp(name)), "MTU of 20000")
        apply_fixes(doctor(*rigs.xdp(name)), "is down")
        assert re.search(r"\bUP\b.* mtu (9000|1500)", run("ip", "link", "show", name).stdout)


def test_interrupts_on_the_wrong_cpus(veth, tmp_path):
    for queue in range(2):
        put(tmp_path / f"class/net/weft0/device/msi_irqs/{40 + queue}")
        put(tmp_path / f"names/{40 + queue}/actions", f"weft0-TxRx-{queue}")
        put(tmp_path / f"irq/{40 + queue}/smp_affinity_list", str(CPUS[0]))
        (tmp_path / f"irq/{40 + queue}/effective_affinity_list").symlink_to("smp_affinity_list")
    prefix = in_mounts({"/sys/class": tmp_path / "class", "/sys/kernel/irq": tmp_path / "names",
                        "/proc/irq": tmp_path / "irq"})
    done = doctor(*XDP, prefix=prefix)
    assert fixes(done, "other CPUs") == [f"echo {CPUS[1]} >/proc/irq/41/smp_affinity_list"]
    apply_fixes(done, "interrupt other CPUs", prefix)
    assert "interrupt" not in doctor(*XDP, prefix=prefix).stdout


def test_it_changes_nothing_and_leaves_a_server_alone(veth, monkeypatch, tmp_path):
    need("dpdk")

    def state():
        return (veth.weft.run("ip -d link; ss -xal; bpftool net"), list(tmp_path.iterdir()),
                (rigs.HUGEPAGES / "nr_hugepages").read_text())

    with Program([HTTPD, *XDP, "--listen", ":8080"]) as server:
        server.line(msg="ready")
        before = state()
        monkeypatch.setenv("WEFT_TAKEOVER", "on")
        for name in ("WEFT_RUNTIME_DIR", "RUNTIME_DIRECTORY", "TMPDIR"):
            monkeypatch.setenv(name, str(tmp_path))
        for device in ("weft0", "net_tap0", rigs.memif_device("server", tmp_path / "memif")):
            assert doctor("--device", device, "--promiscuous").returncode == 0
        assert state() == before and server.process.poll() is None


@pytest.mark.parametrize("device, privileged, cause", [
    ("net_null0,no-rx=1", False, None),
    ("net_af_packet0,iface=weft0", True, None),
    ("net_af_packet0,iface=weft0", False, "net_af_packet needs CAP_NET_RAW"),
    ("net_af_packet0,iface=nosuch0", True, "no interface named nosuch0"),
    ("net_tap0", True, None),
    ("net_tap0", False, "net_tap needs CAP_NET_ADMIN"),
    ("net_nosuch0", True, "no virtual device of that name"),
])
def test_virtual_devices(veth, device, privileged, cause):
    need("dpdk")
    done = agree(not cause, "--driver", "dpdk", "--device", device, "--ip", "198.18.0.9/16",
                 prefix=[] if privileged else WITHOUT_PRIVILEGES)
    assert not cause or cause in done.stdout


def test_dpdk_on_an_interface_by_the_fix(veth):
    need("dpdk")
    options = ["--driver", "dpdk", "--ip", "198.18.0.9/16"]
    [fix] = fixes(agree(False, *options, "--device", "weft0"), "kernel's name", "option")
    agree(True, *options, *shlex.split(fix))


def test_dpdk_without_a_temporary_directory(monkeypatch, tmp_path):
    need("dpdk")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert verdicts(doctor("--driver", "dpdk")) == {"dpdk": True}


def test_a_memif_socket_that_was_left_behind(tmp_path):
    need("dpdk")
    options = rigs.memif("server", tmp_path / "memif", rigs.WEFT_IP)
    agree(True, *options)  # which kills the server
    assert "memif exists" in agree(False, *options).stdout


class Machine:
    """A made-up PCI bus and /dev."""

    def __init__(self, root):
        self.root = root
        for name in ("bus/pci/devices", "module", "class/net", "dev/vfio"):
            (root / name).mkdir(parents=True)
        put(root / "dev/null")
        self.prefix = in_mounts({"/sys/bus/pci": root / "bus/pci", "/sys/module": root / "module",
                                 "/sys/class": root / "class", root / "dev/null": "/dev/null",
                                 "/dev": root / "dev"})

    def add(self, address, driver=None, group=None, kind="0x020000"):
        device = self.root / "bus/pci/devices" / address
        put(device / "class", kind)
        if driver:
            put(self.root / "drivers" / driver / "unbind")
            (device / "driver").symlink_to(self.root / "drivers" / driver)
        if group:
            put(self.root / "groups" / group / "devices" / address)
            (device / "iommu_group").symlink_to(self.root / "groups" / group)
        return device

    def add_vfio(self, *names):
        for name in names:
            put(self.root / "dev/vfio" / name)

    def problems(self, *prefix, device=PCI, options=("--hugepages", "off"), weft=WEFT):
        self.done = doctor("--driver", "dpdk", "--device", device, *options,
                           prefix=[*self.prefix, *prefix], weft=weft)
        found = re.findall(r"^  problem: (.*)$", self.done.stdout, re.M)
        assert self.done.returncode == bool(found)
        return found


@pytest.fixture
def machine():
    need("dpdk", "root")
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        root.chmod(0o755)
        yield Machine(root)


@pytest.mark.parametrize("spelling", [PCI, "3b:00.0", " 0000:3B:00.0\n", "3b:0.0,key=a:b"])
def test_a_device_on_vfio(machine, spelling):
    machine.add(PCI, "vfio-pci", "12")
    machine.add("0000:3a:00.0", "pcieport", "12", kind="0x060400")
    machine.add("0000:3b:00.1", None, "12")
    machine.add_vfio("vfio", "12")
    assert machine.problems(device=spelling) == []


def test_the_device_that_a_pod_was_given(machine):
    machine.add(PCI, "iavf", "12")
    done = doctor("--driver", "dpdk", prefix=[*machine.prefix, "env", f"PCIDEVICE_FAST={PCI}"])
    assert f"{PCI} is bound to iavf" in done.stdout


def test_no_such_device(machine):
    assert machine.problems() == [f"there is no network device at {PCI}"]
    machine.add(PCI, "nvme", "12", kind="0x010802")
    assert machine.problems() == [f"there is no network device at {PCI}"]


def test_a_device_that_the_kernel_has(machine):
    machine.add(PCI, "ixgbe", "12")
    assert machine.problems() == [f"{PCI} is bound to ixgbe, not to vfio-pci"]
    assert fixes(machine.done, "ixgbe") == [f"weft-host-setup --device {PCI} --vfio --apply"]


@pytest.mark.parametrize("child", ["", "virtio1"])
def test_an_interface_leads_to_its_address(veth, machine, child):
    device = machine.add(PCI, "ixgbe", "12") / child
    device.mkdir(exist_ok=True)
    (machine.root / "class/net/weft0").mkdir()
    (machine.root / "class/net/weft0/device").symlink_to(device)
    machine.problems(device="weft0")
    assert fixes(machine.done, "kernel's name", "option") == [f"--device {PCI}"]


def test_no_iommu(machine):
    machine.add(PCI, "ena")
    assert "behind no IOMMU" in machine.problems()[0]
    put(machine.root / "module/vfio/parameters/enable_unsafe_noiommu_mode", "Y")
    assert machine.problems() == [f"{PCI} is bound to ena, not to vfio-pci"]


def test_vfio_without_an_iommu_needs_hugepages_and_more_capabilities(machine):
    machine.add(PCI, "vfio-pci", "0")
    put(machine.root / "groups/0/name", "vfio-noiommu")
    machine.add_vfio("vfio", "noiommu-0")
    assert machine.problems() == ["this device needs hugepages, and --hugepages is off"]
    assert "CAP_SYS_RAWIO, CAP_SYS_ADMIN" in machine.problems(*WITHOUT_PRIVILEGES)[0]


def test_a_shared_group(machine):
    machine.add(PCI, "vfio-pci", "12")
    machine.add("0000:3b:00.1", "ixgbe", "12")
    machine.add_vfio("vfio", "12")
    assert machine.problems() == [f"{PCI} shares its IOMMU group with 0000:3b:00.1, which ixgbe "
                                  "drives"]
    apply_fixes(machine.done, "shares", machine.prefix)
    assert (machine.root / "drivers/ixgbe/unbind").read_text() == "0000:3b:00.1\n"


def test_access_to_vfio(machine, public_programs):
    machine.add(PCI, "vfio-pci", "12")
    machine.add_vfio("vfio")
    (machine.root / "dev/vfio/vfio").chmod(0o666)
    assert machine.problems() == ["cannot use /dev/vfio/12: No such file or directory"]
    assert fixes(machine.done, "/dev/vfio/12", "docker") == ["--device /dev/vfio/12"]

    machine.add_vfio("12")
    stranger = ["prlimit", "--memlock=1000000", *AS_STRANGER]
    denied, locked = machine.problems(*stranger, weft=public_programs[0])
    assert "Permission denied" in denied and "locked memory" in locked
    apply_fixes(machine.done, "/dev/vfio/12", machine.prefix)
    assert machine.problems(*stranger, weft=public_programs[0]) == [locked]


@pytest.mark.alone
def test_hugepages_on_another_node(machine):
    put(machine.add(PCI, "vfio-pci", "12") / "numa_node", "0")
    machine.add_vfio("vfio", "12")
    put(machine.root / "pool/free_hugepages", "3")
    put(machine.root / "pool/nr_hugepages", "5")
    pool = "/sys/devices/system/node/node0/hugepages/hugepages-2048kB"
    with rigs.free_hugepages(64):
        assert machine.problems(options=()) == []
        machine.problems(*in_mounts({pool: machine.root / "pool"}), options=())
    needed = 8 + 16 * len(CPUS)
    assert fixes(machine.done, "device's NUMA node") == [f"echo {needed + 2} >{pool}/nr_hugepages"]


@pytest.mark.parametrize("options, status, cause", [
    (["--devise", "eth0"], 2, "unknown option --devise"),
    (["--driver", "rdma"], 2, "expected auto, io_uring"),
    (["eth0"], 2, "unexpected argument 'eth0'"),
    (["--cpus", "1023"], 1, "CPU 1023 does not exist"),
])
def test_bad_options(options, status, cause):
    done = run(WEFT, "doctor", *options)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("device", ["x\nxdp: can run\x1b[2J", "%s%n", "a" * 5000, "3b:00.", ""])
def test_a_strange_device(device):
    done = doctor("--device", device)
    assert done.returncode == 1 and "\x1b" not in done.stdout and "died" not in done.stdout
    assert not verdicts(done)["xdp"] and not verdicts(done)["dpdk"]
