"""Giving the lab's NICs to DPDK, and asking a server there whether it is ready."""

from contextlib import contextmanager

from guest.lab import restore_name
from harness.program import wait_for
from harness.rigs import WEFT_IP
from in_lab import lab_rig
from support import WEFT_IP6

ADMIN = "127.0.0.1:9100"


def bind(guest, address, driver):
    device = f"/sys/bus/pci/devices/{address}"
    guest.run(f"set -e; modprobe {driver};"
              f"[ ! -e {device}/driver ] || echo {address} >{device}/driver/unbind;"
              f"echo {driver} >{device}/driver_override;"
              f"echo {address} >/sys/bus/pci/drivers/{driver}/bind")


@contextmanager
def on_vfio(guest, *nics):
    for nic in nics:
        bind(guest, nic.address, "vfio-pci")
    try:
        yield
    finally:
        for nic in nics:
            bind(guest, nic.address, "igb")
            restore_name(guest, nic)


def dpdk_rig(guest, cabled_to_peer, *devices, reactors=2, options=()):
    return lab_rig(guest, cabled_to_peer,
                   ["--driver", "dpdk", *(word for name in devices for word in ("--device", name)),
                    "--ip", f"{WEFT_IP}/24,{WEFT_IP6}/64", "--cpus", f"0-{reactors - 1}", *options])


def await_readyz(guest, status):
    def ask():
        return guest.attempt("curl", "--silent", "--noproxy", "*", "--output", "/dev/null",
                             "--write-out", "%{http_code}", f"http://{ADMIN}/readyz")[1]

    wait_for(lambda: ask().strip() == str(status), f"{status} from /readyz", 60)
