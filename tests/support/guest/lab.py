"""The lab: a guest on a recent kernel, whose NICs have Linux's and DPDK's real drivers.

    peer -- IGB              peer -- UPLINK -+           +- SWITCH_PORTS[0] -- MEMBERS[0]
    peer -- VIRTIO_NET                       +- bridge --+
                                                         +- SWITCH_PORTS[1] -- MEMBERS[1]

Each peer is a namespace of the host's. The switch is a namespace in the guest, since the host's
kernel need have no bonds or VLANs. The lab shows behaviour, and never speed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from guest.machine import VIRTIO, Guest, Machine, Nic, boot
from guest.image import NEWEST_KERNEL

GIGABIT_PORT = f"{VIRTIO},speed=1000,duplex=full"  # LACP aggregates only links of a known speed
IGB = Nic("igb", 0x06, "igb", bus=1)
MEMBERS = (Nic("member0", 0x07, "igb", cable=0, bus=2), Nic("member1", 0x08, "igb", cable=1, bus=3))
# With hash=on, QEMU's device stalls even under the kernel's own stack.
VIRTIO_NET = Nic("virtio", 0x0a, f"{VIRTIO},mq=on,vectors=10,rss=on", tap_queues=4)
SWITCH_PORTS = (Nic("port0", 0x0b, GIGABIT_PORT, cable=0),
                Nic("port1", 0x0c, GIGABIT_PORT, cable=1))
UPLINK = Nic("uplink", 0x0d, GIGABIT_PORT)
NICS = (IGB, *MEMBERS, VIRTIO_NET, *SWITCH_PORTS, UPLINK)


@contextmanager
def boot_lab(cpus: int) -> Iterator[Guest]:
    """Each NIC's interface has the NIC's name, and is down."""
    machine = Machine(NEWEST_KERNEL, NICS, "igb bridge 8021q", cpus, nodes=1,
                      kernel_options="iommu=pt bonding.max_bonds=0")
    with boot(machine) as guest:
        guest.run("set -e; ip netns add switch; sysctl -q net.ipv6.conf.default.accept_dad=0;"
                  "ip netns exec switch sysctl -q net.ipv6.conf.default.disable_ipv6=1;" +
                  "".join(_rename(nic) for nic in NICS) +
                  "".join(f"ip link set {nic.name} netns switch;"
                          for nic in (*SWITCH_PORTS, UPLINK)))
        yield guest


def _rename(nic: Nic) -> str:
    device = f"/sys/bus/pci/devices/{nic.address}"
    return (f"for net in {device}/net/* {device}/virtio*/net/*; do "
            f"[ ! -e $net ] || ip link set ${{net##*/}} name {nic.name}; done;"
            f"echo 0 >/proc/sys/net/ipv6/conf/{nic.name}/accept_dad;")


def restore_name(guest: Guest, nic: Nic) -> None:
    """For an interface that the kernel's driver has made anew, as after vfio-pci."""
    guest.run(_rename(nic))


def ip_batch(commands: list[str], *options: str) -> str:
    """A script that runs the commands in one process, which is slow to start in the guest."""
    lines = "\n".join(commands)
    return f"ip {' '.join(options)} -batch - <<END\n{lines}\nEND\n"


@contextmanager
def switch(guest: Guest, lacp: bool = False, vlan: int = 0) -> Iterator[None]:
    """Joins UPLINK's peer to both MEMBERS. With `lacp` their ports are one link, and with `vlan`
    the frames on them have that tag."""
    ports = [nic.name for nic in SWITCH_PORTS]
    made = ["bridge0"]
    commands = ["link add bridge0 up type bridge mcast_snooping 0",
                f"link set {UPLINK.name} up master bridge0"]
    if lacp:
        commands += ["link add trunk up type bond mode 802.3ad miimon 100 lacp_rate fast "
                     "xmit_hash_policy layer3+4", *(f"link set {port} master trunk"
                                                    for port in ports)]
        made += (ports := ["trunk"])
    commands += [f"link set {port} up" for port in ports]
    if vlan:
        commands += [f"link add link {port} name {port}.{vlan} up type vlan id {vlan}"
                     for port in ports]
        made += (ports := [f"{port}.{vlan}" for port in ports])
    commands += [f"link set {port} master bridge0" for port in ports]
    guest.run(ip_batch(commands, "-netns", "switch"))
    try:
        yield
    finally:
        guest.run(ip_batch([*(f"link delete {name}" for name in reversed(made)),
                            *(f"link set {nic.name} down" for nic in SWITCH_PORTS)],
                           "-netns", "switch"))


def pull_cable(guest: Guest, member: int, plugged: bool = False) -> None:
    """Both ends lose the link, or with `plugged` get it back."""
    for nic in (MEMBERS[member], SWITCH_PORTS[member]):
        guest.set_link(nic, plugged)
