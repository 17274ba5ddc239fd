"""The packaged units under a real systemd, in the guest."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

import pytest

from support import PROGRAMS, get, need
from harness import guest as guests
from guest.machine import INTEL_NIC, VIRTIO_NIC
from harness.program import parse_log, wait_for
from harness.rigs import WEFT_IP

CAPABILITIES = {"DAC_OVERRIDE": 1, "NET_BIND_SERVICE": 10, "NET_ADMIN": 12, "NET_RAW": 13,
                "IPC_LOCK": 14, "SYS_ADMIN": 21, "BPF": 39}
ON_THE_KERNEL = ["NET_BIND_SERVICE", "BPF"]
RAW_FRAMES = [*ON_THE_KERNEL, "NET_ADMIN", "NET_RAW", "IPC_LOCK"]


@pytest.fixture(scope="module")
def guest(packages):
    """A machine of its own, since the packages stay on it."""
    need("root")
    with guests.boot() as guest:
        for package in packages.values():
            guest.run(f"dpkg-deb --fsys-tarfile {package} | tar -x --keep-directory-symlink -C /")
        guest.run("systemd-sysusers weft.conf && systemctl daemon-reload")
        guest.run(f"ip link set {guest.interface(VIRTIO_NIC)} name data0 up && "
                  f"ip address add {WEFT_IP}/24 dev data0")
        yield guest


@dataclass
class Service:
    guest: guests.Guest
    unit: str = ""

    def configure(self, **options):
        lines = "".join(f"{name}={value}\n" for name, value in options.items())
        self.guest.run(f"printf '{lines}' >>/etc/weft/httpd.env")

    def start(self, template, **options):
        self.unit = f"{template}@httpd"
        self.configure(WEFT_LISTEN=":80", **options)
        status, output = self.control("start")
        assert status == 0, output + self.log()

    def control(self, verb):
        return self.guest.attempt("systemctl", verb, self.unit, seconds=120)

    def __getitem__(self, name):
        return self.guest.run("systemctl", "show", "--value", "-p", name, self.unit).strip()

    def log(self):
        return self.guest.run(f"journalctl --sync; journalctl -o cat -u {self.unit} "
                              "--since @$(cat /run/since)")

    def ready_line(self):
        return wait_for(lambda: [line for line in parse_log(self.log()) if line["msg"] == "ready"],
                        "the ready line")[-1]

    def get(self, path="/plaintext"):
        with self.guest.peers[VIRTIO_NIC].entered():
            client = socket.create_connection((WEFT_IP, 80), 30)
        with client:
            return get(client, path)

    def check_confinement(self, capabilities):
        pid = self["MainPID"]
        status = dict(line.split(":\t", 1) for line in
                      self.guest.run(f"grep : /proc/{pid}/status").splitlines() if ":\t" in line)
        granted = sum(1 << CAPABILITIES[name] for name in capabilities)
        assert [int(status[name], 16) for name in ("CapEff", "CapBnd")] == [granted, granted]
        assert status["Uid"].split()[1] == self.guest.run("id -u weft").strip() != "0"
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        assert "Read-only" in self.guest.attempt(f"nsenter -t {pid} --mount touch /etc/weft/new")[1]

    def check_clean_stop(self):
        assert self.control("stop")[0] == 0
        assert (self["Result"], self["NRestarts"]) == ("success", "0")
        wait_for(lambda: "msg=stopped" in self.log(), "the last line")


@pytest.fixture
def service(guest):
    guest.run("date +%s.%6N >/run/since; rm -rf /etc/weft/* /run/systemd/system/weft*; "
              "systemctl daemon-reload")
    service = Service(guest)
    yield service
    print(service.log())
    service.control("stop")
    service.control("reset-failed")


@pytest.mark.parametrize("template, options, ready, capabilities", [
    ("weft", {}, {"driver": "io_uring", "steering": "ebpf"}, ON_THE_KERNEL),
    ("weft", {"WEFT_DRIVER": "epoll"}, {"driver": "epoll", "steering": "ebpf"}, ON_THE_KERNEL),
    ("weft-xdp", {"WEFT_DEVICE": "data0"}, {"driver": "xdp"}, RAW_FRAMES)],
    ids=["io_uring", "epoll", "xdp"])
def test_it_starts_confined_and_reloads_with_no_request_lost(service, template, options, ready,
                                                             capabilities):
    def load():
        for count in range(100_000):
            assert service.get() == "Hello, World!"
            if reloaded.wait(0.01):
                return count

    service.start(template, **options)
    assert ready.items() <= service.ready_line().items()
    service.check_confinement(capabilities)
    reloaded, pids = Event(), [service["MainPID"]]
    with ThreadPoolExecutor() as pool:
        loading, slow = pool.submit(load), pool.submit(service.get, "/sleep?ms=3000")
        try:
            for _ in range(2):
                assert service.control("reload") == (0, "")
                pids.append(service["MainPID"])
            wait_for(lambda: service.guest.run("cat", f"/sys/fs/cgroup{service['ControlGroup']}"
                                               "/cgroup.procs").split() == pids[-1:], "one process")
        finally:
            reloaded.set()
        assert loading.result() > 0
        slow.result()
    assert len(set(pids)) == 3 and "not our child" not in service.log()
    assert ready.items() <= service.ready_line().items()
    service.check_confinement(capabilities)
    service.check_clean_stop()


@pytest.mark.parametrize("mistake", [{"WEFT_DRAIN": "soon"}, {"WEFT_ROOT": "/no/such/directory"}])
def test_a_reload_that_fails_says_so_and_changes_nothing(service, mistake):
    service.start("weft")
    pid = service["MainPID"]
    service.configure(**mistake)
    assert service.control("reload")[0] != 0
    assert (service["SubState"], service["MainPID"]) == ("running", pid)
    assert service.get() == "Hello, World!"
    service.check_clean_stop()


def test_the_watchdog_is_fed_after_a_reload_and_restarts_a_stuck_reactor(service):
    drop_ins = "/run/systemd/system/weft@httpd.service.d"
    service.guest.run(f"install -D {PROGRAMS}/phases /opt/phases; mkdir {drop_ins}; "
                      f"printf '[Service]\\nWatchdogSec=5s' >{drop_ins}/quick.conf; "
                      "systemctl daemon-reload")
    service.start("weft")
    assert service.control("reload")[0] == 0
    pid = service["MainPID"]
    service.get("/sleep?ms=8000")
    assert (service["MainPID"], service["NRestarts"]) == (pid, "0")

    service.configure(PROGRAM="/opt/phases")
    assert service.control("restart")[0] == 0
    host, port = service.ready_line()["listen"].split(":")
    service.guest.run(f"printf l | nc -w 1 {host} {port}")  # its handler then loops for ever
    wait_for(lambda: (service["NRestarts"], service["SubState"]) == ("1", "running"),
             "a restart", 60)
    assert "Watchdog timeout" in service.log()


def test_wrong_usage_is_not_started_again(service):
    service.unit = "weft@httpd"
    service.configure(WEFT_DRAIN="soon")
    assert service.control("start")[0] != 0
    assert (service["ActiveState"], service["NRestarts"]) == ("failed", "0")
    wait_for(lambda: "WEFT_DRAIN: expected" in service.log(), "the cause")


def may_open(service, path):
    """For writing, as the service: with its user, capabilities, mounts and device policy."""
    drop_ins = f"/run/systemd/system/{service.unit}.service.d"
    service.guest.run(f"mkdir -p {drop_ins}; printf '[Service]\\nType=oneshot\\nRestart=no\\n"
                      f"ExecStart=\\nExecStart=dd if=/dev/null of={path} conv=nocreat,notrunc' "
                      f">{drop_ins}/open.conf; systemctl daemon-reload")
    if service.control("start")[0] == 0:
        return True
    wait_for(lambda: f"dd: failed to open '{path}'" in service.log(), "dd's complaint")
    return False


@pytest.mark.parametrize("template, allowed", [("weft-dpdk", []), ("weft-dpdk-bifurcated", [0]),
                                               ("weft-dpdk-vmbus", [0, 1, 2])])
def test_a_dpdk_unit_opens_only_what_its_devices_need(service, template, allowed):
    """Soft RoCE and a PCI device on UIO stand for the devices, and its registers for a ring."""
    address = INTEL_NIC.address
    service.guest.run(
        "modprobe --all rdma_rxe ib_uverbs uio_pci_generic && rdma link add rxe0 type rxe netdev lo"
        f" && cd /sys/bus/pci/devices/{address} && echo {address} >driver/unbind && "
        f"echo uio_pci_generic >driver_override && echo {address} >/sys/bus/pci/drivers_probe")
    service.unit = f"{template}@httpd"
    paths = ["/dev/infiniband/uverbs0", "/dev/uio0", f"/sys/bus/pci/devices/{address}/resource0"]
    try:
        assert [may_open(service, path) for path in paths] == [i in allowed for i in range(3)]
    finally:
        service.guest.run("rdma link delete rxe0")


@pytest.mark.parametrize("template, options, capabilities", [
    ("weft-dpdk-bifurcated", {}, RAW_FRAMES),
    ("weft-dpdk-vmbus", {"WEFT_DPDK_ARGS": "--iova-mode=pa"}, CAPABILITIES)])
def test_dpdk_serves_beside_the_kernel_s_driver(service, template, options, capabilities):
    """A packet socket stands for the device. VMBus needs physical addresses."""
    service.guest.run("ip address flush dev data0")
    service.guest.peers[VIRTIO_NIC].run("ethtool -K peer0 tx off")
    service.guest.run("weft-host-setup", "--hugepages", "256M", "--apply", seconds=120)
    service.start(template, WEFT_DEVICE="net_af_packet0,iface=data0", WEFT_IP=f"{WEFT_IP}/24",
                  **options)
    assert service.get() == "Hello, World!"
    service.check_confinement(capabilities)
    service.check_clean_stop()


def test_dpdk_serves_from_a_vfio_device(service):
    """Last, since the kernel loses the NIC."""
    service.guest.run("ip address flush dev data0 && ip link set data0 down")
    service.guest.run("weft-host-setup", "--hugepages", "256M", "--device", VIRTIO_NIC.address,
                      "--vfio", "--owner", "weft", "--apply", seconds=120)
    service.start("weft-dpdk", WEFT_DEVICE=VIRTIO_NIC.address, WEFT_IP=f"{WEFT_IP}/24")
    assert {"driver": "dpdk", "hugepages": "on"}.items() <= service.ready_line().items()
    assert service.get() == "Hello, World!"
    service.check_confinement(ON_THE_KERNEL + ["IPC_LOCK"])
    assert "not applicable" in service.control("reload")[1]
    service.check_clean_stop()
