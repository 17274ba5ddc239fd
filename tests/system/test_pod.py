"""A DPDK pod's device and addresses, from what the SR-IOV plugin and Multus give it."""

import json

import pytest

from support import HTTPD, WEFT_IP6, check_one_message, get, need, port_of, rig_for, run
from harness import rigs
from harness.program import Program

ABSENT = "ffff:ff:1f.7"
SHARED = "203.0.113.10"
CLUSTER = {"name": "cluster", "interface": "eth0", "ips": ["198.18.7.7"], "default": True}


def attachment(*ips, pci=None):
    device = {"device-info": {"type": "pci", "pci": {"pci-address": pci}}} if pci else {}
    return {"name": "default/weft", "interface": "net1", "ips": ips, "dns": {}, **device}


def test_it_waits_for_the_status_and_serves_its_addresses(tmp_path):
    status = tmp_path / "status"
    status.touch()
    with rig_for("dpdk-1q-1r-v6") as rig:
        rig.options[rig.options.index("--ip") + 1] = f"{SHARED}/32,198.18.0.0/16,fd00::/64"
        rig.link.peer.run(f"ip route add {SHARED} via {rigs.WEFT_IP}")
        with rig.on_weft():
            server = rig.programs.enter_context(Program(
                [HTTPD, "--listen", "bypass::0", "--network-status", status, *rig.options]))
        server.line(msg="waiting for the network status")
        (tmp_path / "new").write_text(json.dumps([
            CLUSTER, attachment("198.18.9.9", pci=ABSENT), attachment("203.0.113.1"),
            attachment(rigs.WEFT_IP, f"{WEFT_IP6}/64")], indent=4))
        (tmp_path / "new").rename(status)
        for ip in (rigs.WEFT_IP, WEFT_IP6, SHARED):
            with rig.connect((ip, port_of(server))) as client:
                assert get(client, "/plaintext") == "Hello, World!"
        rig.check_path(server.stop())


def start(tmp_path, status, **devices):
    need("dpdk")
    path = tmp_path / "status"
    if status is not None:
        path.write_text(status if isinstance(status, str) else json.dumps(status))
    devices = devices or {"PCIDEVICE_VF": ABSENT, "PCIDEVICE_VF_INFO": '{"a":1,"b":2}'}
    return run(HTTPD, "--driver", "dpdk", "--ip", "198.18.0.0/16", "--network-status", path,
               "--hugepages", "off", env=devices)


def test_the_plugins_device_is_the_one_that_dpdk_is_asked_for(tmp_path):
    done = start(tmp_path, [attachment(rigs.WEFT_IP, pci=ABSENT.upper())])
    check_one_message(done, 1, f"DPDK cannot open {ABSENT}")


@pytest.mark.parametrize("devices", [{"PCIDEVICE_A": f"{ABSENT},ffff:ff:1f.6"},
                                     {"PCIDEVICE_A": ABSENT, "PCIDEVICE_B": "ffff:ff:1f.6"}])
def test_it_does_not_guess_between_devices(tmp_path, devices):
    check_one_message(start(tmp_path, [], **devices), 2, "more than one device", "--device")


@pytest.mark.parametrize("status, cause", [
    (None, "No such file"),
    ('[{"ips": ["198.18', "cannot read"),
    ("[" * 100000, "cannot read"),
    ({"ips": [rigs.WEFT_IP]}, "no address"),
    ([7, {"ips": 7}, attachment(7, "nonsense")], "no address"),
    ([CLUSTER, attachment("203.0.113.1"), attachment(rigs.WEFT_IP, pci="0000:00:00.0")],
     "no address"),
], ids=["absent", "cut short", "deep", "no list", "wrong types", "others'"])
def test_a_status_without_its_address(tmp_path, status, cause):
    check_one_message(start(tmp_path, status), 2, cause)
