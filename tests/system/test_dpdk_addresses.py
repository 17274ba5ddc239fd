"""DPDK as a neighbour on a link: its announcements, its gateways and its routes."""

import pytest

from support import (BUILD, HTTPD, NULL_DEVICE, PEER_IP6, WEFT_IP6, check_echo, check_one_message,
                     need, rig_for, run)
from test_unit import check
from harness.program import wait_for
from harness.rigs import PEER_IP, WEFT_IP

ECHO = BUILD / "weft-echo"
PORT = 7000
BEYOND = ["198.19.0.9", "fd01::9"]  # the peer's too, but on no network of Weft's


def test_probes_and_announcements():
    check("neighbor")


@pytest.fixture
def rig():
    with rig_for("dpdk-2q-2r-v6") as made:
        made.link.peer.run(*(f"ip address add {ip} dev lo" for ip in BEYOND),
                           "sysctl -q net.ipv4.conf.all.arp_ignore=1")
        yield made


def echo_from(rig, source):
    client = rig.socket(to=source)
    client.bind((source, 0))
    client.connect((WEFT_IP6 if ":" in source else WEFT_IP, PORT))
    check_echo(client, 100_000)


def test_a_neighbour_that_knew_another_mac_is_told_the_new_one(rig):
    rig.link.peer.run(*(f"ip neighbour add {ip} dev peer0 lladdr 02:00:00:00:00:99 nud stale"
                        for ip in (WEFT_IP, WEFT_IP6)))
    mac = rig.link.weft.run("ip -brief link show weft0").split()[2]
    rig.start(ECHO, "--listen", f":{PORT}")
    wait_for(lambda: all(mac in rig.link.peer.run(f"ip neighbour show {ip}")
                         for ip in (WEFT_IP, WEFT_IP6)), "the announcements")


def test_a_host_with_no_network_of_its_own_reaches_its_gateway(rig):
    rig.options[rig.options.index("--ip") + 1] = f"{WEFT_IP}/32,{WEFT_IP6}/128"
    rig.start(ECHO, "--listen", f":{PORT}", "--gateway", f"{PEER_IP},{PEER_IP6}")
    for source in (PEER_IP, PEER_IP6, *BEYOND):
        echo_from(rig, source)


@pytest.mark.parametrize("routes", [
    [f"198.19.0.0/16={PEER_IP},fd01::/64={PEER_IP6}"],
    [f" 198.19.0.9 VIA {PEER_IP} ", "[fd01::]/16 via fe80::2\n"],
    [f"0.0.0.0/1=198.18.0.77, 128.0.0.0/1={PEER_IP}, fc00::/7={PEER_IP6}, ::/0=fd00::77"],
])
def test_the_longest_route_is_taken_before_the_gateway(rig, routes):
    rig.start(ECHO, "--listen", f":{PORT}", "--gateway", "198.18.0.77,fd00::77",
              *(word for route in routes for word in ("--route", route)))
    for source in BEYOND:
        echo_from(rig, source)


def test_a_network_without_a_gateway_is_on_the_link(rig):
    rig.link.peer.run("ip address add 198.19.1.1/24 dev peer0")
    rig.start(ECHO, "--listen", f":{PORT}", "--route", "198.19.1.0/24", "--gateway", "198.19.1.1")
    for source in ("198.19.1.1", BEYOND[0]):
        echo_from(rig, source)


@pytest.mark.parametrize("route, cause", [
    ("10.0.0.0/33=198.18.0.2", "a network and a gateway"),
    ("10.0.0.0/=198.18.0.2", "a network and a gateway"),
    ("10.0.0.0/8=fd00::2", "a network and a gateway"),
    ("10.0.0.0/8=", "a network and a gateway"),
    ("10.0.0.0/8=224.0.0.1", "a network and a gateway"),
    (",".join(f"10.0.{i}.0/24" for i in range(65)), "at most 64 routes"),
    ("10.0.0.0/8=192.0.2.1", "its gateway is not on a network of --ip"),
    ("fd01::/64", "no address of its family"),
], ids=lambda text: text[:24])
def test_a_wrong_route(route, cause):
    need("dpdk")
    check_one_message(run(HTTPD, *NULL_DEVICE, "--route", route), 2, cause)
