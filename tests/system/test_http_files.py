"""weft-httpd --root, against real clients."""

import email
import http.client
import os
import random
import re
import resource
import socket
import time
from email.utils import formatdate, parsedate_to_datetime
from pathlib import Path

import pytest

from support import (HTTPD, WITHOUT_PRIVILEGES, port_of, read_reply, receive, receive_all,
                     reset, rig_for, run)
from harness.program import Program, wait_for

SIZES = [0, 1, 1024, 16384, 16385, 70_000, 10 << 20]
MODIFIED = 784111777


def content(size):
    return random.Random(size).randbytes(size)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    outside = tmp_path_factory.mktemp("site")
    root = outside / "root"
    texts = {"../secret": "secret", "../root-private/a": "secret", ".env": "secret",
             "sub/.git/config": "secret", ".well-known/a": "known", "index.html": "home",
             "sub/index.html": "sub", "a dir é/index.html": "spaced", "bare/a+b%.CSS": "css",
             "odd/index.html/index.html": "secret"}
    for name, text in texts.items():
        (root / name).parent.resolve().mkdir(parents=True, exist_ok=True)
        (root / name).resolve().write_text(text)
    for size in SIZES:
        (root / f"{size}.bin").write_bytes(content(size))
        os.utime(root / f"{size}.bin", (MODIFIED, MODIFIED))
    for name, target in {"sub/inside": "../index.html", "up": "../secret", "parent": "..",
                         "absolute": outside / "secret", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "fifo")
    time.sleep(1.1)  # a date is given out only once its second is over
    return root


@pytest.fixture(scope="module", params=["io_uring", "epoll", "xdp-4q-2r", "dpdk-1q-1r"])
def site(request, root):
    with rig_for(request.param) as rig:
        server, address = rig.serve(HTTPD, "--root", root)
        yield rig, address, server
        rig.check_path(server.stop())


@pytest.fixture
def fetch(site):
    """Python's client, which must never need a second connection."""
    client = http.client.HTTPConnection(*site[1])
    client.sock, client.auto_open = site[0].connect(site[1]), False

    def fetching(target, method="GET", **fields):
        client.request(method, target,
                       headers={name.replace("_", "-"): value for name, value in fields.items()})
        reply = client.getresponse()
        return reply.status, reply.read(), reply.headers

    yield fetching
    client.close()


def test_files_of_every_size_arrive_whole(fetch, root):
    for size in SIZES:
        status, body, fields = fetch(f"/{size}.bin")
        assert (status, body == content(size)) == (200, True)
        changed = int((root / f"{size}.bin").stat().st_ctime)
        assert fields["Last-Modified"] == formatdate(changed, usegmt=True)
        _, body, same = fetch(f"/{size}.bin", "HEAD")
        del fields["Date"], same["Date"]
        assert body == b"" and same.items() == fields.items()


def test_names_types_and_directories(fetch):
    for target, text in {"/": b"home", "/sub/": b"sub", "/sub/inside": b"home", "/sub/../": b"home",
                         "/a%20dir%20%C3%A9/": b"spaced", "/.well-known/a?x": b"known",
                         "http://other/sub/": b"sub"}.items():
        assert fetch(target)[:2] == (200, text), target
    assert fetch("/plaintext")[0] == fetch("/echo")[0] == fetch("/sleep?ms=1")[0] == 404
    assert fetch("/")[2]["Content-Type"] == "text/html; charset=utf-8"
    assert fetch("/bare/a+b%25.CSS")[2]["Content-Type"] == "text/css; charset=utf-8"
    for target, location in {"/sub?a=b": "/sub/?a=b", "//example.com/../sub": "/sub/",
                             "/\\example.com/../sub": "/sub/",
                             "/a%20dir%20%c3%a9": "/a%20dir%20%C3%A9/"}.items():
        status, _, fields = fetch(target)
        assert (status, fields["Location"]) == (301, location)
    status, _, fields = fetch("/index.html", "DELETE")
    assert (status, fields["Allow"]) == (405, "GET, HEAD")


