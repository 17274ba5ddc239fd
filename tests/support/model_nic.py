"""Weft on a model NIC (tests/support/model_nic), cabled to a Linux host that has both families."""

import os
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from support import BUILD, CPUS, ROOT, PROGRAMS, WEFT_IP6, Rig, add_ipv6, get, need
from harness import rigs
from harness.program import parse_log, wait_for

# The variable is for testing a build that has no model of its own, such as an older release's.
MODEL = ROOT / os.environ.get("WEFT_TEST_MODEL", PROGRAMS / "libmodel_nic.so")
PROFILES = ["ixgbe", "i40e", "ice", "iavf", "mlx5", "bnxt", "ena", "ena-old", "gve", "gve-22.11",
            "mana"]
ECHO = BUILD / "weft-echo"
BOTH_FAMILIES = [rigs.WEFT_IP, WEFT_IP6]


@dataclass
class ModelRig(Rig):
    environment: dict = field(default_factory=dict)

    def command(self, *words):
        """The command, with the model in place."""
        return ["env", *(f"{name}={value}" for name, value in self.environment.items()), *words]

    def start(self, *command):
        program = super().start(*self.command(*command))
        self.program = program
        return program

    def tell_model(self, command):
        """Has the model obey one of the commands in hardware.c, and returns its counters."""
        def reports():
            return [line for line in parse_log(self.program.log()) if line["msg"] == "model"]

        known = len(reports())
        # With no reader, this fails instead of waiting.
        with open(os.open(self.environment["MODEL_CONTROL"], os.O_WRONLY | os.O_NONBLOCK),
                  "w") as control:
            control.write(command)
        report = wait_for(lambda: reports()[known:], "the model's answer")[0]
        return {name: int(value) for name, value in report.items() if value.isdigit()}

    def check_frames(self):
        """Weft must have sent nothing that the device or Linux found fault with."""
        counters = self.tell_model("report")
        assert (counters["bad_frames"], counters["unprepared"]) == (0, 0)
        assert "csumerrors" not in self.link.peer.run("nstat --ignore --noupdate").lower()
        return counters


@contextmanager
def model_rig(profile, reactors=2, mtu=1500, ipv6=False, **settings):
    """`settings` are the model's, as `hash="symmetric"` for MODEL_HASH. `ipv6` picks `rig.ip`."""
    need("dpdk", "root", "two CPUs")
    with rigs.veth() as link, tempfile.TemporaryDirectory() as directory:
        link.weft.run(f"ip link set weft0 mtu {mtu}")
        link.peer.run(f"ip link set peer0 mtu {mtu}")
        settings |= {"profile": profile, "interface": "weft0", "control": Path(directory, "fifo")}
        os.mkfifo(settings["control"])
        rig = ModelRig(["--driver", "dpdk", "--device", "net_null0", "--ip", f"{rigs.WEFT_IP}/16",
                        "--mtu", str(mtu), "--hugepages", "off"], link=link)
        rig.environment = {f"MODEL_{name.upper()}": value for name, value in settings.items()}
        rig.environment["LD_PRELOAD"] = MODEL
        if reactors <= len(CPUS):
            rig.options += ["--cpus", ",".join(map(str, CPUS[:reactors]))]
        else:
            rig.options += ["--cpus", f"0-{reactors - 1}"]
            rig.environment |= {"LD_PRELOAD": f"{MODEL}:{PROGRAMS}/libmany_cpus.so",
                                "TEST_CPUS": reactors}
        add_ipv6(rig)
        if not ipv6:
            rig.ip, rig.peer_ip = rigs.WEFT_IP, rigs.PEER_IP
        with rig.programs:
            yield rig


def check_few_handoffs(rig, httpd):
    """Loads and stops a weft-httpd on port 80, whose two reactors must each own what they get."""
    owners = set()
    for ip in BOTH_FAMILIES:
        for _ in range(20):
            with rig.connect((ip, 80)) as client:
                owners |= {int(get(client, "/reactor")) for _ in range(20)}
    counters = httpd.stop()
    assert counters.get("handoffs", 0) < counters["frames_received"] / 100
    assert owners == {0, 1} and httpd.line(msg="ready")["rss"] == "yes"
