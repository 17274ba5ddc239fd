"""--admin: the probes, the metrics, and requests that are wrong or slow."""

import json
import os
import random
import re
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from support import (BUILD, CPUS, DRIVERS, HTTPD, KERNEL_DRIVERS, check_one_message, endpoint, get,
                     need, read_reply, receive_all, rig_fixture, rig_for, run)
from harness.program import wait_for
from watched import METERED, WEFT, Watched, weft


rig = rig_fixture("epoll")


@pytest.fixture
def server(rig):
    return Watched(rig, METERED)


def test_readiness_fails_first_at_shutdown_and_health_does_not(rig):
    server = Watched(rig, HTTPD, "--shutdown-delay", "1m", "--stall", "10s")
    assert server.ask("/readyz") == server.ask("/healthz") == (200, "ok\n")
    server.program.process.terminate()
    wait_for(lambda: server.ask("/readyz")[0] == 503, "/readyz to fail")
    assert server.ask("/healthz")[0] == 200 and server.metrics()["weft_ready"] == 0
    with rig.connect(server.address) as client:
        assert get(client, "/plaintext") == "Hello, World!"


def at_rest(server):
    wait_for(lambda: server.metrics()["weft_connections"] == 0, "the connections to end")
    return server.metrics()


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_counters_agree_with_the_clients(driver):
    request = b"GET /plaintext HTTP/1.1\r\nHost: test\r\n\r\n"
    with rig_for(driver) as rig:
        server = Watched(rig, HTTPD)
        received = 0
        for _ in range(10):
            with rig.connect(server.address) as client:
                client.sendall(request * 50)
                client.shutdown(socket.SHUT_WR)
                received += len(receive_all(client))
        metrics = at_rest(server)
        assert (metrics["weft_http_requests_total"], metrics["weft_accepted_total"]) == (500, 10)
        assert metrics["weft_bytes_received_total"] == 500 * len(request)
        assert metrics["weft_bytes_sent_total"] == received
        assert 0 < metrics["weft_busy_seconds_total"] == metrics["weft_loop_latency_seconds_sum"]
        assert (metrics["weft_frames_received_total"] > 0) == bool(rig.link)

        report = json.loads(rig.run(BUILD / "weft-bench", "http", f"{server.url}/plaintext",
                                    "--json", "--connections", 8, "--duration", "300ms").stdout)
        assert report["errors"] == 0 and report["requests"] > 0
        metrics = at_rest(server)
        # The generator leaves out what is under way when its time is up: one for each connection.
        assert 0 <= metrics["weft_http_requests_total"] - 500 - report["requests"] <= 8
        metrics.check_with_promtool()
        reactors = int(server.program.line(msg="ready")["reactors"])
        for name in ["fibers", "stalls_total", "queue_delay_seconds_count", "handoffs_total",
                     "tcp_retransmits_total"]:
            assert len(metrics.each(f"weft_{name}")) == reactors


def test_a_programs_own_metrics_are_summed_over_its_threads(rig, server):
    for _ in range(40):
        with rig.connect(server.address) as client:
            get(client, "/visit")
    metrics = server.metrics()
    metrics.check_with_promtool()
    assert metrics.each("visits_total", 'path="/visit \\"\\\\\\n\ufffd"') == [80]
    assert metrics["seen_by"] == sum(count > 0 for count in metrics.each("weft_accepted_total"))
    assert (metrics["visit_seconds_count"], metrics["visit_seconds_sum"]) == (40, 10)
    assert metrics["weft_program_requests_total"] == 120
    wait_for(lambda: server.metrics()["weft_pool_tasks_total"] == 40, "the pool's count")


def test_fibers_and_queue_delay_show_load(rig, server):
    before = server.metrics()
    with rig.connect(server.address) as client:
        get(client, "/spawn?dozing=1200")
        wait_for(lambda: server.metrics()["weft_fibers"] == before["weft_fibers"] + 1200, "fibers")
        status, dump = server.ask("/fibers?count=5000")
        assert status == 200 and " more fibers\n" in dump
        assert 990 < dump.count(" weft_sleep ") <= 1000
        assert weft("fibers", "--all").count(" weft_sleep ") == 1200
        get(client, "/spawn")  # five that compute for 20 ms each
        wait_for(lambda: server.metrics()["weft_queue_delay_seconds_sum"] >
                 before["weft_queue_delay_seconds_sum"] + 0.02, "the delay to show")