def test_nothing_outside_the_root_or_hidden_is_served(fetch, root):
    for target in ["/../secret", "/%2e%2e/secret", "/sub/../../root-private/a", "/index.html%00"]:
        assert fetch(target)[:2] == (400, b"400 Bad Request\n"), target
    for target in ["/..%2fsecret", "/..\\secret", "/%252e%252e/secret", f"/{root.parent}/secret",
                   "/up", "/absolute", "/parent/secret", "/parent/root/index.html", "/loop",
                   "/fifo", "/.env", "/%2Eenv", "/sub/.git/config", "/bare/", "/odd/",
                   "/index.html/", "/<script>", "/" + "a" * 300, "/a" * 3000]:
        assert fetch(target)[:2] == (404, b"404 Not Found\n"), target


def test_conditions(fetch):
    fields = fetch("/1024.bin")[2]
    status, body, same = fetch("/1024.bin", If_None_Match=fields["ETag"])
    assert (status, body, same["ETag"], same["Content-Length"]) == (304, b"", fields["ETag"], None)
    assert fetch("/1024.bin", If_Modified_Since=fields["Last-Modified"])[0] == 304
    assert fetch("/1.bin", If_None_Match=fields["ETag"])[0] == 200
    assert fetch("/1.bin", If_Match=fields["ETag"])[0] == 412


def test_random_ranges(fetch):
    dice, whole = random.Random(1), content(SIZES[-1])
    for count in [1, 1, 1, 1, 2, 3, 16]:
        starts = [dice.randrange(len(whole)) for _ in range(count)]
        ranges = [(start, start + int(2 ** dice.uniform(0, 19))) for start in starts]
        status, body, fields = fetch(f"/{len(whole)}.bin", Range="bytes=" + ", ".join(
            f"{start}-{end - 1}" for start, end in ranges))
        parts = [(fields["Content-Range"], body)]
        if count > 1:
            head = f"Content-Type: {fields['Content-Type']}\r\n\r\n".encode()
            parts = [(part["Content-Range"], part.get_payload(decode=True))
                     for part in email.message_from_bytes(head + body).get_payload()]
        intact = parts == [(f"bytes {start}-{min(end, len(whole)) - 1}/{len(whole)}",
                            whole[start:end]) for start, end in ranges]
        assert status == 206 and intact
    status, _, fields = fetch("/1024.bin", Range="bytes=1024-")
    assert (status, fields["Content-Range"]) == (416, "bytes */1024")


def test_a_change_is_seen_by_the_very_next_request(fetch, root):
    file, tags = root / "changing", set()
    for number in range(100):
        written = file if number % 2 else root / "replacement"
        written.write_text(f"{number:03}")
        os.utime(written, ns=(0, 4 * 10 ** 18 + number))
        written.rename(file)
        _, body, fields = fetch("/changing")
        assert int(body) == number
        tags.add(fields["ETag"])
    assert len(tags) == 100
    assert parsedate_to_datetime(fields["Last-Modified"]) <= parsedate_to_datetime(fields["Date"])
    file.unlink()
    assert fetch("/changing")[0] == 404


