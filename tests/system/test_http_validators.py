"""A static file that has been replaced is never said to be the same."""

import http.client
import os
import shutil
import time

import pytest

from support import HTTPD, port_of
from harness.program import Program, wait_for

BUILD_TIME = 1  # as a reproducible build stamps its files


def build(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (BUILD_TIME, BUILD_TIME))


@pytest.fixture
def fetch(tmp_path):
    """From the directory `current`, which is a link to `first`."""
    build(tmp_path / "first/app.js", "old")
    (tmp_path / "current").symlink_to("first")
    with Program([HTTPD, "--listen", "127.0.0.1:0", "--root", tmp_path / "current"]) as server:
        client = http.client.HTTPConnection("127.0.0.1", port_of(server), timeout=20)

        def fetching(fields={}):
            client.request("GET", "/app.js", headers=fields)
            reply = client.getresponse()
            return reply.status, reply.read(), reply.headers

        yield fetching
        client.close()


def check_is_new(fetch, old, text):
    tag, date = old["ETag"], old["Last-Modified"]
    for fields in ({"If-None-Match": tag}, {"If-Modified-Since": date},
                   {"Range": "bytes=1-", "If-Range": tag}, {"Range": "bytes=1-", "If-Range": date}):
        assert fetch(fields)[:2] == (200, text), fields
    assert fetch({"If-Match": tag})[0] == fetch({"If-Unmodified-Since": date})[0] == 412


def test_new_bytes_of_the_same_size_and_time_fail_every_validator(fetch, tmp_path):
    file = tmp_path / "first/app.js"
    # Many of these fall within one second, which is all that a date can tell apart.
    for number in range(20):
        old = fetch()[2]
        time.sleep(0.011)  # a tick of the kernel's clock
        written = file if number % 2 else tmp_path / "new"
        build(written, f"{number:03}")
        written.rename(file)
        check_is_new(fetch, old, b"%03d" % number)

    def validates():
        fields = fetch()[2]
        assert fetch({"If-None-Match": fields["ETag"]})[0] == 304
        return fetch({"If-Modified-Since": fields["Last-Modified"]})[0] == 304 and fields

    old = wait_for(validates, "the date to become a validator")
    build(file, "new")
    check_is_new(fetch, old, b"new")


def test_a_root_that_is_repointed_or_made_again_is_followed(fetch, tmp_path):
    assert fetch()[1] == b"old"
    build(tmp_path / "second/app.js", "two")
    (tmp_path / "link").symlink_to("second")
    (tmp_path / "link").rename(tmp_path / "current")
    wait_for(lambda: fetch()[1] == b"two", "the new root", 5)
    shutil.rmtree(tmp_path / "second")
    build(tmp_path / "second/app.js", "2nd")
    wait_for(lambda: fetch()[1] == b"2nd", "the root that was made again", 5)
