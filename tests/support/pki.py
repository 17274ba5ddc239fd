"""The certificates that the tests of TLS share."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from harness import rigs
from harness.certificates import ED25519, RSA, issue

HOSTS = f"DNS:localhost, IP:127.0.0.1, IP:::1, IP:{rigs.WEFT_IP}, IP:{rigs.PEER_IP}, IP:10.0.0.1"


@cache
def pki():
    """A directory with NAME.pem and NAME.key for each. All but the stranger's lead to root.pem."""
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    issue(directory, "root")
    issue(directory, "intermediate", "root")
    issue(directory, "localhost", "intermediate", HOSTS)
    issue(directory, "edwards", "root", HOSTS, ED25519)
    issue(directory, "expired", "root", HOSTS, days=-1)
    issue(directory, "weak", "root", HOSTS, ("rsa:1024",))
    issue(directory, "stranger", None, HOSTS)
    issue(directory, "rsa", "intermediate", "DNS:rsa.test", RSA)
    issue(directory, "curve", "intermediate", "DNS:rsa.test")
    issue(directory, "shop", "intermediate", "DNS:shop.example.test")
    issue(directory, "wildcard", "intermediate", "DNS:*.example.test")
    issue(directory, "common.test", "intermediate", "IP:127.0.0.1")
    return directory
