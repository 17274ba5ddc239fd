"""The frames of weft-bench packets --mode send: their headers, next hops and directions."""

import itertools
import re
from contextlib import contextmanager

import pytest

from model_nic import model_rig
from support import CPUS, NULL_DEVICE, errors_in, need, rig_for, run
from tcpdump import capturing
from test_packets import PACKETS, figures, mac_of, packets, running
from harness import rigs
from harness.program import wait_for


def dissect(shape, directory, count, *options):
    """What tcpdump says of the first frames, each on one line."""
    with rig_for(shape) as rig, capturing(rig, directory / "out", count,
                                          "ether dst 02:00:00:00:00:00"):
        rig.programs.enter_context(running("--mode", "send", "--rate", 5000, *options, *rig.options,
                                           place=rig.on_weft))
    text = run("tcpdump", "-Z", "root", "-nevvt", "-r", directory / "out", check=True).stdout
    return text.replace("\n ", " ").splitlines()


def flows_of(lines):
    return [re.search(r"(\S+)\.(\d+) > (\S+)\.(\d+): ", line).groups() for line in lines]


@pytest.mark.parametrize("shape, tag", [("xdp-1q-1r", []), ("dpdk-1q-1r", ["--vlan-tag", 4094])])
@pytest.mark.parametrize("source, destination, sources, destinations, verdict, size", [
    (" 10.0.0.255 - 10.0.1.0 : 65534-65535", "10.1.0.3/31:7000-7002", ["10.0.0.255", "10.0.1.0"],
     ["10.1.0.2", "10.1.0.3"], "[no cksum]", 60),
    ("[FD00::FFFF-fd00::1:0]:65534-65535", "[fd01::2/127]:7000-7002", ["fd00::ffff", "fd00::1:0"],
     ["fd01::2", "fd01::3"], "[udp sum ok]", 80)], ids=["v4", "v6"])
def test_every_flow_has_its_turn(shape, tag, source, destination, sources, destinations, verdict,
                                 size, tmp_path):
    lines = dissect(shape, tmp_path, 240, "--from", source, "--to", destination, *tag)
    flows = flows_of(lines)
    assert sorted(flows[:24]) == sorted(itertools.product(
        sources, ["65534", "65535"], destinations, ["7000", "7001", "7002"]))
    assert flows == flows[:24] * 10
    for line in lines:
        assert verdict in line and "bad" not in line and ("vlan 4094" in line) == bool(tag)
        assert f"length {size + 4 * bool(tag)}:" in line


def test_two_reactors_share_millions_of_flows_in_an_imix(tmp_path):
    lines = dissect("xdp-4q-2r", tmp_path, 600, "--imix", "--from", "[fd00::/96]:60000-60999",
                    "--to",
                    "fd01::/96")
    assert len(set(flows_of(lines))) == 600 and all("[udp sum ok]" in line for line in lines)


def test_frames_carry_the_device_s_vlan(tmp_path):
    lines = dissect("dpdk-1q-1r", tmp_path, 3, "--vlan", 12, "--size", 64)
    assert len(lines) == 3 and all("length 64: vlan 12," in line for line in lines)


@contextmanager
def router(driver):
    """Linux routes between the two devices of one host. Yields both hosts, and Weft's options."""
    need(driver, "root")
    with rigs.Namespace() as host, rigs.Namespace() as middle:
        middle.run("sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 "
                   "net.ipv6.conf.default.accept_dad=0")
        host.run("sysctl -q net.ipv6.conf.default.disable_ipv6=1")
        for i in range(2):
            host.run(f"ip link add weft{i} up type veth peer name port{i} netns {middle.path}")
            middle.run(f"ip link set port{i} up",
                       f"ip address add 198.{18 + i}.0.254/16 dev port{i}",
                       f"ip address add fd0{i}::fe/64 dev port{i}")
        wait_for(lambda: middle.run("ip -6 address show scope link").count("fe80") == 2, "IPv6")
        yield host, middle, ["--cpus", CPUS[0], *(
            [*rigs.xdp("weft0"), "--second-device", "weft1", "--claim", "all"] if driver == "xdp"
            else [*rigs.af_packet("weft0", 1), "--second-device", "net_af_packet1,iface=weft1"])]


