"""Raw frames and weft-bench packets, against Linux and against each other."""

import json
import signal
import socket
import struct
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from support import BUILD, CPUS, NULL_DEVICE, PROGRAMS, errors_in, freeze, need, rig_for, run
from harness import rigs
from harness.program import Program, wait_for

PACKETS = [BUILD / "weft-bench", "packets", "--json"]
SHAPES = ["xdp-1q-1r", "xdp-4q-2r", "dpdk-1q-1r", "dpdk-2q-2r"]
PEER_XDP = [*rigs.xdp("peer0"), "--cpus", CPUS[-1]]
ETH_P_IP, LOCAL_TYPE = 0x0800, 0x88b5
SO_RCVBUFFORCE = 33


def packets(*options):
    return run(*PACKETS, "--duration", "300ms", *options)


def figures(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


@contextmanager
def running(*options, place=ExitStack):
    """Yields a function that interrupts it, unless told to wait, and gives how it ended."""
    with place():
        process = subprocess.Popen([*map(str, (*PACKETS, "--duration", "1m", *options))], text=True,
                                   stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def finish(number=signal.SIGINT):
        if number:
            process.send_signal(number)
        output = process.communicate(timeout=60)
        return subprocess.CompletedProcess([], process.returncode, *output)

    finish.process = process
    with process:
        try:
            log = []
            assert any(log.append(line) or "msg=running" in line for line in process.stderr), log
            yield finish
        finally:
            process.kill()


def raw_socket(rig, kind=ETH_P_IP):
    with rig.on_peer():
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        raw.bind(("peer0", kind))
    raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 26)
    raw.settimeout(20)
    return rig.programs.enter_context(raw)


def mac_of(host, device):
    return json.loads(host.run(f"ip -json link show {device}"))[0]["address"]


def numbered(sequence, port=9):
    ip = struct.pack("!BxH4xBBH8x", 0x45, 46, 64, socket.IPPROTO_UDP, 0)
    return (b"\2\0\0\0\0\1\2\0\0\0\0\2\x08\0" + ip + struct.pack("!4H", 1234, port, 26, 0)
            + struct.pack("<IQ6x", 0x77650001, sequence))


def pings(rig):
    return rig.run("ping", "-c1", "-W1", rig.ip).returncode == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_linux_gets_every_frame_of_an_imix_over_the_flows(shape):
    with rig_for(shape) as rig, rig.socket(socket.SOCK_DGRAM) as sink:
        sink.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 26)
        sink.bind((rig.peer_ip, 7000))
        with rig.on_weft():
            result = figures(packets("--mode", "send", "--imix", "--flows", 5, "--rate", 2000,
                                     "--to", f"{rig.peer_ip}:7000", "--to-mac",
                                     mac_of(rig.link.peer, "peer0"), *rig.options))
        got = [sink.recvfrom(2000) for _ in range(result["sent"])]
    sizes = Counter(len(data) + 46 for data, _ in got)
    assert 100 < len(got) <= 601 and len({data[4:12] for data, _ in got}) == len(got)
    assert {peer for _, peer in got} == {(rig.ip, port) for port in range(7000, 7005)}
    assert sizes.keys() == {64, 594, 1518} and abs(sizes[64] - len(got) * 7 / 12) < 3
    mean = sum(sizes.elements()) / len(got)
    assert result["frame_bytes"] == pytest.approx(mean, abs=0.1) and "lost" not in result
    assert result["line_rate_percent"] == pytest.approx(
        result["rate"] * (mean + 20) * 8 / result["link_mbit_s"] / 1e4, abs=0.001)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_counter_finds_gaps_and_leaves_the_rest_alone(shape):
    with rig_for(shape) as rig, running("--mode", "count", "--claim", "UDP:9", *rig.options,
                                        "--duration", "1500ms", place=rig.on_weft) as finish:
        raw = raw_socket(rig)
        for sequence in [5, 6, 8, 7, 8, 12]:
            raw.send(numbered(sequence))
        raw.send(numbered(9, port=10))
        assert pings(rig)
        result = figures(finish(None), 1)
    assert [result[key] for key in ("received", "numbered", "doubled", "reordered", "lost",
                                    "errors", "frame_bytes")] == [6, 5, 1, 1, 3, 3, 64]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_reflector_returns_its_ether_type_alone(shape):
    with rig_for(shape) as rig, running("--mode", "reflect", "--claim", "ether:0x88b5",
                                        *rig.options, place=rig.on_weft) as finish:
        raw = raw_socket(rig, LOCAL_TYPE)
        source, rest = b"\2\0\0\0\0\2", struct.pack("!H", LOCAL_TYPE) + bytes(range(200))
        raw.send(b"\xff" * 6 + source + rest[:100])
        raw.send(numbered(0))
        raw.send(b"\2\0\0\0\0\1" + source + rest)
        back = raw.recv(2000)
        result = figures(finish())
    assert (back[:6], back[12:]) == (source, rest)
    assert (result["received"], result["sent"]) == (2, 1)


