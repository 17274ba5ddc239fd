"""Weft's bonds of two of DPDK's igb ports. The switch, and so LACP's partner, is Linux."""

import random
from contextlib import contextmanager

import pytest

from dpdk_lab import ADMIN, await_readyz, dpdk_rig, on_vfio
from in_lab import PORT, check_conformance, check_echo_server, check_httpd
from support import HTTPD, WEFT_IP6, check_http_echo
from guest.lab import MEMBERS, UPLINK, pull_cable, switch
from harness.program import wait_for
from harness.rigs import WEFT_IP

MODES = ["active-backup", "lacp"]


@contextmanager
def bond_rig(guest, mode, lacp_switch=None, vlan=0, reactors=2):
    options = ["--bond", mode, *(["--vlan", vlan] if vlan else [])]
    with switch(guest, mode == "lacp" if lacp_switch is None else lacp_switch, vlan):
        try:
            with on_vfio(guest, *MEMBERS), dpdk_rig(
                    guest, UPLINK, *(nic.address for nic in MEMBERS), reactors=reactors,
                    options=options) as rig:
                yield rig
        finally:
            # QEMU holds frames for a stopped igb, and a port of the switch cannot go down with any.
            for nic in MEMBERS:
                guest.run(f"ip link set {nic.name} up")
                wait_for(lambda: "LOWER_UP" in guest.run(f"ip link show {nic.name}"), "the link")
    guest.run(";".join(f"ip link set {nic.name} down" for nic in MEMBERS))


@pytest.mark.parametrize("mode", MODES)
def test_it_serves(guest, mode):
    with bond_rig(guest, mode) as rig:
        assert rig.doctor()[0] == 0
        check_httpd(rig).line(msg="ready", mode="interrupts", rss="yes")
        check_echo_server(rig)


@pytest.mark.parametrize("mode", ["active-backup", pytest.param("lacp", marks=pytest.mark.short)])
def test_connections_survive_the_loss_of_each_member(guest, mode):
    def check_clients():
        for seed, client in enumerate(clients):
            check_http_echo(client, random.Random(seed).randbytes(20_000))

    def times_said(message, member):
        return server.log().count(f'msg="{message}" device={MEMBERS[member].address}')

    with bond_rig(guest, mode) as rig:
        server = rig.start(HTTPD, "--listen", f":{PORT}", "--admin", ADMIN)
        try:
            clients = [rig.programs.enter_context(rig.connect((ip, PORT)))
                       for ip in [WEFT_IP, WEFT_IP6] * 4]
            back = "the bond uses a member" if mode == "lacp" else "the link is up"
            for member in range(2):
                check_clients()
                pull_cable(guest, member)
                wait_for(lambda: times_said("the link is down", member), "the loss")
                check_clients()
                before = times_said(back, member)
                pull_cable(guest, member, plugged=True)
                wait_for(lambda: times_said(back, member) > before, "the member's return")
            check_clients()
            await_readyz(guest, 200)
            server.stop()
        finally:
            print(server.log())
            for member in range(2):
                pull_cable(guest, member, plugged=True)
        assert "level=error" not in server.log()


def test_a_switch_without_lacp_is_named_as_the_cause(guest):
    with bond_rig(guest, "lacp", lacp_switch=False) as rig:
        server = rig.start(HTTPD, "--listen", f":{PORT}", "--admin", ADMIN)
        assert "turn on LACP" in server.line(level="error")["fix"]
        await_readyz(guest, 503)
        server.stop()


@pytest.mark.parametrize("mode, vlan", [("active-backup", 100), ("lacp", 0)])
def test_conformance(guest, mode, vlan):
    with bond_rig(guest, mode, vlan=vlan, reactors=8) as rig:
        check_conformance(rig)
