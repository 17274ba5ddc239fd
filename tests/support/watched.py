"""A server with --admin, and the ways to look into it."""

import os
import re
import shutil
from contextlib import closing
from http.client import HTTPConnection

from support import BUILD, ROOT, PROGRAMS, endpoint, port_of, run
from harness.program import Program

WEFT = BUILD / "weft"
METERED = PROGRAMS / "metered"


class Metrics:
    def __init__(self, page):
        self.page = page
        self.samples = [(name, labels, float(value)) for name, labels, value
                        in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", page, re.MULTILINE)]

    def each(self, name, label=""):
        values = [value for own, labels, value in self.samples if own == name and label in labels]
        assert values, f"there is no {name} with {label}"
        return values

    def __getitem__(self, name):
        return sum(self.each(name))

    def check_with_promtool(self):
        path = f"{ROOT}/build-packages/usr/bin:{os.environ['PATH']}"
        promtool = shutil.which("promtool", path=path)
        assert promtool, "there is no promtool; ./dev test unpacks it"
        done = run(promtool, "check", "metrics", input=self.page)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


class Watched:
    def __init__(self, rig, program, *options, admin="127.0.0.1:0", port=0, prefix=()):
        command = [*prefix, program, "--listen", endpoint(rig.ip, port), "--admin", admin,
                   *rig.options, *map(str, options)]
        with rig.on_weft():
            self.program = rig.programs.enter_context(
                Program(command, {"WEFT_STALL": ""}, interactive=True))  # the default, for `stall`
        self.rig = rig
        self.pid = self.program.process.pid
        self.address = (rig.ip, port_of(self.program))
        self.url = f"http://{endpoint(*self.address)}"
        self.admin = self.program.line(msg="admin")["address"]

    def connect(self):
        """To --admin."""
        client = HTTPConnection(self.admin, timeout=20)
        with self.rig.on_weft():
            client.connect()
        return client

    def ask(self, path, method="GET"):
        with closing(self.connect()) as client:
            client.request(method, path)
            reply = client.getresponse()
            return reply.status, reply.read().decode()

    def metrics(self):
        status, page = self.ask("/metrics")
        assert status == 200
        return Metrics(page)

    def stall(self):
        """For METERED. Returns the client whose request is holding a reactor."""
        client = self.rig.programs.enter_context(self.rig.connect(self.address))
        client.sendall(b"GET /stall HTTP/1.1\r\nHost: test\r\n\r\n")
        return client

    def release(self):
        os.write(self.program.process.stdin.fileno(), b".")


def weft(*arguments):
    done = run(WEFT, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_refusal(status, words, *arguments):
    done = run(WEFT, *arguments)
    assert done.returncode == status and words in done.stderr and not done.stdout, done.stderr
    return done.stderr
