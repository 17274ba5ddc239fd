"""Weft on PCI devices, Linux 6.1 and real cgroups, in an emulated machine."""

import re
from contextlib import contextmanager

import pytest

from support import BUILD, HTTPD, PEER_IP6, ROOT, WEFT_IP6, Rig, check_datagrams, check_echo
from guest.machine import CONTROL, INTEL_NIC, VIRTIO_NIC, VMWARE_NIC
from harness.program import parse_log
from harness.rigs import WEFT_IP

SETUP = ROOT / "deploy/host-setup"
ECHO = BUILD / "weft-echo"
PORT = 8080
GROUP = "/sys/fs/cgroup/limited"
POOLS = "/sys/devices/system/node/node[01]/hugepages/hugepages-2048kB/nr_hugepages"
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups",
             "--inh-caps=+ipc_lock", "--ambient-caps=+ipc_lock"]
KERNEL_DRIVER_TESTS = [
    "test_unit.py -k 'on_kernel_driver or four_buffers or reactors_across or test_part and fiber'",
    "test_steering.py test_echo.py test_conformance.py -k 'not xdp and not dpdk and not pcap'",
]


@contextmanager
def set_up(guest, *options):
    try:
        yield guest.run(SETUP, *options, "--apply")
    finally:
        guest.run(SETUP, "--undo", "--apply")


@contextmanager
def addressed(guest, nic):
    name = guest.interface(nic)
    guest.run(f"ip link set {name} up; ip address add {WEFT_IP}/24 dev {name}")
    try:
        yield name
    finally:
        guest.run(f"ip address flush dev {name}; ip link set {name} down")


def on_dpdk(nic):
    return ["--driver", "dpdk", "--device", nic.address, "--ip", f"{WEFT_IP}/24,{WEFT_IP6}/64"]


def driver_of(guest, nic):
    return guest.run(f"basename $(readlink /sys/bus/pci/devices/{nic.address}/driver)").strip()


def outside(guest, nic):
    return Rig([], WEFT_IP, host=guest.peers[nic])


@contextmanager
def serving(guest, *command):
    """It must stop cleanly, with no error, and with nothing in its log but log lines."""
    with guest.start(*command, "--listen", f":{PORT}") as server:
        server.line(msg="ready")
        try:
            yield server
            server.stop()
        finally:
            print(server.log())
        assert all(re.match("level=(guest|info|warning) ", line)
                   for line in server.log().splitlines())


def check_curl(guest, nic, host=WEFT_IP, reactors="01"):
    """Those reactors answer. Each request has its own connection."""
    done = outside(guest, nic).run("curl", "--noproxy", "*", "-sS", "--fail-early", "-m", 20,
                                   "-H", "Connection: close",
                                   *[f"http://{host}:{PORT}/reactor"] * 24)
    assert done.returncode == 0 and set(done.stdout.split()) == set(reactors), done.stderr


def check_bulk(guest, nic):
    rig = outside(guest, nic)
    check_echo(rig.connect((WEFT_IP, PORT)), 2 << 20)
    check_datagrams(rig, (WEFT_IP, PORT))


def test_the_kernel_is_6_1(guest):
    assert guest.run("uname -r").startswith("6.1.")


def doctor(guest, nic, *prefix):
    status, output = guest.attempt(*prefix, "env", f"LD_LIBRARY_PATH={BUILD}",
                                   BUILD / "weft", "doctor", "--device", nic.address)
    print(output)
    return status


def test_dpdk_says_that_the_device_is_not_bound(guest):
    assert doctor(guest, VIRTIO_NIC) == 1
    status, output = guest.attempt(HTTPD, *on_dpdk(VIRTIO_NIC))
    assert status == 1 and len(output.splitlines()) == 1, output
    assert "vfio-pci" in parse_log(output)[0]["fix"]


