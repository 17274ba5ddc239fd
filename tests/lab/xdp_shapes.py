"""The ways that AF_XDP meets a NIC in the lab. Each is set up as an operator would, and undone."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from in_lab import lab_rig
from support import WEFT_IP6
from guest import lab
from harness.rigs import WEFT_IP, xdp

VLAN = 100


@dataclass(frozen=True)
class Shape:
    mode: str
    reactors: int
    nic: str = None  # if the peer is cabled straight to it
    bond: str = None
    vlan: bool = False
    rxvlan: str = "on"


SHAPES = {
    "igb": Shape("native,zero-copy", 8, nic=lab.IGB),
    "virtio": Shape("native,zero-copy", 4, nic=lab.VIRTIO_NET),
    "active-backup": Shape("native,zero-copy", 4, bond="active-backup"),
    "lacp": Shape("native,zero-copy", 8, bond="802.3ad lacp_rate fast xmit_hash_policy layer3+4"),
    "vlan": Shape("generic,copy", 2, vlan=True),
    "vlan-unstripped": Shape("native,zero-copy", 2, vlan=True, rxvlan="off"),
    "vlan-on-bond": Shape("generic,copy", 2, bond="active-backup", vlan=True),
}


@contextmanager
def on_shape(guest, name):
    shape = SHAPES[name]
    nics = [nic.name for nic in ([shape.nic] if shape.nic else lab.MEMBERS[:1 + bool(shape.bond)])]
    device, commands, made = nics[0], [], []
    if shape.bond:
        commands += [f"link add bond0 type bond miimon 100 mode {shape.bond}",
                     *(f"link set {nic} master bond0" for nic in nics)]
        made.append(device := "bond0")
    commands.append(f"link set {device} up")
    if shape.vlan:
        commands.append(f"link add link {device} name vlan0 up type vlan id {VLAN}")
        made.append(device := "vlan0")
    commands += [f"address add {WEFT_IP}/24 dev {device}",
                 f"address add {WEFT_IP6}/64 dev {device} nodad"]
    undo = [f"address flush dev {device}", *(f"link delete {link}" for link in reversed(made)),
            *(f"link set {nic} down" for nic in nics)]
    with ExitStack() as stack:
        if not shape.nic:
            stack.enter_context(lab.switch(guest, name == "lacp", VLAN * shape.vlan))
        if shape.nic != lab.VIRTIO_NET:
            guest.run("set -e;" + "".join(f"ethtool -L {nic} combined {shape.reactors};"
                                          f"ethtool -K {nic} rxvlan {shape.rxvlan};"
                                          for nic in nics))
        stack.callback(guest.run, lab.ip_batch(undo))
        guest.run(lab.ip_batch(commands))
        options = [*xdp(device), "--cpus", f"0-{shape.reactors - 1}"]
        rig = stack.enter_context(lab_rig(guest, shape.nic or lab.UPLINK, options))
        rig.shape, rig.device = shape, device
        rig.await_ping()
        yield rig
