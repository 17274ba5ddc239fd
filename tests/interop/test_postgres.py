"""
examples/postgres.c, and so the pool of a library's connections, against a real PostgreSQL. A test
makes a query wait by locking its table, so none depends on how long a query takes.
"""

import json
import os
import shutil
import signal
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import (BUILD, CPUS, IS_ROOT, KERNEL_DRIVERS, Rig, errors_in, need, read_reply,
                     run)
from unpacked import UNPACKED, library_directories, unpacked, with_libraries
from harness import rigs
from harness.program import Program, wait_for

EXAMPLE = BUILD / "examples/postgres-example"
NOBODY = 65534
# PostgreSQL refuses to run as root.
AS_OWNER = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] * IS_ROOT
SESSIONS = "FROM pg_stat_activity WHERE application_name = 'postgres-example'"
CANCELLED = "canceling statement due to user request"


@dataclass
class Postgres:
    directory: Path
    programs: Path
    port: int
    host: rigs.Namespace
    server: Program = None

    def psql(self):
        return [self.programs / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", self.directory,
                "-p", str(self.port), "-U", "postgres"]

    def sql(self, text):
        done = run(*self.psql(), "-c", text, env=with_libraries())
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def sessions(self, condition="true"):
        """The process ids of the example's sessions."""
        return set(self.sql(f"SELECT pid {SESSIONS} AND {condition}"))

    def await_blocked(self, count):
        wait_for(lambda: len(self.sessions("wait_event_type = 'Lock'")) == count, "the queries")

    def await_no_query(self):
        wait_for(lambda: not self.sessions("state <> 'idle'"), "the queries to end")

    def kill_sessions(self):
        """Waits until they have ended."""
        self.sql(f"SELECT pg_terminate_backend(pid, 20000) {SESSIONS}")

    @contextmanager
    def locked(self):
        with Program(self.psql(), env=with_libraries(), interactive=True) as psql:
            psql.process.stdin.write(b"BEGIN; LOCK TABLE notes; SELECT 'locked';\n")
            psql.process.stdin.flush()
            wait_for(lambda: "locked" in psql.log(), "the lock")
            yield


def copy_server(directory):
    """Its user may not be able to enter the source tree. Returns the directory of its programs."""
    programs = unpacked("usr/lib/postgresql/*/bin")
    for part in [programs.parent, UNPACKED / "usr/share/postgresql", *library_directories()]:
        shutil.copytree(part, directory / part.relative_to(UNPACKED), symlinks=True,
                        ignore=shutil.ignore_patterns("bitcode", "man"))
    return directory / programs.relative_to(UNPACKED)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(postgres):
    data, environment = postgres.directory / "data", with_libraries(postgres.directory)
    done = run(*AS_OWNER, postgres.programs / "initdb", "--no-sync", "--no-locale", "-E", "UTF8",
               "-A", "trust", "-U", "postgres", data, env=environment, cwd=postgres.directory)
    assert done.returncode == 0, done.stdout + done.stderr
    with Program([*AS_OWNER, "env", "-C", data, postgres.programs / "postgres", "-D", data, "-F",
                  "-h", "127.0.0.1,::1", "-p", str(postgres.port), "-k", postgres.directory],
                 env=environment) as server:
        try:
            wait_for(lambda: "ready to accept connections" in server.log(), "PostgreSQL", 60)
            yield server
        finally:
            server.process.send_signal(signal.SIGQUIT)  # unlike a kill, it ends the children too
            server.process.wait(60)


@pytest.fixture(scope="module")
def cluster():
    """Not under tmp_path, which only its owner may enter."""
    if not EXAMPLE.exists():
        pytest.skip("built without libpq")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host = stack.enter_context(rigs.Namespace()) if IS_ROOT else None
        if IS_ROOT:
            os.chown(directory, NOBODY, NOBODY)
        with Rig([], host=host).on_weft():
            postgres = Postgres(directory, copy_server(directory), free_port(), host)
            postgres.server = stack.enter_context(running(postgres))
        yield postgres


@pytest.fixture
def postgres(cluster):
    cluster.kill_sessions()
    cluster.sql("DROP TABLE IF EXISTS notes")
    return cluster


@pytest.fixture(params=KERNEL_DRIVERS)
def rig(request, postgres):
    """With one reactor, since the pool's limits are for each."""
    need(request.param)
    made = Rig(["--driver", request.param, "--cpus", str(CPUS[0])], host=postgres.host)
    with made.programs:
        yield made


