"""The image, built from a base made here, and run by buildah with seccomp and capabilities.

Its isolation is chroot, which needs no engine and makes no cgroup. The network is a rig's.
"""

import json
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from cluster import check, environment_of, objects_of, program
from support import BUILD, CPUS, ROOT, get, is_served_by_bypass, need, read_reply, rig_for, run
from harness import rigs
from guest.debian_suite import Suite
from harness.program import PATIENCE_SECONDS, Program, wait_for

STORE = BUILD / "containers"
BUILDAH = ["buildah", "--root", STORE / "root", "--runroot", STORE / "run"]
SOURCE = ROOT / "deploy/container"
DEFAULT_PROFILE = Path("/usr/share/containers/seccomp.json")
SUITE = "trixie"  # as the Containerfile's default
BASE = f"localhost/{SUITE}"
USER = "65532"
PROBES = ["startupProbe", "livenessProbe", "readinessProbe"]


@pytest.fixture(scope="module")
def image():
    need("root")
    if run(*BUILDAH, "inspect", BASE).returncode != 0:
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            check("mmdebstrap", "--variant=apt", SUITE, archive.name, seconds=900)
            empty = check(*BUILDAH, "from", "scratch").strip()
            check(*BUILDAH, "add", empty, archive.name, "/")
            check(*BUILDAH, "commit", "--rm", empty, BASE)
    check(*BUILDAH, "build", "--isolation=chroot", "--layers", f"--build-arg=BASE={BASE}",
          "--tag=weft", "--file", SOURCE / "Containerfile", ROOT, seconds=1800)
    return "localhost/weft"


@contextmanager
def container(image, *options, profile=DEFAULT_PROFILE):
    """Yields the words that run a command in it."""
    name = check(*BUILDAH, "from", f"--security-opt=seccomp={profile}", image).strip()
    try:
        yield [*BUILDAH, "run", "--isolation=chroot", *options, name, "--"]
    finally:
        check(*BUILDAH, "rm", name)


@pytest.fixture(scope="module")
def profiles(image, tmp_path_factory):
    """Stands for a node's directory of them, which the DaemonSet's own command fills."""
    root = tmp_path_factory.mktemp("seccomp")
    pod = objects_of("kernel")["DaemonSet"]["spec"]["template"]["spec"]
    step, = pod["initContainers"]
    directory = root / Path(pod["volumes"][0]["hostPath"]["path"]).relative_to(
        "/var/lib/kubelet/seccomp")
    directory.mkdir()
    with container(image, "--user=0", "--cap-drop=all",
                   f"--volume={directory}:{step['volumeMounts'][0]['mountPath']}") as inside:
        check(*inside, *step["args"])
    return root


class Server(Program):
    """buildah passes on no signals, so they go to the program that is beneath it."""

    def pid(self):
        pid = self.process.pid
        while children := [child for path in Path(f"/proc/{pid}/task").glob("*/children")
                           for child in path.read_text().split()]:
            pid = int(children[0])
        return pid

    def status(self):
        lines = Path(f"/proc/{self.pid()}/status").read_text().splitlines()
        return {name: value.split() for name, value in (line.split(":", 1) for line in lines)}

    def __exit__(self, *error):
        if self.process.poll() is None:
            os.kill(self.pid(), signal.SIGKILL)
            self.process.wait(PATIENCE_SECONDS)
        super().__exit__(*error)

    def finish(self):
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.log()
        return self.line(msg="stopped")


def start(rig, command):
    with rig.on_weft():
        return Server(command)


def check_serving(rig, server):
    with rig.connect((rig.ip, 8080)) as client:
        assert get(client, "/plaintext") == "Hello, World!"
    status = server.status()
    assert (status["Uid"][1], status["Seccomp"]) == (USER, ["2"])


@pytest.mark.parametrize("profile, driver", [(DEFAULT_PROFILE, "epoll"),
                                             ("weft/io_uring.json", "io_uring")])
def test_with_no_options_it_serves_on_what_the_profile_allows(image, profiles, profile, driver):
    command = json.loads(check(*BUILDAH, "inspect", image))["OCIv1"]["config"]["Cmd"]
    with container(image, "--cap-drop=all", profile=profiles / profile) as inside, \
            rig_for("epoll") as rig, start(rig, [*inside, *command]) as server:
        assert server.line(msg="ready")["driver"] == driver
        check_serving(rig, server)
        os.kill(server.pid(), signal.SIGTERM)
        server.finish()


def test_it_runs_a_reactor_on_each_cpu_that_it_is_given(image):
    for given in (CPUS[-1:], CPUS):
        with container(image) as inside, rig_for("epoll") as rig, start(rig, [
                "taskset", "-c", ",".join(map(str, given)), *inside, "weft-httpd"]) as server:
            assert server.line(msg="ready")["reactors"] == str(len(given))


