"""Throwaway certificates for tests and benchmarks, made by the openssl command."""

from __future__ import annotations

import subprocess
from pathlib import Path

ECDSA = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("rsa:2048",)
ED25519 = ("ed25519",)


def openssl(directory: Path, *arguments: str) -> None:
    subprocess.run(["openssl", *arguments], cwd=directory, check=True, capture_output=True)


def issue(directory: Path, name: str, issuer: str | None = None, hosts: str = "",
          key: tuple[str, ...] = ECDSA, days: int = 2) -> None:
    """Writes NAME.key, and NAME.pem with any intermediates. With no `hosts` it is a CA's.

    `hosts` is as in subjectAltName: "DNS:localhost, IP:127.0.0.1".
    """
    extension = f"subjectAltName={hosts}" if hosts else "basicConstraints=critical,CA:TRUE"
    signer = (["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer
              else ["-key", f"{name}.key"])
    openssl(directory, "req", "-new", "-newkey", *key, "-noenc", "-keyout", f"{name}.key",
            "-subj", f"/CN={name}", "-addext", extension, "-out", f"{name}.csr")
    openssl(directory, "x509", "-req", "-in", f"{name}.csr", *signer, "-days", str(days),
            "-copy_extensions", "copy", "-out", f"{name}.pem")
    if issuer:
        with (directory / f"{name}.pem").open("a") as chain:
            chain.write((directory / f"{issuer}.chain").read_text())
    (directory / f"{name}.chain").write_text(
        (directory / f"{name}.pem").read_text() if issuer else "")