class TestDpdkOnVirtio:
    @pytest.fixture(scope="class", autouse=True)
    def bound(self, guest):
        with set_up(guest, "--hugepages", "256M", "--device", guest.interface(VIRTIO_NIC),
                    "--vfio", "--owner", "nobody"):
            assert driver_of(guest, VIRTIO_NIC) == "vfio-pci"
            yield
        assert driver_of(guest, VIRTIO_NIC) == "virtio-pci"

    def test_curl_is_answered_where_rss_puts_each_flow(self, guest):
        guest.peers[VIRTIO_NIC].run(f"ip address replace {PEER_IP6}/64 dev peer0 nodad")
        with serving(guest, HTTPD, *on_dpdk(VIRTIO_NIC)) as server:
            server.line(msg="ready", queues="2", rss="yes", mode="interrupts", hugepages="on")
            check_curl(guest, VIRTIO_NIC)
            check_curl(guest, VIRTIO_NIC, f"[{WEFT_IP6}]")
        # Only ARP and neighbor discovery are passed on. A wrong hash would pass on half of all.
        assert server.counters().get("handoffs", 0) < server.counters()["frames_received"] / 10

    @pytest.mark.parametrize("hugepages", ["on", "off"])
    def test_it_echoes_in_bulk(self, guest, hugepages):
        with serving(guest, ECHO, *on_dpdk(VIRTIO_NIC), "--hugepages", hugepages):
            check_bulk(guest, VIRTIO_NIC)

    def test_the_owner_needs_only_to_lock_memory(self, guest):
        assert doctor(guest, VIRTIO_NIC, *AS_NOBODY) == 0
        with serving(guest, *AS_NOBODY, HTTPD, *on_dpdk(VIRTIO_NIC)):
            check_curl(guest, VIRTIO_NIC)

    def test_a_device_in_use_is_neither_shared_nor_taken_back(self, guest):
        with serving(guest, HTTPD, *on_dpdk(VIRTIO_NIC)):
            status, output = guest.attempt(ECHO, *on_dpdk(VIRTIO_NIC))
            assert status == 1 and len(output.splitlines()) == 1, output
            print(output)
            status, output = guest.attempt(SETUP, "--undo", "--apply")
            assert status == 1 and f"a program is using {VIRTIO_NIC.address}" in output
            check_curl(guest, VIRTIO_NIC)


class TestXdp:
    def test_curl_is_answered_where_rss_puts_each_flow(self, guest):
        with addressed(guest, VIRTIO_NIC) as name, \
                serving(guest, HTTPD, "--driver", "xdp", "--device", name) as server:
            server.line(msg="ready", queues="2", rss="yes", mode="native,copy")
            # Attaching a program makes this kernel's virtio_net turn RSS off, unseen.
            guest.run("ethtool", "-X", name, "equal", 2)
            check_curl(guest, VIRTIO_NIC)
        assert server.counters()["accepted"] == 24 and "handoffs" not in server.counters()

    def test_busy_polling(self, guest):
        with addressed(guest, VIRTIO_NIC) as name, \
                set_up(guest, "--device", name, "--irq-cpus", "1,0", "--busy-poll"), \
                serving(guest, ECHO, "--driver", "xdp", "--device", name, "--busy-poll"):
            check_bulk(guest, VIRTIO_NIC)

    @pytest.mark.parametrize("nic", [VIRTIO_NIC, VMWARE_NIC], ids=lambda nic: nic.name)
    def test_it_echoes_in_bulk(self, guest, nic):
        with addressed(guest, nic) as name, \
                serving(guest, ECHO, "--driver", "xdp", "--device", name) as server:
            check_bulk(guest, nic)
        assert server.counters()["tcp_segments_sent"] > 0


def limited(guest, limits):
    """The start of a command that runs in a new cgroup."""
    guest.run("set -e; echo +cpu +cpuset +hugetlb >/sys/fs/cgroup/cgroup.subtree_control;"
              f"[ ! -d {GROUP} ] || rmdir {GROUP}; mkdir {GROUP};" +
              "".join(f"echo {value} >{GROUP}/{name};" for name, value in limits.items()))
    return ["sh", "-c", f'echo $$ >{GROUP}/cgroup.procs && exec "$@"', "sh"]


@pytest.mark.parametrize("limits, reactors, pinned", [
    ({"cpu.max": "100000 100000"}, "1", "no"),
    ({"cpu.max": "200000 100000"}, "2", "yes"),
    ({"cpuset.cpus": "1"}, "1", "yes")])
def test_reactors_follow_the_cgroup(guest, limits, reactors, pinned):
    with serving(guest, *limited(guest, limits), HTTPD) as server:
        server.line(msg="ready", reactors=reactors, pinned=pinned)


