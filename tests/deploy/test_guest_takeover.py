"""--takeover on Linux 6.1 and a PCI NIC. That kernel maps no rings of a bound AF_XDP socket."""

from contextlib import ExitStack

import pytest

from generations import GENERATION, PORT, Line, identity
from support import Rig, get
from guest.machine import VIRTIO_NIC
from harness.rigs import WEFT_IP


@pytest.mark.parametrize("driver", ["io_uring", "xdp"])
def test_no_request_fails(guest, driver):
    line = Line(Rig([], WEFT_IP, host=guest.peers[VIRTIO_NIC]))
    name = guest.interface(VIRTIO_NIC)

    def start(cpus):
        device = ["--device", name] if driver == "xdp" else []
        server = servers.enter_context(guest.start(
            GENERATION, "--listen", f":{PORT}", "--driver", driver, *device, "--cpus", cpus,
            "--takeover"))
        server.line(msg="ready")
        return server

    with ExitStack() as servers:
        servers.callback(guest.run, f"ip address flush dev {name}; ip link set {name} down")
        guest.run(f"ip link set {name} up; ip address add {WEFT_IP}/24 dev {name}")
        old = start("0,1")
        with line.under_load(datagrams=driver != "xdp"):
            for cpus in ("0", "0,1"):
                new = start(cpus)
                old.line(msg="handed over")
                with line.rig.connect(line.address) as client:
                    get(client, "/")
                    assert old.status() == 0
                    assert identity(get(client, "/"))[0] == new.pid
                if driver == "xdp":
                    new.line(msg="could not go on with the old process's AF_XDP rings, and made "
                                 "new ones")
                assert "level=error" not in old.log()
                old = new
        old.stop()