@pytest.mark.parametrize("shape", ["xdp-1q-1r", "dpdk-1q-1r"])
def test_the_calls(shape):
    need("xdp")
    with rig_for(shape) as rig, running("--mode", "reflect", "--claim", "ether:88b5", *PEER_XDP,
                                        place=rig.on_peer), rig.on_weft():
        done = run(PROGRAMS / "frames_calls", *rig.options)
    assert done.returncode == 0, done.stderr


def test_a_claim_on_everything_and_promiscuity_end_with_the_process():
    with rig_for("xdp-1q-1r") as rig:
        with running("--mode", "count", "--claim", "all", "--promiscuous", *rig.options,
                     place=rig.on_weft) as finish:
            assert not pings(rig)
            assert "promiscuity 1" in rig.link.weft.run("ip -details link show weft0")
            finish(signal.SIGKILL)
        wait_for(lambda: pings(rig), "the kernel to answer")
        assert "promiscuity 0" in rig.link.weft.run("ip -details link show weft0")


def test_the_queue_s_drops_explain_a_loss():
    with rig_for("xdp-1q-1r") as rig, running(
            "--mode", "count", "--claim", "udp:9", "--ring-size", 64, "--duration", "2s",
            *rig.options, place=rig.on_weft) as finish:
        raw = raw_socket(rig)
        freeze(finish.process)
        for sequence in range(500):
            raw.send(numbered(sequence))
        finish.process.send_signal(signal.SIGCONT)
        result = json.loads(finish(None).stdout)
    assert result["queue_0_drops"] == 500 - result["received"] > 0


@pytest.mark.parametrize("driver", ["xdp", "dpdk"])
def test_a_second_device_gets_what_the_first_sends(driver):
    need(driver, "root")
    run("sh", "-ec", "ip link add out0 up type veth peer name in0; ip link set in0 up", check=True)
    devices = ([*rigs.xdp("out0"), "--second-device", "in0"] if driver == "xdp" else
               [*rigs.af_packet("out0", 1), "--second-device", "net_af_packet1,iface=in0"])
    result = figures(packets("--mode", "send", "--claim", "udp:9", "--rate", 1000, "--size", 1518,
                             "--promiscuous", "--ring-size", 512, *devices))
    assert result["numbered"] == result["sent"] > 0 and result["p99_us"] >= result["p50_us"] > 0


def test_two_memif_devices_in_one_process(tmp_path):
    need("dpdk")
    result = figures(packets("--mode", "send", "--cpus", CPUS[0], "--timeout", "15s",
                             *rigs.memif("server", tmp_path / "link", rigs.WEFT_IP),
                             "--second-device",
                             rigs.memif_device("client", tmp_path / "link").replace("f0", "f1", 1)))
    assert result["numbered"] == result["sent"] > 1000


def test_a_search_finds_the_rate_of_a_policer():
    with rig_for("xdp-1q-1r") as rig, rig.on_weft():
        # Linux sends the frames back, up to 2,000 a second and a burst of 100.
        rig.link.peer.run("nft 'table netdev t { chain c { type filter hook ingress device peer0 "
                          "priority 0; udp dport 9 limit rate 2000/second burst 100 packets "
                          "fwd to peer0; }; }'")
        options = ["--mode", "send", "--claim", "udp:9", "--rate", "16k", "--duration", "200ms",
                   "--timeout", "100ms", *rig.options]
        lossy = figures(packets(*options), 1)
        found = figures(packets(*options, "--search"))
    assert lossy["errors"] == lossy["lost"] == lossy["sent"] - lossy["received"] > 0
    assert found["lost"] == 0 and found["trials"] > 1 and 0 < found["rate"] < 3000
    assert not found["generator_limited"]


