"""The last release's programs work with today's library, and its server hands over to today's."""

import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from harness.program import Program, wait_for
from pki import pki
from support import BUILD, CPUS, HTTPD, KERNEL_DRIVERS, ROOT, check_echo, get, need, rig_for, run
from test_install import programs_in

RELEASE = "3cb9255"
PAGES = ["README.md", *(f"docs/{name}.md"
                        for name in ("client", "fibers", "http", "pools", "sim", "tutorial"))]
# Each example, and what shows that it runs.
EXAMPLES = {
    "minimal.c": "echo", "echo.c": "echo", "httpd.c": "serve", "routes/routes.c": "serve",
    "chat.c": "serve", "kv/*.c": "serve", "proxy.c": "relay", "client/gateway.c": "relay",
    "client/fetch.c": "fetch", "fetch/fetch.c": "fetch", "sim.c": "end"}


@pytest.fixture(scope="module")
def release():
    tree = BUILD / f"release-{RELEASE}"
    if not tree.exists():
        archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
        if archive.returncode:
            pytest.skip("it needs the repository's history")
        tree.mkdir()
        subprocess.run(["tar", "--extract", "--directory", tree], input=archive.stdout, check=True)
    return tree


@pytest.fixture(autouse=True)
def own_directory(monkeypatch, tmp_path):
    """With the files that the programs open."""
    need("root")
    (tmp_path / "public").mkdir()
    for suffix in ("pem", "key"):
        shutil.copy(pki() / f"localhost.{suffix}", tmp_path / f"site.{suffix}")
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("WEFT_RUNTIME_DIR", directory)
        yield


def compile_today(program, *sources, code=None):
    done = run("cc", "-D_GNU_SOURCE", "-Wall", "-Werror", "-I", ROOT / "include", *sources,
               "-L", BUILD, "-lweft", "-lcurl", "-lm", "-o", program, input=code)
    assert done.returncode == 0, done.stderr
    return program


def test_no_program_is_left_out(release):
    assert sorted(PAGES) == sorted(page.relative_to(release).as_posix() for page in
                                   [release / "README.md", *release.glob("docs/*.md")]
                                   if programs_in(page))
    assert set(release.glob("examples/**/*.c")) == {
        source for pattern in EXAMPLES for source in (release / "examples").glob(pattern)}


@pytest.mark.parametrize("page", PAGES)
def test_each_program_in_its_docs_compiles_and_runs(release, page, tmp_path):
    with rig_for("epoll") as rig:
        rig.start(HTTPD, "--listen", "127.0.0.1:8080" if page == "docs/client.md" else ":0")
        for code in programs_in(release / page):
            program = compile_today(tmp_path / "program", "-xc", "-", code=code)
            if re.search(r"weft_\w*serve", code) and "weft_sim" not in code:
                rig.start(program).stop()
            else:
                done = rig.run(program)
                assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("pattern", EXAMPLES)
def test_each_example_compiles_and_runs(release, pattern, tmp_path):
    program = compile_today(tmp_path / "program", *(release / "examples").glob(pattern))
    with rig_for("epoll") as rig:
        _, (ip, port) = rig.serve(HTTPD)
        if EXAMPLES[pattern] == "end":
            assert run(program).returncode == 0
        elif EXAMPLES[pattern] == "fetch":
            url = f"http://{ip}:{port}/plaintext"
            done = rig.run(program, "-" if pattern == "client/fetch.c" else url, input=url,
                           env={"no_proxy": "*"})
            assert done.returncode == 0 and re.search(r"Hello|\b200\b", done.stdout + done.stderr)
        else:
            upstream = {"proxy.c": ["--upstream", f"{ip}:{port}"],
                        "client/gateway.c": [f"http://{ip}:{port}"]}
            server = rig.start(program, *upstream.get(pattern, []))
            address = (ip, int(server.line(msg="ready")["listen"].rpartition(":")[2]))
            with rig.connect(address) as client:
                if EXAMPLES[pattern] == "echo":
                    check_echo(client, 100_000)
                elif EXAMPLES[pattern] == "relay":
                    assert get(client, "/plaintext") == "Hello, World!"
            server.stop()


@pytest.fixture(scope="module")
def released_httpd(release):
    if not (release / "build/build.ninja").exists():
        run("meson", "setup", release / "build", release, "-Ddevelopment=false", "-Doptimization=0",
            "-Ddpdk=disabled", "-Dman=disabled", check=True)
    run("ninja", "-C", release / "build", "weft-httpd", seconds=900, check=True)
    return release / "build/weft-httpd"


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_todays_server_takes_over_from_it_and_no_request_fails(released_httpd, driver):
    options = ["--driver", driver, "--cpus", ",".join(map(str, CPUS)), "--listen", "127.0.0.1:8080"]
    answered, over = [], Event()

    def ask_until_over():
        while not over.is_set():
            with rig.connect(("127.0.0.1", 8080)) as client:
                answered.append(get(client, "/plaintext"))

    def await_answers():
        before = len(answered)
        wait_for(lambda: len(answered) > before + 200 or asking.done(), "answers")

    with rig_for(driver) as rig, rig.on_weft(), Program([released_httpd, *options]) as old:
        old.line(msg="ready")
        assert "(Weft 0.1.0)" in run(released_httpd, "--version").stdout
        with ThreadPoolExecutor() as pool:
            asking = pool.submit(ask_until_over)
            try:
                await_answers()
                new = rig.programs.enter_context(Program([HTTPD, *options, "--takeover"]))
                assert old.line(msg="handed over")["pid"] == str(new.process.pid)
                assert old.process.wait(30) == 0
                await_answers()
            finally:
                over.set()
        asking.result()
        assert new.stop()["accepted"] > 200 and set(answered) == {"Hello, World!"}
