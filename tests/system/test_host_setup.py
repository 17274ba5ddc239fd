"""deploy/host-setup on veths. What needs a PCI device or hugepages is in tests/deploy."""

import random

import pytest

from support import ROOT, need, run
from harness import rigs

SCRIPT = ROOT / "deploy/host-setup"
POLLING = "cat /sys/class/net/weft0/napi_defer_hard_irqs /sys/class/net/weft0/gro_flush_timeout"


class Host:
    """A namespace with a /sys and a /run of its own."""

    def __init__(self, namespace, run_directory):
        self.namespace, self.run_directory = namespace, run_directory

    def run(self, *command):
        with self.namespace.entered():
            return run("unshare", "--mount", "sh", "-c",
                       'mount -t sysfs sysfs /sys && mount --bind "$0" /run && exec "$@"',
                       self.run_directory, *command)

    def set_up(self, *options):
        done = self.run(SCRIPT, *options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def state(self):
        return self.run("sh", "-c", f"ls /sys/class/net/weft0/queues; {POLLING}").stdout.split()


@pytest.fixture
def host(tmp_path):
    need("root")
    with rigs.veth(4) as link:
        yield Host(link.weft, tmp_path)


def test_a_plan_changes_nothing(host):
    before = host.state()
    assert host.set_up("--device", " weft0 ", "--queues", "2 ", "--busy-poll").splitlines() == [
        "queues of weft0: rx 4 tx 4 -> rx 2 tx 2",
        "napi_defer_hard_irqs of weft0: 0 -> 2",
        "gro_flush_timeout of weft0: 0 -> 200000",
        "Nothing was changed. Add --apply to do this."]
    assert host.state() == before and not list(host.run_directory.iterdir())


def test_it_applies_once_and_undoes_only_when_told_to(host):
    before = host.state()
    options = ["--device", "weft0", "--queues", 1, "--busy-poll", "--apply"]
    host.set_up(*options)
    assert host.set_up(*options).count("already") == 3
    assert "queues of weft0: rx 1 tx 1 -> rx 4 tx 4" in host.set_up("--undo")
    assert host.state() == ["rx-0", "tx-0", "2", "200000"]
    host.set_up("--undo", "--apply")
    assert host.state() == before
    assert host.set_up("--undo", "--apply") == "Nothing to do.\n"


def test_one_undo_takes_back_any_series_of_runs(host):
    dice = random.Random(1)
    host.run("sh", "-c", "echo 7 >/sys/class/net/weft0/gro_flush_timeout")
    before = host.state()
    for _ in range(6):
        host.set_up("--device", "weft0", "--queues", dice.randint(1, 3), "--apply",
                    *dice.choice([[], ["--busy-poll"]]))
    assert host.state() != before
    host.set_up("--undo", "--apply")
    assert host.state() == before


def test_undoing_passes_over_an_interface_that_has_gone(host):
    host.set_up("--device", "weft0", "--queues", 2, "--busy-poll", "--apply")
    host.namespace.run("ip link delete weft0")
    assert host.set_up("--undo", "--apply").count("skipped") == 3
    assert host.set_up("--undo") == "Nothing to do.\n"


@pytest.mark.parametrize("commands, route", [
    (["address add 198.18.0.1/16 dev weft0"], "198.18.0.0/16"),
    (["address add 198.18.0.1/32 dev weft0"], "198.18.0.1"),
    (["route add default dev weft0 table 7"], "default"),
    (["route add fd00::/64 dev weft0"], "fd00::/64"),
    (["route add 192.0.2.0/24 nexthop dev lo nexthop dev weft0"], "192.0.2.0/24"),
    (["link add bridge0 up type bridge", "link set weft0 master bridge0",
      "route add default dev bridge0"], "default, through bridge0"),
])
def test_it_refuses_to_unbind_an_interface_that_carries_a_route(host, commands, route):
    options = [SCRIPT, "--device", "weft0", "--vfio", "--apply"]
    assert "weft0 is not a PCI device" in host.run(*options).stderr
    host.namespace.run(*(f"ip {command}" for command in commands))
    done = host.run(*options)
    assert done.returncode == 1 and f"weft0 carries the route to {route}\n" in done.stderr


@pytest.mark.parametrize("vendor, driver", [("0x15b3", "mlx5_core"), ("0x1414", "mana")])
def test_it_never_binds_a_bifurcated_device_even_one_that_has_no_driver(host, tmp_path, vendor,
                                                                        driver):
    device = tmp_path / "pci/0000:3b:00.0"
    (device / "iommu_group").mkdir(parents=True)
    (device / "class").write_text("0x020000\n")
    (device / "vendor").write_text(f"{vendor}\n")
    done = host.run("sh", "-c", 'mount --bind /run/pci /sys/bus/pci/devices && exec "$@"', "sh",
                    SCRIPT, "--device", "3b:00.0", "--vfio")
    assert done.returncode == 1 and driver in done.stderr and "leave out --vfio" in done.stderr


def test_it_names_the_driver_and_uuid_for_a_vmbus_device(host, tmp_path):
    uuid = "000d3a6e-4548-000d-3a6e-4548000d3a6e"
    for directory in ("net/eth1", "vmbus", uuid):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "net/eth1/ifindex").write_text("3\n")
    (tmp_path / "net/eth1/device").symlink_to(f"/run/{uuid}")
    (tmp_path / uuid / "subsystem").symlink_to("/run/vmbus")
    done = host.run("sh", "-c", 'mount --bind /run/net /sys/class/net && exec "$@"', "sh",
                    SCRIPT, "--device", "eth1", "--vfio")
    assert done.returncode == 1 and f"set-override {uuid} uio_hv_generic" in done.stderr


@pytest.mark.parametrize("options, status, cause", [
    ("", 2, "give --hugepages, --device or --undo"),
    ("--hugepages 512", 2, "not a size with a unit"),
    ("--queues 2", 2, "--device goes with"),
    ("--device weft0 --queues 0", 2, "not a count"),
    ("--device weft0 --irq-cpus 3-1", 2, "not a list of CPUs"),
    ("--device weft0 --vfio --busy-poll", 2, "not with --vfio"),
    ("--device weft0 --vfio --owner no-such-user", 2, "no user named"),
    ("--undo --device weft0", 2, "takes only --apply"),
    ("--device weft9 --busy-poll", 1, "no interface named weft9"),
    ("--device weft0 --queues 5", 1, "at most 4 queues"),
    ("--device weft0 --irq-cpus 99999", 1, "CPU 99999 is not online"),
    ("--device weft0 --irq-cpus 0", 1, "no interrupts"),
])
def test_bad_input_is_named(host, options, status, cause):
    done = host.run(SCRIPT, *options.split())
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr, done.stderr
