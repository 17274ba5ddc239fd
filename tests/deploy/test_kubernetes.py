"""The manifests, before a real API server on the loopback of a namespace. No pod is run here."""

import json
import secrets
from contextlib import ExitStack

import pytest

from cluster import MANIFESTS, PATHS, check, environment_of, objects_of, program
from support import need, run
from harness import rigs
from harness.program import Program, wait_for

# Multus would define it.
ATTACHMENT_KIND = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {config: {type: string}}}}
"""


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    need("root")
    etcd, server, client = map(program, ("etcd", "kube-apiserver", "kubectl"))
    directory = tmp_path_factory.mktemp("cluster")
    token, key = secrets.token_hex(), directory / "accounts.key"
    (directory / "tokens").write_text(f"{token},test,test,system:masters\n")
    check("openssl", "genrsa", "-out", key, "2048")

    with rigs.Namespace() as host, ExitStack() as stack:
        def call(*arguments, **options):
            with host.entered():
                return run(client, "--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443",
                           f"--certificate-authority={directory}/apiserver.crt", f"--token={token}",
                           f"--cache-dir={directory}/cache", *arguments, **options)

        with host.entered():
            stack.enter_context(Program([etcd, f"--data-dir={directory}/db", "--unsafe-no-fsync"]))
            api = stack.enter_context(Program([
                server, "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
                f"--cert-dir={directory}", f"--token-auth-file={directory}/tokens",
                "--service-cluster-ip-range=198.19.0.0/24", "--allow-privileged=false",
                "--service-account-issuer=https://cluster.invalid",
                f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]))
        wait_for(lambda: api.process.poll() or call("get", "--raw=/readyz").stdout == "ok",
                 "the API server", 180)
        assert api.process.poll() is None, api.log()
        call("create", "serviceaccount", "default", check=True)
        call("create", "-f-", input=ATTACHMENT_KIND, check=True)
        call("wait", "--for=condition=Established", "crd", "--all", check=True)
        yield call


def dry_run(kubectl, *arguments, **options):
    return kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors",
                   *arguments, **options)


def pod_of(path):
    template = objects_of(path)["Deployment"]["spec"]["template"]
    template["metadata"]["name"] = "weft"
    return {"apiVersion": "v1", "kind": "Pod", **template}


@pytest.mark.parametrize("path", PATHS)
def test_the_server_accepts_it(kubectl, path):
    done = dry_run(kubectl, "-k", MANIFESTS / path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("created (server dry run)") == len(objects_of(path)) == 4


@pytest.mark.parametrize("path", PATHS)
def test_its_pod_is_guaranteed_whole_cpus_and_hugepages(kubectl, path):
    done = dry_run(kubectl, "-f-", "-ojson", input=json.dumps(pod_of(path)))
    assert done.returncode == 0, done.stderr
    pod = json.loads(done.stdout)
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    assert pod["status"]["qosClass"] == "Guaranteed"
    assert requests["cpu"].isdigit() and "hugepages-2Mi" in requests


def test_only_the_bypass_drivers_capabilities_break_the_restricted_level(kubectl):
    kubectl("create", "namespace", "strict", check=True)
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted",
            check=True)
    kubectl("create", "serviceaccount", "default", "-nstrict", check=True)
    for path in PATHS:
        done = dry_run(kubectl, "-nstrict", "-f-", input=json.dumps(pod_of(path)))
        assert (done.returncode == 0) == (path == "kernel"), done.stderr
        if path != "kernel":
            violations = done.stderr.split('"restricted:latest": ')[1]
            assert violations.startswith("unrestricted capabilities (") and "), " not in violations


@pytest.mark.parametrize("path", ["xdp", "dpdk", "dpdk-bifurcated"])
def test_a_pod_asks_for_the_device_of_its_network(path):
    network, pod = objects_of(path)["NetworkAttachmentDefinition"], pod_of(path)
    name = network["metadata"]["name"]
    resource = network["metadata"]["annotations"]["k8s.v1.cni.cncf.io/resourceName"]
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == name
    assert json.loads(network["spec"]["config"])["name"] == name
    assert pod["spec"]["containers"][0]["resources"]["limits"][resource] == "1"


def test_the_admin_port_does_not_face_the_second_network():
    weft, = pod_of("xdp")["spec"]["containers"]
    assert environment_of(weft, "10.0.0.7")["WEFT_ADMIN"] == "10.0.0.7:9090"