def test_a_copy_in_memory_never_hides_a_change(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    names = ["rewritten", "replaced", "deleted", "moved/file"]
    for file in [*(root / name for name in names), outside / "file", tmp_path / "new"]:
        file.parent.mkdir(exist_ok=True)
        file.write_text("new" if root not in file.parents else "old")
        os.utime(file, (MODIFIED, MODIFIED))
    for number in range(1500):
        (root / str(number)).write_text(f"{number:16384}")
    time.sleep(0.1)  # a file that has only just changed is not copied
    with Program([HTTPD, "--listen", "127.0.0.1:0", "--root", root]) as server:
        client = http.client.HTTPConnection("127.0.0.1", port_of(server), timeout=20)

        def texts(names):
            return [client.request("GET", f"/{name}") or client.getresponse().read().decode()
                    for name in names]

        assert texts(names * 3) == ["old"] * 12
        (root / "rewritten").write_text("new")
        os.utime(root / "rewritten", (MODIFIED, MODIFIED))
        (tmp_path / "new").rename(root / "replaced")
        (root / "deleted").unlink()
        (root / "moved").rename(tmp_path / "moved")
        (root / "moved").symlink_to("../outside")
        assert texts(names) == ["new", "new", "404 Not Found\n", "404 Not Found\n"]
        # More than is kept, in one burst.
        client.sock.sendall(b"".join(b"GET /%d HTTP/1.1\r\nHost: a\r\n\r\n" % number
                                     for number in range(1500)))
        client.sock.shutdown(socket.SHUT_WR)
        replies = receive_all(client.sock).split(b"HTTP/1.1 200 OK")[1:]
        assert [int(reply[-16384:]) for reply in replies] == list(range(1500))
        counters = server.stop()
    assert counters["http_file_cache_hits"] > 0 and counters["http_file_cache_overflows"] > 0


def test_curl_resumes_a_download(site, tmp_path):
    whole = content(SIZES[-1])
    (tmp_path / "part").write_bytes(whole[:9_000_001])
    done = site[0].run("curl", "-sSf", "-C", "-", "-o", tmp_path / "part", "-w", "%{size_download}",
                       "http://%s:%d/%d.bin" % (*site[1], len(whole)))
    intact = (tmp_path / "part").read_bytes() == whole
    assert intact and int(done.stdout) == len(whole) - 9_000_001


def test_wrk_sees_no_error(site):
    output = site[0].run("wrk", "-t1", "-c64", "-d1", "--timeout", "10",
                         "http://%s:%d/1024.bin" % site[1]).stdout
    assert int(re.search(r"(\d+) requests in", output)[1]) > 64
    assert "Socket errors" not in output and "Non-2xx" not in output


def open_files(server, root):
    descriptors = run("ls", "-l", f"/proc/{server.process.pid}/fd").stdout
    return descriptors.count(f"{root}/")


def test_a_file_that_shrinks_is_cut_short_and_every_file_is_closed(site, root):
    rig, address, server = site
    file = root / "shrinking"
    file.touch()
    os.truncate(file, 1 << 30)
    with rig.connect(address) as patient, rig.connect(address) as leaver:
        for client in (patient, leaver):
            client.sendall(b"GET /shrinking HTTP/1.1\r\nHost: a\r\n\r\n")
            assert b"Content-Length: 1073741824\r\n" in receive(client, 1000)
        assert open_files(server, root) > 0
        reset(leaver)
        os.truncate(file, 0)
        with pytest.raises(ConnectionResetError):
            receive(patient, 1 << 30)
    wait_for(lambda: open_files(server, root) == 0, "the files to close")


def test_an_unreadable_file_is_forbidden(tmp_path):
    (tmp_path / "private").touch(0)
    with Program([*WITHOUT_PRIVILEGES, HTTPD, "--listen", "127.0.0.1:0",
                  "--root", tmp_path]) as server:
        with socket.create_connection(("127.0.0.1", port_of(server)), 20) as client:
            client.sendall(b"GET /private HTTP/1.0\r\n\r\n")
            assert read_reply(client)[1] == b"403 Forbidden\n"


def test_a_lack_of_descriptors_gets_503_and_one_warning(root):
    with Program([HTTPD, "--listen", "127.0.0.1:0", "--root", root]) as server:
        with socket.create_connection(("127.0.0.1", port_of(server)), 20) as client:
            def status(path):
                client.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
                return read_reply(client)[0].split()[1]

            assert status("/absent") == "404"
            limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (1, limits[1]))
            assert {status("/1.bin") for _ in range(20)} == {"503"}
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
            assert status("/1.bin") == "200"
        server.stop()
        assert server.log().count("cannot serve a file") == 1


@pytest.mark.parametrize("path, cause", [("/no/such/place", "No such file"),
                                         (Path(__file__), "Not a directory")])
def test_a_wrong_root_is_named(path, cause):
    done = run(HTTPD, "--root", path)
    assert done.returncode == 1 and f"cannot serve '{path}': {cause}" in done.stderr
    assert done.stderr.count("level=error") == 1 and "msg=ready" not in done.stderr