def test_drops_have_reasons():
    with rig_for("dpdk-1q-1r") as rig:
        server = Watched(rig, HTTPD)
        with rig.socket(socket.SOCK_DGRAM) as client:
            for _ in range(3):
                client.sendto(b"?", (rig.ip, 9))
        wait_for(lambda: server.metrics().each("weft_drops_total", '"udp_no_port"') == [3], "drops")


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_it_answers_during_a_stall(driver):
    with rig_for(driver) as rig, ThreadPoolExecutor(8) as pool:
        server = Watched(rig, METERED, "--cpus", CPUS[0])
        client = server.stall()
        server.program.line(msg="a reactor has stalled")
        assert server.ask("/healthz") == (503, "a reactor has stalled: see /fibers\n")
        dump = pool.submit(server.ask, "/fibers")
        metrics = server.metrics()
        assert metrics["weft_stalled"] == 1 and metrics["weft_stalls_total"] >= 1
        assert "STALL " in weft("top", "--interval", "10ms")
        assert re.match(r'reactor 0: did not answer\nfiber .*: blocked.*\n.*read', dump.result()[1])
        server.release()
        assert read_reply(client)[0].startswith("HTTP/1.1 200")
        wait_for(lambda: server.ask("/healthz")[0] == 200, "health")
        server.program.stop()


def exchange(server, request):
    with closing(server.connect()) as client:
        client.sock.sendall(request)
        client.sock.shutdown(socket.SHUT_WR)
        return receive_all(client.sock)


def test_wrong_requests_get_errors_and_wake_no_reactor(server):
    def activity():
        return server.metrics()["weft_loop_latency_seconds_count"]

    def at_rest():
        count = activity()
        time.sleep(0.3)
        return count == activity() and [count]

    before = wait_for(at_rest, "rest")
    for request, status in [
            (b"GET /healthz/?a=b HTTP/1.0\r\n\r\n", 200),
            (b"GET / HTTP/1.0\r\n\r\n", 404),
            (b"GET /capture HTTP/1.0\r\n\r\n", 404),
            (b"GET /connections HTTP/1.0\r\n\r\n", 404),
            (b"POST /metrics HTTP/1.0\r\nContent-Length: 50000\r\n\r\n" + bytes(50000), 405),
            (b"GET /metrics HTT", 400),
            (b"\x16\x03\x01\x02\x00\r\n\r\n", 400),
            (b"GET /metrics HTTP/1.0\r\nA: " + b"a" * 100_000, 431)]:
        assert exchange(server, request).startswith(b"HTTP/1.1 %d " % status), request[:40]
    assert server.ask("/metrics", "HEAD") == (200, "")
    chance = random.Random(1)
    for _ in range(300):
        request = bytearray(b"GET /readyz?a=1 HTTP/1.1\r\nHost: a\r\n\r\n")
        for _ in range(3):
            request[chance.randrange(len(request))] = chance.randrange(256)
        assert exchange(server, request[:chance.randrange(1, 80)]).startswith(b"HTTP/1.1 ")
    assert [activity()] == before
    server.program.stop()


def test_slow_clients_keep_no_probe_out_and_are_told(server):
    with ExitStack() as stack:
        slow = [stack.enter_context(closing(server.connect())).sock for _ in range(100)]
        slow[-1].sendall(b"GET /metr")
        assert server.ask("/readyz")[0] == 200 and server.metrics()["weft_ready"] == 1
        assert receive_all(slow[0]).startswith(b"HTTP/1.1 503 ")
        assert receive_all(slow[-1]).startswith(b"HTTP/1.1 408 ")
        stack.enter_context(closing(server.connect()))
        server.program.stop()


def test_a_queue_for_one_page_keeps_no_other_out(server):
    server.stall()
    server.program.line(msg="a reactor has stalled")
    with ThreadPoolExecutor(12) as pool:
        dumps = [pool.submit(server.ask, "/fibers") for _ in range(12)]
        wait_for(lambda: any(dump.done() and dump.result()[0] == 503 for dump in dumps), "a 503")
        assert server.metrics()["weft_stalled"] >= 1
        server.release()
    assert sum(dump.result()[0] == 200 for dump in dumps) >= 8


def test_a_unix_socket_is_served_and_removed(rig, tmp_path):
    path = tmp_path / "a"
    Watched(rig, HTTPD, admin=f"unix:{path}").program.__exit__()  # killed, so its file stays
    server = Watched(rig, HTTPD, admin=f"unix:{path}")
    assert run("curl", "-s", "--unix-socket", path, "http://localhost/readyz").stdout == "ok\n"
    server.program.stop()
    assert not path.exists()


