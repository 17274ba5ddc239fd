"""weft doctor on the DPDK devices that vfio-pci is not for, and on bonds. The bus is made up."""

from support import HTTPD, check_one_message, run
from test_doctor import PCI, fixes, in_mounts, machine, put  # noqa: F401

MELLANOX = "0x15b3"
UUID = "000d3a1b-7c5e-000d-3a1b-7c5e000d3a1b"


def test_a_mellanox_device_stays_with_the_kernel_and_needs_its_verbs_device(machine):  # noqa: F811
    device = machine.add(PCI, "mlx5_core")
    assert machine.problems() == [f"{PCI} has no verbs device, which DPDK reaches it through"]
    assert fixes(machine.done, "verbs") == ["modprobe -a ib_uverbs mlx5_ib"]
    put(device / "infiniband_verbs/uverbs3/dev")
    assert machine.problems() == ["cannot use /dev/infiniband/uverbs3: No such file or directory"]
    put(machine.root / "dev/infiniband/uverbs3")
    assert machine.problems() == []


def test_a_mellanox_device_on_vfio_must_go_back_to_the_kernel(machine):  # noqa: F811
    put(machine.add(PCI, "vfio-pci", "12") / "vendor", MELLANOX)
    assert machine.problems() == [
        f"{PCI} is bound to vfio-pci, and DPDK needs it to stay with mlx5_core"]
    done = run(*machine.prefix, HTTPD, "--driver", "dpdk", "--device", PCI, "--ip", "198.18.0.1/16",
               "--hugepages", "off")
    check_one_message(done, 1, PCI, "keep it bound to the kernel's driver")


def test_each_member_of_a_bond_is_examined(machine):  # noqa: F811
    second = "0000:3b:00.1"
    machine.add(PCI, "vfio-pci", "12")
    machine.add(second, "ixgbe", "13")
    machine.add_vfio("vfio", "12")
    options = ["--hugepages", "off", "--bond", "lacp"]
    assert machine.problems(device=f"{PCI},{second}", options=options) == [
        f"{second} is bound to ixgbe, not to vfio-pci"]
    assert machine.problems(options=options) == ["--bond needs from 2 to 8 devices, and has 1"]


def test_a_vmbus_device_needs_uio_and_hugepages(machine):  # noqa: F811
    def problems():
        return [cause for cause in machine.problems(device=UUID.upper()) if "huge" not in cause]

    bus = machine.root / "bus"
    device = bus / "vmbus/devices" / UUID
    machine.prefix = [*in_mounts({"/sys/bus": bus}), *machine.prefix]
    assert problems() == [f"there is no vmbus network device named {UUID}"]
    put(device / "class_id", "{f8615163-df3e-46c5-913f-f2d2f965ed0e}")
    put(bus / "vmbus/drivers/hv_netvsc/unbind")
    (device / "driver").symlink_to(bus / "vmbus/drivers/hv_netvsc")
    assert problems() == [f"{UUID} is bound to hv_netvsc, not to uio_hv_generic"]
    assert f"echo {UUID} >/sys/bus/vmbus/drivers/hv_netvsc/unbind" in fixes(machine.done, "netvsc,")
    put(device / "uio/uio2/dev")
    put(machine.root / "dev/uio2")
    assert problems() == [] and machine.done.returncode == 1
