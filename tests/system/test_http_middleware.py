"""Middleware and gzip, as curl sees them on both versions of HTTP."""

import gzip
import os
import subprocess

import pytest

from support import BUILD, HTTPD, rig_fixture

VERSIONS = ["--http1.1", "--http2-prior-knowledge"]

rig = rig_fixture("io_uring")


def fetch(rig, version, address, path, *options):
    """The status, the fields and the body."""
    with rig.on_peer():
        output = subprocess.run(["curl", "-sSi", version, *options,
                                 "http://%s:%d" % address + path],
                                capture_output=True, check=True, timeout=60).stdout
    head, _, body = output.partition(b"\r\n\r\n")
    first, *lines = head.decode().split("\r\n")
    fields = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    return int(first.split()[1]), fields, body


@pytest.mark.parametrize("version", VERSIONS)
def test_the_example_wraps_every_reply_and_adds_to_the_log(rig, version):
    server, address = rig.serve(BUILD / "examples/middleware-example", "--timeout", "500ms")
    status, fields, body = fetch(rig, version, address, "/report", "--compressed",
                                 "-H", "Authorization: Bearer open-sesame")
    assert (status, fields["content-encoding"], body) == (200, "gzip", b"A line for guest\n" * 100)
    assert list(server.line(msg="request", id="1").items())[-2:] == [("id", "1"), ("user", "guest")]
    for number, (path, expected) in enumerate([("/report", 401), ("/no", 404), ("/slow", 503)], 2):
        status, fields, _ = fetch(rig, version, address, path)
        assert (status, fields["request-id"]) == (expected, str(number))
        assert server.line(msg="request", id=str(number))["status"] == str(expected)
    assert server.line(msg="a client was turned away")["id"] == "2"
    assert server.stop()["http_deadlines_passed"] == 1


@pytest.mark.parametrize("size", [100, 3_000_000])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_compressed_sibling_is_served_only_while_it_is_current(rig, version, size, tmp_path):
    text = os.urandom(size // 2).hex().encode()
    for name in ("a.js", "a.bin"):
        (tmp_path / name).write_bytes(text)
        subprocess.run(["gzip", "--keep", tmp_path / name], check=True)
    _, address = rig.serve(HTTPD, "--root", tmp_path)

    def ask(path, *options):
        return fetch(rig, version, address, path, "-H", "Accept-Encoding: gzip", *options)

    _, fields, body = ask("/a.js")
    intact = gzip.decompress(body) == text
    assert intact and fields["content-type"].startswith("text/javascript")
    assert (fields["content-encoding"], fields["vary"]) == ("gzip", "Accept-Encoding")
    assert ask("/a.js", "-H", f"If-None-Match: {fields['etag']}")[0] == 304
    assert ask("/a.js", "-H", 'If-Match: "other"')[::2] == (412, b"")
    assert ask("/a.js", "-r", "3-5")[2] == text[3:6]
    assert ask("/a.js.gz")[1]["content-type"] == "application/gzip"
    for _, plain_fields, plain in (fetch(rig, version, address, "/a.js"), ask("/a.bin")):
        intact = plain == text
        assert intact and "content-encoding" not in plain_fields
        assert plain_fields["etag"] != fields["etag"]
    made = (tmp_path / "a.js.gz").stat().st_mtime
    (tmp_path / "a.js").write_bytes(b"newer")
    os.utime(tmp_path / "a.js", (made + 2, made + 2))
    assert ask("/a.js")[2] == b"newer"