def test_frames_go_round_memif_at_full_speed(tmp_path):
    need("dpdk", "two CPUs")
    link = tmp_path / "memif"
    with Program([*PACKETS, "--mode", "reflect", "--duration", "1m", "--wait", "1m", "--cpus",
                  str(CPUS[0]), *rigs.memif("server", link, rigs.WEFT_IP)]) as reflector:
        reflector.line(msg="ready")
        result = figures(packets("--mode", "send", "--search", "--timeout", "15s", "--cpus",
                                 CPUS[1], *rigs.memif("client", link, rigs.PEER_IP)))
        assert reflector.stop()["frames_sent"] >= result["sent"] == result["numbered"] > 1000
    assert result["p50_us"] > 0 and result["errors"] == 0


@pytest.mark.parametrize("options, status, cause", [
    (["--mode", "count"], 1, "no frame arrived"),
    (["--mode", "send", "--search", "--rate", 100, "--timeout", "10ms"], 1, "came back"),
    (["--mode", "send", "--size", 1519], 2, "does not fit an MTU of 1500"),
    (["--mode", "count", "--second-device", "net_null1"], 2, "only to --mode send"),
])
def test_no_result_on_a_silent_device(options, status, cause):
    need("dpdk")
    done = packets(*options, *NULL_DEVICE, "--duration", "50ms")
    assert (done.returncode, done.stdout) == (status, "") and cause in errors_in(done)[0]["msg"]


@pytest.mark.parametrize("driver", ["xdp", "dpdk"])
def test_a_link_that_never_comes_up(driver, tmp_path):
    with rig_for(f"{driver}-1q-1r") as rig, rig.on_weft():
        rig.link.peer.run("ip link set peer0 down")
        device = rig.options if driver == "xdp" else rigs.memif("server", tmp_path / "m", rig.ip)
        done = packets("--mode", "send", "--wait", "50ms", *device)
    assert (done.returncode, done.stdout) == (1, "") and "did not come up" in done.stderr


def test_xdp_claims_nothing_unasked():
    with rig_for("xdp-1q-1r") as rig, rig.on_weft():
        done = packets("--mode", "reflect", *rig.options)
    assert done.returncode == 2 and "--claim" in errors_in(done)[0]["fix"]


@pytest.mark.parametrize("options, cause", [
    ("", "needs --mode"), ("--mode bounce", "send, count, reflect or replay"),
    ("--mode send", "needs a bypass driver"), ("--mode send --size 63", "from 64"),
    ("--mode send --size 64 --imix", "exclude"), ("--mode send --burst 65", "at most 64"),
    ("--mode send --flows 70000", "at most 65535"),
    ("--mode count --rate 5", "only to --mode send"),
    ("--mode send --to [::1]:9 --from 10.0.0.1", "all IPv4 or all IPv6"),
    ("--mode send --to 10.0.0.9-10.0.0.1", "lower address to a higher"),
    ("--mode send --to fd00::/64", "from 96 to 128"), ("--mode send --to 10.0.0.1:0", "from 1 to"),
    ("--mode send --from 10.0.0", "addresses and ports"), ("--mode send --vlan-tag 4095", "4094"),
    ("--mode send --from 10.0.0.1:1-9 --flows 2", "exclude"),
    ("--mode send --next-hop 10.0.0.0/24", "one IPv4"), ("--mode replay", "needs --pcap"),
    ("--mode send --next-hop 10.0.0.1 --to-mac 2:0:0:0:0:1", "exclude"),
    ("--mode replay --pcap x --flat-out --rate 1", "exclude"), ("--mode send --loop", "replay"),
    ("--mode send --csv x", "need --rfc2544"), ("--mode send --rfc2544 --sizes 64,x", "32 sizes"),
    ("--mode send --search --permitted-loss 100%", "percentage"),
    ("--mode send --to-mac 02:00", "MAC address"),
    ("--mode count --claim udp:", "udp:9"), ("--mode count --claim ether:10000", "udp:9"),
    ("--mode send --connections 4", "does not apply"), ("--mode send --ring-size 100", "power of"),
    ("--mode send --promiscuous", "does not apply"),
])
def test_wrong_usage(options, cause):
    done = packets(*options.split())
    assert (done.returncode, done.stdout) == (2, "") and cause in errors_in(done)[0]["msg"]


def test_a_killed_memif_server_s_socket_file_is_named_as_the_cause(tmp_path):
    need("dpdk")
    options = ["--mode", "count", *rigs.memif("server", tmp_path / "memif", rigs.WEFT_IP)]
    with Program([*PACKETS, *options, "--wait", "1m"]) as killed:
        killed.line(msg="ready")
    assert "remove the socket file" in errors_in(packets(*options))[0]["fix"]
    (tmp_path / "memif").unlink()
    assert "did not come up" in packets(*options, "--wait", "0").stderr
    assert not (tmp_path / "memif").exists()