class TestHugepageLimit:
    """The machine has plenty. A page past hugetlb.2MB.max is refused only when it is touched."""

    @pytest.fixture(scope="class", params=["io_uring", "epoll", "xdp", "dpdk"])
    def options(self, guest, request):
        if request.param == "dpdk":
            with set_up(guest, "--hugepages", "256M", "--device", VIRTIO_NIC.address, "--vfio"):
                yield on_dpdk(VIRTIO_NIC)
            return
        with set_up(guest, "--hugepages", "256M"), addressed(guest, VIRTIO_NIC) as name:
            yield ["--driver", request.param, *(["--device", name] * (request.param == "xdp"))]

    @pytest.mark.parametrize("limit", [{"hugetlb.2MB.max": 0}, {"hugetlb.2MB.max": "4M"},
                                       {"hugetlb.2MB.rsvd.max": "4M"}], ids=str)
    def test_it_serves_from_ordinary_pages(self, guest, options, limit):
        with serving(guest, *limited(guest, limit), ECHO, *options) as server:
            server.line(msg="ready", hugepages="off")
            check_echo(outside(guest, VIRTIO_NIC).connect((WEFT_IP, PORT)), 1 << 20)
        assert "hugepages of 2 MiB" in server.line(level="warning")["msg"]

    def test_insisting_names_a_limit_that_is_enough(self, guest, options):
        command = [ECHO, *options, "--hugepages", "on"]
        status, output = guest.attempt(*limited(guest, {"hugetlb.2MB.max": "4M"}), *command)
        assert status == 1 and len(output.splitlines()) == 1, output
        enough = re.search(r"(\d+) MiB in all", output)[1]
        with serving(guest, *limited(guest, {"hugetlb.2MB.max": f"{enough}M"}), *command) as server:
            server.line(msg="ready", hugepages="on")
            check_echo(outside(guest, VIRTIO_NIC).connect((WEFT_IP, PORT)), 4 << 20)


@pytest.mark.parametrize("selection", KERNEL_DRIVER_TESTS)
def test_the_system_tests_pass(guest, selection):
    status, output = guest.attempt(
        f"cd tests/system && CI=true WEFT_TEST_BUILD={BUILD} /usr/bin/python3 -m pytest "
        f"--tb=short {selection}", seconds=900)
    assert status == 0, output


@pytest.mark.parametrize("nic", [INTEL_NIC, VMWARE_NIC], ids=lambda nic: nic.model)
def test_dpdk_on_other_makes(guest, nic):
    with set_up(guest, "--hugepages", "256M", "--device", nic.address, "--vfio"):
        with serving(guest, HTTPD, *on_dpdk(nic)):
            # QEMU's vmxnet3 accepts RSS settings, but puts every SYN on its first queue.
            check_curl(guest, nic, reactors="0" if nic == VMWARE_NIC else "01")
        with serving(guest, ECHO, *on_dpdk(nic)):
            check_bulk(guest, nic)


class TestHostSetup:
    def test_it_sets_and_undoes_hugepages_queues_interrupts_and_polling(self, guest):
        with addressed(guest, VIRTIO_NIC) as name:
            def state():
                return guest.run(
                    f"cat {POOLS} /sys/class/net/{name}/napi_defer_hard_irqs; "
                    f"ls /sys/class/net/{name}/queues; cd /sys/class/net/{name}/device; "
                    "cat /proc/irq/*/$(basename $(pwd -P))-*put.0/../smp_affinity_list").split()

            before = state()
            options = ["--hugepages", " 63 mb", "--device", VIRTIO_NIC.address[5:].upper(),
                       "--queues", 1, "--irq-cpus", 1, "--busy-poll"]
            assert "node 1: 0 -> 32" in guest.run(SETUP, *options) and state() == before
            with set_up(guest, *options):
                assert state() == ["32", "32", "2", "rx-0", "tx-0", "1", "1"]
            assert state() == before

    def test_it_keeps_the_nic_that_carries_a_route(self, guest):
        status, output = guest.attempt(SETUP, "--device", CONTROL.address, "--vfio", "--apply")
        assert status == 1 and "eth0 carries the route to 198.19.0.0/24" in output
        assert driver_of(guest, CONTROL) == "virtio-pci"

    @pytest.mark.parametrize("options, cause", [
        ("--device 00:1f.2 --vfio", "not a network device"),
        ("--hugepages 2G", "node 0 has only")])
    def test_it_refuses_what_would_harm_the_host(self, guest, options, cause):
        status, output = guest.attempt(SETUP, *options.split(), "--apply")
        assert status == 1 and cause in output

    def test_a_run_that_fails_half_way_changes_nothing(self, guest):
        status, output = guest.attempt("env", "PATH=/usr/bin", SETUP, "--hugepages", "8M",
                                       "--device", VIRTIO_NIC.address, "--vfio", "--apply")
        assert status == 1 and "0 -> 4" in output and "install the package dpdk" in output
        assert guest.run(f"cat {POOLS}").split() == ["0", "0"]
