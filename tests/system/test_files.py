"""Files and descriptor waits in whole programs, and the switch for the freelists."""

import ctypes.util
import os
import random
import re
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stalling_disk
from support import (BUILD, CPUS, DRIVERS, HTTPD, KERNEL_DRIVERS, PROGRAMS, errors_in, get, need,
                     port_of, receive_all, rig_for, run)
from harness.suites import io as io_suite
from harness.program import Program

PEER = PROGRAMS / "io_peer"
CURL = BUILD / "examples/curl-example"


@pytest.mark.parametrize("driver", DRIVERS)
def test_files_reach_linux_whole_from_the_disk_and_the_cache(driver):
    files = {str(size): random.Random(size).randbytes(size) for size in (0, 1024, 70_000, 5 << 20)}

    def fetch(name):
        with rig.connect(address) as client:
            client.sendall(f"{name}\n".encode())
            return receive_all(client) == b"[" + files[name] + b"]"

    with rig_for(driver) as rig, tempfile.TemporaryDirectory(dir=BUILD) as root:
        for name, data in files.items():
            with Path(root, name).open("wb", buffering=0) as file:
                file.write(data)
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        server, address = rig.serve(PEER, "serve", root)
        with ThreadPoolExecutor(3) as clients:
            assert all(clients.map(fetch, [*files] * 3))
        counters = server.stop()
        rig.check_path(counters)
        assert ("file_bytes_uncopied" in counters) == (driver in KERNEL_DRIVERS)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_a_disk_that_fills_part_way_says_so(driver, tmp_path):
    need("root", driver)
    done = run("unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1M none "$0" && exec "$@"',
               tmp_path, PEER, "fill", tmp_path / "file", "--driver", driver)
    assert done.returncode == 0 and done.stdout.split() == ["ENOSPC"], done.stderr


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("request_kind", ["OPEN", "READ", "FLUSH"])
def test_a_file_system_that_stalls_holds_up_only_its_own_fiber(request_kind, driver):
    def ask(address, path):
        client = socket.create_connection(address, 20)
        client.sendall(f"{path}\n".encode())
        return client

    def check(root):
        command = [PEER, "serve", root, "--driver", driver, "--cpus", str(CPUS[0])]
        with stalling_disk.stalling_disk(root / "remote") as disk, Program(command) as server:
            address = "127.0.0.1", port_of(server)
            os.stat(root / "remote/file")  # so that its path is cached
            disk.stall_at = getattr(stalling_disk, request_kind)
            with ask(address, "remote/file") as held:
                assert disk.stalled.wait(20)
                with ask(address, "local") as other:
                    assert receive_all(other) == b"[here]"
                disk.resumed.set()
                assert receive_all(held) == b"[" + stalling_disk.CONTENT + b"]"
            server.stop()

    need("root", driver)
    with tempfile.TemporaryDirectory(dir=BUILD) as name, ThreadPoolExecutor(1) as thread:
        Path(name, "remote").mkdir()
        Path(name, "local").write_text("here")
        thread.submit(check, Path(name)).result()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Program([HTTPD, "--listen", "127.0.0.1:0"]) as server:
        yield f"http://127.0.0.1:{port_of(server)}"


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_libcurl_runs_transfers_together(site, driver):
    need(driver)
    slow, quick = f"{site}/sleep?ms=500", f"{site}/plaintext"
    done = run(CURL, " ".join([slow] * 50 + [quick] * 100), "--driver", driver, seconds=20)
    lines = done.stdout.splitlines()
    assert done.returncode == 0 and lines.count(f"200 13 {quick}") == 100, done.stderr
    assert len(lines) == 150 and all(line.startswith("200 ") for line in lines)


def test_libcurls_timer_ends_one_transfer_and_not_the_other(site):
    done = run(CURL, f"{site}/sleep?ms=9000 {site}/plaintext", "--timeout", "1s")
    assert done.returncode == 1 and done.stdout == f"200 13 {site}/plaintext\n"
    assert [line["cause"] for line in errors_in(done)] == ["Timeout was reached"]


def count_mallocs(freelists, requests):
    """By jemalloc's own statistics."""
    env = {"LD_PRELOAD": ctypes.util.find_library("jemalloc"),
           "MALLOC_CONF": "stats_print:true,stats_print_opts:gablxe"}
    with rig_for("epoll") as rig:
        with rig.on_weft():
            server = Program([HTTPD, "--listen", "127.0.0.1:0", "--freelists", freelists], env)
        with server:
            with rig.connect((rig.ip, port_of(server))) as client:
                for _ in range(requests):
                    assert get(client, "/plaintext") == "Hello, World!"
            server.process.terminate()
            assert server.process.wait(20) == 0
            return int(re.findall(r"^total: +(?:\d+ +){5}(\d+)", server.log(), re.MULTILINE)[0])


def test_with_freelists_off_each_reply_comes_from_a_preloaded_malloc():
    assert count_mallocs("on", 2000) < 1000 and count_mallocs("off", 2000) > 2000


@pytest.mark.parametrize("mode", ["blocks", "files"])
def test_each_reader_of_the_benchmark_checks_what_it_reads(mode):
    readers = io_suite.readers_of(CPUS, 65536, 4, mode)
    assert all(reader(0.05)["rate"] > 0 for reader in readers.values())
