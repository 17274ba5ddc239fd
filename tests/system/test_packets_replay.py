"""weft-bench packets --mode replay, as tcpdump sees it."""

import random
import struct

import pytest

from support import NULL_DEVICE, errors_in, need, rig_for
from tcpdump import capturing
from test_packets import figures, packets, running
from harness import pcap

SOURCE = "02:00:00:00:00:77"
EPOCH = 1_700_000_000 * 10**9
MILLISECOND = 10**6


def frames(count):
    """Of every size, and some with a VLAN tag."""
    source = random.Random(count)
    sizes = [18, 59, 60, 1514, *(source.randint(60, 1514) for _ in range(count - 4))]
    return [bytes.fromhex("020000000001" + SOURCE.replace(":", "")
                          + ("81000007" if size % 5 == 1 else "") + "88b5")
            + source.randbytes(size - 14) for size in sizes]


def spaced(sent, gap):
    return [(EPOCH + i * gap, frame) for i, frame in enumerate(sent)]


def replay(shape, directory, content, count, *options):
    """Returns the figures, and the first `count` records that tcpdump saw."""
    (directory / "in").write_bytes(content)
    with rig_for(shape) as rig, capturing(rig, directory / "out", count, f"ether src {SOURCE}"):
        with rig.on_weft():
            result = figures(packets("--mode", "replay", "--pcap", directory / "in", *options,
                                     "--timeout", "20s", *rig.options))
    return result, pcap.read((directory / "out").read_bytes())


@pytest.mark.parametrize("shape, write", [
    ("xdp-1q-1r", pcap.classic), ("xdp-4q-2r", pcap.pcapng), ("dpdk-1q-1r", pcap.pcapng),
    ("dpdk-2q-2r", lambda records: pcap.classic(records, order=">"))])
def test_flat_out_every_frame_arrives_unchanged_and_in_order(shape, write, tmp_path):
    sent = frames(5000)
    result, seen = replay(shape, tmp_path, write(spaced(sent, 10**9)), len(sent), "--flat-out")
    intact = [frame for _, frame in seen] == sent
    assert intact and result["sent"] == len(sent)
    assert result["frame_bytes"] == pytest.approx(sum(map(len, sent)) / len(sent) + 4, abs=0.1)


@pytest.mark.parametrize("write", [pcap.classic, pcap.pcapng])
def test_by_default_it_takes_the_capture_s_time_even_past_the_duration(write, tmp_path):
    sent = frames(5)
    times = [EPOCH + offset * MILLISECOND for offset in (0, 100, -5000, 100, 400)]
    result, seen = replay("xdp-1q-1r", tmp_path, write(zip(times, sent)), len(sent))
    assert [frame for _, frame in seen] == sent and result["seconds"] >= 0.4


def test_a_rate_replaces_the_capture_s_pace(tmp_path):
    sent = frames(21)
    result, seen = replay("xdp-1q-1r", tmp_path, pcap.classic(spaced(sent, 3600 * 10**9)),
                          len(sent), "--rate", 100)
    assert [frame for _, frame in seen] == sent and result["seconds"] >= 0.2


def test_a_loop_starts_again_until_it_is_interrupted(tmp_path):
    sent = frames(7)
    (tmp_path / "in").write_bytes(pcap.classic(spaced(sent, MILLISECOND)))
    with rig_for("xdp-1q-1r") as rig:
        with capturing(rig, tmp_path / "out", 70, f"ether src {SOURCE}"):
            finish = rig.programs.enter_context(running(
                "--mode", "replay", "--pcap", tmp_path / "in", "--loop", *rig.options,
                place=rig.on_weft))
        result = figures(finish())
    assert [frame for _, frame in pcap.read((tmp_path / "out").read_bytes())] == sent * 10
    assert 70 <= result["sent"] <= result["seconds"] * 1000 + 2


GOOD = spaced(frames(5), 1)


@pytest.mark.parametrize("content, cause", [
    (pcap.classic(GOOD)[:-1], "frame 5 cannot be read: truncated"),
    (pcap.pcapng(GOOD)[:-9], "frame 5 cannot be read: truncated"),
    (pcap.classic(GOOD, link_type=113), "frame 1 has the link type Linux cooked"),
    (pcap.classic([*GOOD, (EPOCH, bytes(1515))]), "frame 6 has 1515 bytes, which do not fit"),
    (pcap.classic([GOOD[0], (EPOCH, bytes(13))]), "frame 2 has 13 bytes"),
    (pcap.classic(GOOD) + struct.pack("<4I", 0, 0, 60, 99) + bytes(60), "frame 6 was captured"),
    (pcap.classic([]), "has no frames"), (b"", "cannot read the capture"),
    (b"neither of the two formats", "unknown file format"), (None, "No such file"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_bad_file_is_refused_before_anything_is_sent(content, cause, tmp_path):
    need("dpdk")
    if content is not None:
        (tmp_path / "in").write_bytes(content)
    done = packets("--mode", "replay", "--pcap", tmp_path / "in", *NULL_DEVICE)
    assert (done.returncode, done.stdout) == (1, "") and cause in errors_in(done)[0]["msg"]
    assert "frames_sent" not in done.stderr
