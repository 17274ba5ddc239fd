"""--rfc2544 against a forwarder with known limits. `./dev bench rfc2544` measures its accuracy."""

import csv
import re
from contextlib import contextmanager

from support import PROGRAMS, rig_for, run
from test_bench_results import Page
from test_packets import PACKETS, PEER_XDP, figures
from harness.program import Program, parse_log

RATE, QUEUE, DELAY_US = 2000, 20, 2000
SWEEP = ["--mode", "send", "--rfc2544", "--claim", "udp:9", "--rate", 4 * RATE, "--duration",
         "100ms", "--timeout", "50ms", "--burst-searches", 1]


@contextmanager
def forwarding(rate):
    with rig_for("xdp-1q-1r") as rig:
        with rig.on_peer():
            forwarder = Program([*map(str, [PROGRAMS / "forwarder", "--rate", rate, "--queue",
                                            QUEUE, "--delay", f"{DELAY_US}us", *PEER_XDP])])
        with forwarder, rig.on_weft():
            forwarder.line(msg="ready")
            yield rig


def test_a_sweep_claims_no_more_than_the_forwarder_can_do(tmp_path):
    with forwarding(RATE) as rig:
        done = run(*PACKETS, *SWEEP, "--sizes", "64, 1518", "--csv", tmp_path / "csv",
                   "--report", tmp_path / "page", *rig.options)
    result = figures(done)
    trials = [line for line in parse_log(done.stderr) if line["msg"] == "trial"]
    assert all(re.fullmatch(r"\d+m\d\ds", line["time_left"]) for line in trials)
    assert [row["frame_size"] for row in result["sweep"]] == [64, 1518]
    with open(tmp_path / "csv", newline="") as file:
        for row, saved in zip(result["sweep"], csv.DictReader(file), strict=True):
            lossless = [float(line["rate"]) for line in trials if line["lost"] == "0"
                        and (line["test"], int(line["size"])) == ("throughput", row["frame_size"])]
            assert row["throughput_pps"] == max(lossless) <= (RATE + QUEUE / 0.1) * 1.02
            assert row["unloaded_latency_us"] >= DELAY_US * 0.99
            assert {key: float(saved[key]) for key in row} == row
            assert ([float(saved[key]) for key in saved if "loss" in key and saved[key]]
                    == [step["loss_percent"] for step in result["frame_loss"]
                        if step["frame_size"] == row["frame_size"]])
    assert ("too noisy" in done.stderr) == bool(result["noisy"])
    assert Page(tmp_path / "page").charts() == ["Throughput", "Latency", "Frame loss",
                                                "Back-to-back"]