@pytest.mark.parametrize("driver", ["xdp", "dpdk"])
@pytest.mark.parametrize("addresses", [
    "--from 198.18.0.1-198.18.0.4 --to 198.19.0.1 --next-hop 198.18.0.254 "
    "--second-next-hop 198.19.0.254",
    "--from fd00::1-fd00::4 --to fd01::1 --next-hop fd00::fe --second-next-hop fd01::fe"],
    ids=["v4", "v6"])
def test_both_ways_through_a_router_that_is_found_by_its_address(driver, addresses):
    with router(driver) as (host, middle, options), host.entered():
        done = packets("--mode", "send", "--bidirectional", "--rate", 400, "--timeout", "20s",
                       *addresses.split(), *options)
        assert f"to_mac={mac_of(middle, 'port0')}" in done.stderr
        assert middle.run("ip neighbor").count(mac_of(host, "weft0")) == 4
    result = figures(done)
    assert result["numbered"] == result["sent"] > result["reverse_sent"] > 0
    assert result["reverse_lost"] == 0


def test_loss_in_one_direction_is_told_apart():
    with router("xdp") as (host, middle, options), host.entered():
        middle.run("sysctl -q net.ipv4.conf.port1.forwarding=0")
        result = figures(packets("--mode", "send", "--bidirectional", "--rate", 400, "--timeout",
                                 "1s", "--next-hop", "198.18.0.254", "--second-to-mac",
                                 mac_of(middle, "port1"), *options), 1)
    assert result["lost"] >= result["reverse_lost"] == result["reverse_sent"] > 0
    assert result["numbered"] > 0


def test_the_next_hop_s_answer_may_come_to_any_reactor():
    with rig_for("xdp-4q-2r-v6") as rig, rig.on_weft():
        done = packets("--mode", "send", "--rate", 100, "--from", rig.ip, "--next-hop", rig.peer_ip,
                       *rig.options)
        assert figures(done)["sent"] > 0 and mac_of(rig.link.peer, "peer0") in done.stderr


@pytest.mark.parametrize("options, status, cause", [
    ("--next-hop 198.18.0.9", 1, "198.18.0.9 did not answer ARP"),
    ("--to fd00::1 --size 70", 2, "cannot hold these headers"),
    ("--bidirectional", 2, "needs a --second-device"),
    ("--to 10.0.0.1:8-9 --from 10.0.0.2:1-2 --claim udp:9", 2, "only some of the flows"),
])
def test_what_cannot_be_sent(options, status, cause):
    need("dpdk")
    done = packets("--mode", "send", *options.split(), *NULL_DEVICE)
    assert (done.returncode, done.stdout) == (status, "") and cause in errors_in(done)[0]["msg"]


@pytest.mark.parametrize("profile, kind", [("mlx5", "nic"), ("ixgbe", "poll")])
def test_latency_is_from_the_nic_s_timestamps_if_it_has_them(profile, kind):
    with model_rig(profile, reactors=1) as rig, rig.on_weft():
        rig.link.peer.run("nft 'table netdev t { chain c { type filter hook ingress device peer0 "
                          "priority 0; udp dport 9 fwd to peer0; }; }'")

        def measure():
            result = figures(run(*rig.command(
                *PACKETS, "--mode", "send", "--rate", 200, "--duration", "1s", "--timeout", "20s",
                "--promiscuous", *rig.options)))
            return result if result[f"{kind}_timestamps"] else None

        # A NIC's clock is of use only once it has been read twice.
        result = wait_for(measure, f"{kind} timestamps")
    assert result["max_us"] > 0 and bool(result["nic_timestamps"]) == (kind == "nic")
