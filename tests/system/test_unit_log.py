"""The log's queue: no thread waits for standard error, and no line is lost in silence."""

import os
import select
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from support import CPUS, PROGRAMS, run
from harness.program import Program, parse_log

PEER = PROGRAMS / "log_peer"
FLOOD = 40_000  # lines from each reactor, which are more than the queue holds


def check_lines(text, logged):
    """Each line is whole and in its reactor's order, or else counted. Returns that count."""
    last, kept, dropped = {}, 0, 0
    for line in text.splitlines():
        if line.startswith("level=info msg=line "):
            reactor, number, padding = (field.split("=")[1] for field in line.split()[2:])
            assert int(number) > last.get(reactor, -1)
            assert padding == "0" * (int(number) * 7 % 97 + 1)
            last[reactor] = int(number)
            kept += 1
        elif "log lines were dropped" in line:
            dropped += int(line.partition("count=")[2].split()[0])
    assert kept + dropped == logged * len(CPUS) and 'msg="last words"' in text
    return dropped


def ends_of(kind):
    if kind == "socket":
        return tuple(end.detach() for end in socket.socketpair())
    ends = os.openpty() if kind == "terminal" else os.pipe()
    os.set_blocking(ends[1], kind != "non-blocking pipe")
    return ends


@contextmanager
def unread(kind, ending, lines):
    """Runs it with nobody reading its log, until it has logged all and printed its drops."""
    reader, writer = ends_of(kind)
    process = subprocess.Popen([PEER, ending, "--lines", str(lines)], stdout=subprocess.PIPE,
                               stderr=writer)
    with open(reader, "rb", buffering=0) as log, process:
        os.close(writer)
        try:
            assert select.select([process.stdout], [], [], 60)[0], "a reactor waits for the log"
            yield process, log, int(process.stdout.readline())
        finally:
            process.kill()


def read_all(log):
    pieces = []
    try:
        while select.select([log], [], [], 30)[0] and (piece := log.read(1 << 16)):
            pieces.append(piece)
    except OSError:  # a terminal's end
        pass
    return b"".join(pieces).decode()


@pytest.mark.parametrize("kind", ["pipe", "non-blocking pipe", "socket", "terminal"])
def test_threads_never_wait_for_a_reader_and_drops_are_told(kind):
    with unread(kind, "return", FLOOD) as (process, log, drops):
        time.sleep(0.1)  # so that the queue is still full when it logs that it has stopped
        text = read_all(log)
        assert check_lines(text, FLOOD) == drops > 0 and "msg=stopped" in text
        assert process.wait(20) == 0


def test_threads_that_flood_a_file_lose_no_line_in_silence():
    with Program([PEER, "return", "--lines", str(FLOOD)], interactive=True) as program:
        assert program.process.wait(60) == 0
        check_lines(program.log(), FLOOD)


@pytest.mark.parametrize("ending, status, words", [
    ("return", 0, ""), ("exit", 3, ""), ("flush", 3, ""), ("abort", -signal.SIGABRT, ""),
    ("signals", 1, ""), ("overflow", -signal.SIGSEGV, "stack overflow"), ("fork", 0, "msg=child")])
def test_what_is_queued_comes_out_at_each_ending(ending, status, words):
    with unread("pipe", ending, 2000) as (process, log, drops):
        text = read_all(log)
        assert check_lines(text, 2000) == drops == 0 and words in text
        assert process.wait(20) == status


def test_the_reason_for_giving_up_on_a_reactor_comes_out():
    with Program([PEER, "stuck", "--drain", "0"], interactive=True) as program:
        assert program.process.wait(30) == 1
        assert check_lines(program.log(), 2000) == 0 and "shutdown ran out of time" in program.log()


def test_what_a_socket_has_room_for_needs_no_flush():
    with unread("socket", "_exit", 5) as (process, log, _):
        assert process.wait(20) == 3 and check_lines(read_all(log), 5) == 0


def test_a_reader_that_never_reads_does_not_hold_up_a_crash():
    with unread("pipe", "abort", 2000) as (process, _, _):
        assert process.wait(20) == -signal.SIGABRT


@pytest.mark.parametrize("options, levels", [
    ([], "info warning error"), (["--log-level", "DEBUG"], "debug info warning error"),
    (["--log-level", "warning"], "warning error"), (["--log-level", "error"], "error")])
def test_the_level_holds_back_all_below_it_but_the_ready_line(options, levels):
    lines = parse_log(run(PEER, "return", "--lines", 1, *options).stderr)
    assert {line["level"] for line in lines if line["msg"] != "ready"} == set(levels.split())
    assert any(line["msg"] == "ready" for line in lines)


def test_a_full_disk_stops_nothing_and_its_losses_are_counted():
    with open("/dev/full", "w") as full:
        drops = subprocess.check_output([PEER, "flush first"], stderr=full, timeout=30)
    assert int(drops) > 2000 * len(CPUS)


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_a_reader_that_has_gone_stops_nothing_and_its_losses_are_counted(kind):
    reader, writer = ends_of(kind)
    os.close(reader)
    with open(writer, "wb") as log:
        drops = subprocess.check_output([PEER, "flush first"], stderr=log, timeout=30)
    assert int(drops) > 2000 * len(CPUS)