def test_an_address_that_cannot_be_used():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = "%s:%d" % holder.getsockname()
        done = run(HTTPD, "--listen", "127.0.0.1:0", "--admin", taken, "--log-level", "error")
        check_one_message(done, 1, f"{taken} for --admin: Address already in use", "free address")
    check_one_message(run(HTTPD, "--admin", "nonsense"), 2, "--admin")


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-4q-2r"])
def test_no_probe_fails_across_takeovers(driver):
    over = threading.Event()

    def probe():
        statuses = set()
        while not over.is_set():
            statuses |= {first.ask("/readyz")[0], first.ask("/metrics")[0]}
        return statuses

    with rig_for(driver) as rig, ThreadPoolExecutor() as pool:
        old = first = Watched(rig, HTTPD)
        probing = pool.submit(probe)
        try:
            for _ in range(2):
                new = Watched(rig, HTTPD, "--takeover", admin=first.admin, port=first.address[1])
                assert old.program.process.wait(20) == 0
                old = new
        finally:
            over.set()
        assert probing.result() == {200}
        assert weft("list").split()[0] == str(new.pid)


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
@pytest.mark.parametrize("path", ["/readyz", "/metrics"])
def test_a_probe_that_the_old_process_accepted_passes_after_the_takeover(driver, path):
    with rig_for(driver) as rig:
        old = Watched(rig, HTTPD)
        with closing(old.connect()) as probe:
            old.ask("/healthz")  # so the probe has been accepted
            Watched(rig, HTTPD, "--takeover", admin=old.admin, port=old.address[1])
            wait_for(lambda: "weft_ready 0" in run(WEFT, "metrics", old.pid).stdout
                     or old.program.process.poll() is not None, "the old one's shutdown")
            probe.request("GET", path)
            assert probe.getresponse().status == 200
        assert old.program.process.wait(20) == 0


@pytest.mark.parametrize("driver", KERNEL_DRIVERS)
def test_it_answers_when_clients_have_taken_every_descriptor(driver):
    with rig_for(driver) as rig:
        server = Watched(rig, HTTPD, "--stall", "10s", prefix=["prlimit", "--nofile=64"])
        for _ in range(100):
            rig.programs.enter_context(rig.connect(server.address))
        wait_for(lambda: server.metrics()["weft_accept_errors_total"] > 0, "the shortage")
        for _ in range(10):
            assert server.ask("/healthz")[0] == 200 and "weft_ready 1" in weft("metrics")


@pytest.mark.parametrize("driver", [*KERNEL_DRIVERS, "xdp-4q-2r"])
def test_looks_from_other_threads_go_on_through_load_a_takeover_and_shutdown(driver):
    """For ThreadSanitizer and AddressSanitizer above all, whose reports change the exit status."""
    commands = ["metrics", "fibers"]
    if "xdp" in driver:
        commands += ["connections", f"capture -c 20 -w {os.devnull}"]
    successes = Counter()

    def keep_looking(server, command):
        while server.program.process.poll() is None:
            done = run(WEFT, *command.split(), "-p", server.pid)
            assert done.returncode in (0, 1), done.stderr
            successes[server.pid, command] += done.returncode == 0

    def look_into(server):
        looks = [pool.submit(keep_looking, server, command) for command in commands]
        wait_for(lambda: all(successes[server.pid, command] > 1 for command in commands), "looks")
        return looks

    def keep_visiting():
        while not over.is_set():
            with rig.connect(old.address) as client:
                get(client, "/visit")

    over = threading.Event()
    with ThreadPoolExecutor(12) as pool, rig_for(driver) as rig:
        old = Watched(rig, METERED)
        load = [pool.submit(keep_visiting) for _ in range(2)]
        try:
            looks = look_into(old)
            new = Watched(rig, METERED, "--takeover", admin=old.admin, port=old.address[1])
            looks += look_into(new)
            assert old.program.process.wait(20) == 0, old.program.log()
        finally:
            over.set()
        for task in load:
            task.result()
        new.program.stop()
        for task in looks:
            task.result()


@pytest.mark.parametrize("ip, status", [("127.0.0.1", 200), ("::1", 200), ("198.18.0.1", 403),
                                        ("fd00::1", 403)])
def test_only_loopback_gets_the_fibers(ip, status):
    need("root")
    with rig_for("epoll") as rig:
        rig.host.run("ip address add 198.18.0.1/32 dev lo",
                     "ip address add fd00::1/128 dev lo nodad")
        server = Watched(rig, HTTPD, admin=":0")
        server.admin = endpoint(ip, server.admin.rsplit(":", 1)[1])
        answer = server.ask("/fibers")
        assert answer[0] == status and ("reactor 0" in answer[1]) == (status == 200)
        assert [server.ask(page)[0] for page in ("/healthz", "/readyz", "/metrics")] == [200] * 3