class Api:
    def __init__(self, rig, postgres, database=None, timeout="60s", connections=2):
        self.rig = rig
        self.server, self.address = rig.serve(
            EXAMPLE, "--database", database or f"127.0.0.1:{postgres.port}", "--conninfo",
            "user=postgres", "--timeout", timeout, "--connections", str(connections))

    def send(self, method="GET", path="/notes", body=b""):
        client = self.rig.connect(self.address)
        client.sendall(f"{method} {path} HTTP/1.1\r\nHost: test\r\n"
                       f"Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return client

    def ask(self, *request):
        return reply_to(self.send(*request))


def reply_to(client):
    with client:
        head, body = read_reply(client)
    assert "Content-Type: application/json" in head
    return int(head.split()[1]), json.loads(body)


def test_notes_are_stored_and_never_taken_for_sql(rig, postgres):
    api = Api(rig, postgres)
    texts = ["'); DROP TABLE notes; --", 'a "quoted" \\ é\n', "long " * 400_000]
    notes = [{"id": number, "text": text} for number, text in enumerate(texts, 1)]
    for note in notes:
        assert api.ask("POST", "/notes", json.dumps({"text": note["text"]}).encode()) == (201, note)
    assert api.ask() == (200, notes[::-1])
    assert api.ask("GET", "/notes/2") == api.ask("DELETE", "/notes/2") == (200, notes[1])
    assert api.ask("GET", "/notes/2")[0] == 404
    for bad in ["1%20OR%20true", "9" * 30, "%ff"]:
        assert api.ask("DELETE", f"/notes/{bad}") == (400, {"error": "the id must be an integer"})
    for bad_body in [b"", b"{", b"{}", b'{"text": "a"}\0', b'{"text": "\xff"}']:
        assert api.ask("POST", "/notes", bad_body)[0] == 400
    assert postgres.sql("SELECT id FROM notes ORDER BY id") == ["1", "3"]
    assert api.server.stop()["upstream_connects"] == 1


def test_connections_are_bounded_and_reused(rig, postgres):
    api = Api(rig, postgres, connections=3)
    with postgres.locked():
        clients = [api.send() for _ in range(12)]
        postgres.await_blocked(3)
        sessions = postgres.sessions()
    assert [reply_to(client) for client in clients] == [(200, [])] * 12
    assert len(sessions) == 3 and postgres.sessions() == sessions
    counters = api.server.stop()
    assert (counters["upstream_connects"], counters["upstream_reuses"]) == (3, 10)
    wait_for(lambda: not postgres.sessions(), "the sessions to end")


def test_a_deadline_cancels_the_query_on_the_server(rig, postgres):
    api = Api(rig, postgres, timeout="200ms")
    cancelled_before = postgres.server.log().count(CANCELLED)
    with postgres.locked():
        status, _ = api.ask("POST", "/notes", b'{"text": "too late"}')
        assert status == 504
        wait_for(lambda: postgres.server.log().count(CANCELLED) > cancelled_before, "the cancel")
        postgres.await_no_query()
    assert postgres.sql("SELECT count(*) FROM notes") == ["0"]
    wait_for(lambda: api.ask() == (200, []), "a query that ends in time")


def test_a_client_that_leaves_cancels_its_query(rig, postgres):
    api = Api(rig, postgres, connections=1)
    with postgres.locked():
        with api.send():
            postgres.await_blocked(1)
        postgres.await_no_query()
    assert api.ask() == (200, [])


def test_the_pool_recovers_when_the_server_kills_its_sessions(rig, postgres):
    api = Api(rig, postgres)
    with postgres.locked():
        clients = [api.send(), api.send()]
        postgres.await_blocked(2)
        postgres.kill_sessions()
        assert [reply_to(client)[0] for client in clients] == [503, 503]
    assert api.ask() == (200, [])
    postgres.kill_sessions()  # the idle one, which costs no request
    assert api.ask() == (200, [])
    counters = api.server.stop()
    assert (counters["upstream_connects"], counters["upstream_expiries"]) == (4, 1)


@pytest.mark.parametrize("rig", ["epoll"], indirect=True)
@pytest.mark.parametrize("address", ["[::1]:{port}", "localhost:{port}",
                                     "unix:{directory}/.s.PGSQL.{port}",
                                     "unix:{directory}/.s.PGSQL.1,127.0.0.1:{port}"])
def test_each_form_of_address_and_a_back_end_that_is_down(rig, postgres, address):
    assert Api(rig, postgres, address.format(**vars(postgres))).ask() == (200, [])


def test_a_failed_login_ends_the_start_with_its_cause(postgres):
    done = run(EXAMPLE, "--database", f"unix:{postgres.directory}/.s.PGSQL.{postgres.port}",
               "--conninfo", "user=stranger")
    assert done.returncode == 1 and "stranger" in done.stderr and "does not exist" in done.stderr
    assert errors_in(done)[0]["msg"] == "cannot reach the database"
