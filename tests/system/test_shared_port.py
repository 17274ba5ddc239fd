"""Two addresses on one port, as a host with both families often has them."""

import socket

import pytest

from harness.rigs import WEFT_IP
from support import BUILD, HTTPD, OVER_IPV6, WEFT_IP6, check_echo, errors_in, get, rig_for, run

OTHER_IP = "198.18.0.77"


@pytest.mark.parametrize("addresses", [("0.0.0.0", "[::]"), (WEFT_IP, f"[{WEFT_IP6}]"),
                                       ("[::]", WEFT_IP)])
@pytest.mark.parametrize("driver", OVER_IPV6)
def test_each_family_is_served(driver, addresses):
    with rig_for(driver) as rig:
        server = rig.start(BUILD / "weft-echo", *(f"--listen={ip}:81" for ip in addresses))
        for ip in (WEFT_IP, WEFT_IP6):
            check_echo(rig.connect((ip, 81)), 1000)
            with rig.socket(socket.SOCK_DGRAM, ip) as client:
                client.sendto(b"hello", (ip, 81))
                assert client.recv(10) == b"hello"
        rig.check_path(server.stop())
        left_to_kernel = "xdp" in driver and WEFT_IP in addresses
        assert ("so the kernel serves it" in server.log()) == left_to_kernel


def test_a_third_address_stays_the_kernels():
    with rig_for("xdp-4q-2r-v6") as rig:
        device = rig.options[rig.options.index("--device") + 1]
        rig.link.weft.run(f"ip address add {OTHER_IP}/16 dev {device}")
        rig.start(HTTPD, f"--listen={WEFT_IP}:81", f"--listen=[{WEFT_IP6}]:81")
        rig.check_kernel_traffic(OTHER_IP, 81)
        with rig.connect((WEFT_IP, 81)) as client:
            assert get(client, "/plaintext") == "Hello, World!"


@pytest.mark.parametrize("addresses", [("", WEFT_IP), ("0.0.0.0", ""),
                                       (f"[{WEFT_IP6}]", "[::]")])
def test_addresses_that_overlap_are_refused(addresses):
    with rig_for("dpdk-2q-2r-v6") as rig, rig.on_weft():
        done = run(HTTPD, *rig.options, *(f"--listen=bypass:{ip}:81" for ip in addresses))
    assert done.returncode == 1 and "in use" in errors_in(done)[0]["msg"]