@contextmanager
def pod(image, profiles, rig, path, *options):
    """Starts the manifest's container as a runtime does: with no new privileges, and with its
    capabilities permitted until the command starts, but not ambient."""
    spec = objects_of(path)["Deployment"]["spec"]["template"]["spec"]
    weft, = spec["containers"]
    added = weft["securityContext"]["capabilities"].get("add", [])
    runtime = ["setpriv", "--no-new-privs", f"--reuid={USER}", f"--regid={USER}", "--clear-groups",
               "--inh-caps=-all", "--ambient-caps=-all",
               "--bounding-set=" + ",+".join(["-all", *map(str.lower, added)])]
    mebibytes = int(weft["resources"]["limits"]["hugepages-2Mi"].removesuffix("Mi"))
    with rigs.free_hugepages(mebibytes // 2), container(
            image, "--user=0", *(f"--cap-add=CAP_{name}" for name in added),
            *(f"--env={name}={value}" for name, value in environment_of(weft, "127.0.0.1").items()),
            "--env=WEFT_CPUS=" + os.environ["WEFT_CPUS"], *options,
            profile=profiles / spec["securityContext"]["seccompProfile"]["localhostProfile"]
    ) as inside, start(rig, [*inside, *runtime, *weft.get("command", []), *weft["args"]]) as server:
        ready = server.line(msg="ready")
        assert ready["hugepages"] == "on"
        check_serving(rig, server)
        assert int(server.status()["CapEff"][0], 16).bit_count() == len(added)
        assert [probe(rig, weft, kind) for kind in PROBES] == ["200"] * 3
        yield server, weft


def probe(rig, weft, kind):
    target = weft[kind]["httpGet"]
    port, = (port["containerPort"] for port in weft["ports"] if port["name"] == target["port"])
    with rig.on_weft():
        return run("curl", "-so/dev/null", "-w%{http_code}",
                   f"http://127.0.0.1:{port}{target['path']}").stdout


def test_the_kernel_pod_drains(image, profiles):
    with rig_for("epoll") as rig, pod(image, profiles, rig, "kernel") as (server, weft):
        assert server.line(msg="ready")["driver"] == "io_uring"
        os.kill(server.pid(), signal.SIGTERM)
        wait_for(lambda: probe(rig, weft, "readinessProbe") == "503", "it to be not ready")
        with rig.connect((rig.ip, 8080)) as late:
            late.sendall(b"GET /sleep?ms=6000 HTTP/1.1\r\nHost: test\r\n\r\n")
            assert probe(rig, weft, "livenessProbe") == "200"
            head, _ = read_reply(late)
            assert "200 OK" in head and "Connection: close" in head
        server.finish()


def test_the_xdp_pod(image, profiles):
    with rig_for("xdp-1q-2r") as rig:
        rig.link.weft.run("ip link set weft0 down", "ip link set weft0 name net1 up")
        with pod(image, profiles, rig, "xdp"):
            assert is_served_by_bypass(rig, (rig.ip, 8080))


def test_the_image_has_dpdk_s_drivers_and_the_verbs_providers(image):
    with container(image) as inside:
        files = check(*inside, "sh", "-c", "ls /usr/lib/*/dpdk/pmds-*/ /usr/lib/*/libibverbs/")
    for driver in ("ixgbe", "i40e", "ice", "iavf", "mlx5", "bnxt", "ena", "gve", "mana", "netvsc"):
        assert f"librte_net_{driver}.so" in files
    assert "librte_bus_vmbus" in files and "libmlx5-rdma" in files and "libmana-rdma" in files


@pytest.mark.parametrize("path", ["dpdk", "dpdk-bifurcated"])
def test_the_dpdk_pod(image, profiles, tmp_path, path):
    """A memif stands for the SR-IOV function."""
    (tmp_path / "network-status").write_text(json.dumps([{"ips": [rigs.WEFT_IP]}]))
    tmp_path.chmod(0o777)
    with rig_for("epoll") as rig, pod(
            image, profiles, rig, path, f"--volume={tmp_path}:/etc/pod",
            "--env=WEFT_DEVICE=" + rigs.memif_device("server", "/etc/pod/link"),
            "--env=WEFT_IP=198.18.0.0/16", f"--env=WEFT_GATEWAY={rigs.PEER_IP}") as (server, _):
        assert server.line(msg="ready")["driver"] == "dpdk"
        assert int(server.status()["HugetlbPages"][0]) > 20 << 10  # the frames of one queue
        done = rig.run(BUILD / "weft-bench", "http", f"http://{rigs.WEFT_IP}:8080/plaintext",
                       "--json", "--connections=4", "--duration=1s", "--hugepages=off",
                       f"--cpus={CPUS[-1]}", *rigs.memif("client", tmp_path / "link", rigs.PEER_IP))
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["requests"] > 0 == json.loads(done.stdout)["errors"]


def test_our_profile_allows_only_io_uring_beyond_the_default(profiles, tmp_path):
    def allowed(path):
        return {(name, json.dumps(rule.get("args") or []))
                for rule in json.loads(path.read_text())["syscalls"] for name in rule["names"]
                if rule["action"] == "SCMP_ACT_ALLOW" and not rule.get("includes", {}).get("caps")}

    Suite(SUITE, tmp_path).unpack(["golang-github-containers-common"], tmp_path)
    default = tmp_path / DEFAULT_PROFILE.relative_to("/")
    io_uring = {"io_uring_setup", "io_uring_enter", "io_uring_register"}
    for name, expected in (("io_uring", io_uring), ("xdp", io_uring | {"bpf"})):
        path = profiles / f"weft/{name}.json"
        assert {call for call, _ in allowed(path) - allowed(default)} == expected
        assert "includes" not in path.read_text() and "excludes" not in path.read_text()
        assert json.loads(path.read_text())["defaultAction"] == "SCMP_ACT_ERRNO"


def test_compose_accepts_its_file():
    services = json.loads(check(program("docker-compose"), "--file", SOURCE / "compose.yaml",
                                "--profile=*", "config", "--format=json"))["services"]
    assert sorted(services) == ["weft", "weft-io_uring"]
    for service in services.values():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
