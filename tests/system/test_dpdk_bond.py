"""Bonds of virtual links. Those of real NICs, with Linux as LACP's partner, are in tests/lab."""

import json
from contextlib import ExitStack

import pytest

from support import BUILD, CPUS, HTTPD, Rig, check_echo, check_one_message, need, run
from test_unit import check
from harness import rigs
from harness.program import Program, wait_for


def test_lacp_between_two_ends():
    check("lacp")


def bond_options(mode, prefix, ip, cpu):
    return ["--driver", "dpdk", "--bond", mode, "--ip", f"{ip}/16", "--cpus", str(cpu),
            *(f"--device=net_af_packet{i},iface={prefix}{i}" for i in range(2))]


@pytest.fixture
def link():
    """weft0 and weft1 are cabled to peer0 and peer1."""
    need("dpdk", "root", "two CPUs")
    with rigs.veth() as made:
        # Else the kernel would send on the backup member, from the bond's MAC address.
        made.weft.run("sysctl -q net.ipv6.conf.all.disable_ipv6=1",
                      f"ip link add weft1 up type veth peer name peer1 netns {made.peer.path}",
                      "ethtool -K weft1 tx off")
        made.peer.run("ip address flush dev peer0", "ip link set peer1 up",
                      "ethtool -K peer1 tx off")
        yield made


def test_the_backup_member_passes_nothing_on_and_gets_its_own_mac_back(link):
    link.peer.run("ip link add switch up type bridge", "ethtool -K switch tx off",
                  *(f"ip link set peer{i} master switch" for i in range(2)),
                  "bridge link set dev peer0 learning off",  # so both members get every frame
                  f"ip address add {rigs.PEER_IP}/16 dev switch")
    before = link.weft.run("ip -brief link show weft1").split()[2]
    rig = Rig(bond_options("active-backup", "weft", rigs.WEFT_IP, CPUS[0]), rigs.WEFT_IP, link=link)
    with rig.programs:
        server, address = rig.serve(BUILD / "weft-echo")
        server.line(msg="the bond uses a member", device="net_af_packet0")
        check_echo(rig.connect(address), 1 << 20)
        assert " 20 received, 0%" in rig.run("ping", "-c20", "-i0.01", rig.ip).stdout
        server.stop()
    assert link.weft.run("ip -brief link show weft1").split()[2] == before


def sent_on(link, member):
    return json.loads(link.weft.run(f"ip -json -stats link show weft{member}"))[0][
        "stats64"]["tx"]["packets"]


def test_lacp_uses_both_members_and_drops_one_that_goes_silent(link):
    with ExitStack() as stack:
        with link.weft.entered():
            server = stack.enter_context(Program(
                [HTTPD, "--listen", ":80", *bond_options("lacp", "weft", rigs.WEFT_IP, CPUS[0])]))
        with link.peer.entered():
            load = stack.enter_context(Program(
                [BUILD / "weft-bench", "http", f"http://{rigs.WEFT_IP}/sleep?ms=20",
                 "--connections", "32", "--duration", "60s",
                 *bond_options("lacp", "peer", rigs.PEER_IP, CPUS[1])]))
        server.line(msg="ready")
        wait_for(lambda: min(sent_on(link, 0), sent_on(link, 1)) > 200, "replies on both members")
        link.peer.run("ip link set peer0 down")
        server.line(msg="the bond has lost a member", device="net_af_packet0")
        load.line(msg="the bond has lost a member", device="net_af_packet0")
        before = sent_on(link, 1)
        wait_for(lambda: sent_on(link, 1) > before + 500, "replies on the other member")
        assert "level=error" not in server.log()


@pytest.mark.parametrize("options, status, cause", [
    (["--bond", "lacp", "--device", "net_null0,no-rx=1"], 1, "from 2 to 8 devices, and has 1"),
    (["--bond", "lacp", "--device", ",".join(f"net_null{i}" for i in range(9))], 1, "and has 9"),
    (["--bond", "lacp", "--device", "net_null0,size=64, net_null0"], 1, "names net_null0 twice"),
    (["--bond", "balance-rr", "--device", "net_null0,net_null1"], 2, "active-backup or lacp"),
    (["--device", "net_null0", "--device", "net_null1"], 2, "more than one device"),
])
def test_a_wrong_bond(options, status, cause):
    need("dpdk")
    check_one_message(run(HTTPD, "--driver", "dpdk", "--ip", f"{rigs.WEFT_IP}/16", "--hugepages",
                          "off", *options), status, cause)
