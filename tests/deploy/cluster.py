"""Kubernetes' own programs, and the manifests as kubectl builds them."""

import re
import shutil
from functools import cache

import pytest
import yaml

from support import BUILD, ROOT, run

MANIFESTS = ROOT / "deploy/kubernetes"
PATHS = ["kernel", "xdp", "dpdk", "dpdk-bifurcated"]
POD_IP = {"fieldRef": {"fieldPath": "status.podIP"}}


def check(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def program(name):
    """Debian has no API server, and its kubectl and compose are years behind."""
    directory = BUILD / "cluster"
    if not directory.exists() and shutil.which("micromamba"):
        check("micromamba", "create", "-qy", "-p", directory, "--override-channels", "-c",
              "conda-forge", "kubernetes-server", "kubernetes-client", "etcd", "docker-compose",
              seconds=900)
    found = shutil.which(name, path=directory / "bin") or shutil.which(name)
    return found or pytest.skip(f"needs {name}, or micromamba to install it")


def objects_of(path):
    """By kind."""
    text = check(program("kubectl"), "kustomize", MANIFESTS / path)
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


def environment_of(container, pod_ip):
    """As a kubelet makes it: a variable can refer only to those before it."""
    made = {}
    for item in container["env"]:
        value = pod_ip if item.get("valueFrom") == POD_IP else item["value"]
        made[item["name"]] = re.sub(r"\$\((\w+)\)", lambda name: made[name[1]], value)
    return made
