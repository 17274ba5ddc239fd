"""The machinery of ./dev bench. Nothing here depends on how fast anything is."""

import json
import os
import platform
import sys
from functools import partial
from xml.etree import ElementTree

import pytest

from support import ROOT, need, run
from harness import builds, charts, links, loads, rounds, servers, tracer
from harness.program import Program

COMPARE = [sys.executable, "-B", "-m", "harness.compare"]


def scripted(name, rates, calls):
    def contender(seconds):
        calls.append(name)
        return {"rate": rates.pop(0), "connections": seconds, "generator_limited": name == "epoll"}

    return contender


def outcome_of(calls, seconds=1):
    return rounds.compare(rounds.Comparison(
        "Made up", {"peer": scripted("peer", [100, 400, 200], calls),
                    "epoll": scripted("epoll", [300, 400, 800], calls)}, rounds=3, seconds=seconds))


def test_contenders_alternate_and_the_ratio_is_the_median_of_the_rounds():
    calls = []
    outcome = outcome_of(calls)
    assert calls == ["peer", "epoll"] * 3
    # The ratio of the medians would be 2.
    assert outcome.results["epoll"].ratios["rate"] == rounds.Ratio(3, 1, 4)
    assert [" ".join(line.split()) for line in rounds.table(outcome).splitlines()[-2:]] == [
        "peer 200", "epoll 400 3.00x (1.00 to 4.00) the load was the limit"]


def test_only_wefts_contenders_run_from_an_earlier_build_and_are_compared_with_it(tmp_path):
    def weft(seconds):
        return {"rate": 100 if builds.subject("weft-httpd").parent == tmp_path else 150}

    (tmp_path / "meson-info").mkdir()
    (tmp_path / "meson-info/intro-targets.json").write_text(json.dumps(
        [{"name": "weft-httpd", "type": "executable", "filename": [f"{tmp_path}/weft-httpd"]}]))
    results = rounds.compare(rounds.Comparison(
        "Made up", {"peer": lambda seconds: {"rate": 50}, "epoll": weft}), tmp_path).results
    assert list(results) == ["peer", "epoll", "epoll, earlier"]
    assert results["epoll"].ratios["rate"].median == 3
    assert results["epoll, earlier"].medians["rate"] == 100
    assert results["epoll, earlier"].ratios["rate"].median == 1.5


@pytest.mark.parametrize("chart", [charts.bars,
                                   partial(charts.lines, "Made up", "connections", "rate")])
def test_a_chart_names_every_contender(chart, tmp_path):
    chart([outcome_of([], 1), outcome_of([], 10)], tmp_path / "chart.svg")
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"Made up", "peer", "Weft, epoll", "Requests a second"} <= texts


@pytest.mark.parametrize("server, load", [
    (servers.bare_loop("epoll", "spin"), loads.weft_bench("http", "--pipeline", 16)),
    (servers.bare_loop("io_uring", "spin"), loads.weft_bench("http", "--pipeline", 16)),
    (servers.libuv("http"), loads.weft_bench("http", "--pipeline", 16)),
    (servers.libuv("echo"), loads.weft_bench("echo", "--size", "8MiB", "--connections", 1))])
def test_our_own_peers_answer_correctly(server, load):
    need("root", "io_uring")
    figures = loads.measure(links.loopback, server, load, 1)
    assert figures["requests"] > 0 and figures["errors"] == 0


def test_a_wrong_reply_is_a_failure_and_not_a_figure():
    need("root")
    with pytest.raises(RuntimeError, match="differs from what was sent"):
        loads.measure(links.loopback, servers.httpd, loads.weft_bench("echo", "--size", "64k"), 0.5)


def test_a_name_picks_one_benchmark_which_leaves_a_table_and_json(tmp_path):
    need("root", "two CPUs", "io_uring")
    done = run(*COMPARE, "CPU", "--rounds", 2, "--seconds", 0.2, "--output", tmp_path,
               cwd=ROOT / "bench")
    assert done.returncode == 0 and done.stdout.count("Target: ") == 2, done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["cpu.json"]
    result = json.loads((tmp_path / "cpu.json").read_text())["outcomes"][1]["results"]["epoll"]
    assert len(result["rounds"]) == 2 and result["ratios"]["cpu_us_each"]["median"] > 0


@pytest.mark.parametrize("words, cause", [(["speed"], "no benchmark is named speed"),
                                          (["--seconds", "0"], "--seconds"),
                                          (["--rounds", "0"], "--rounds"),
                                          (["--only", "nginx", "rate"], "no contender has 'rate'"),
                                          (["--seconds", "301s"], "expected from"),
                                          (["goodput", "--loss", "100"], "--loss")])
def test_wrong_usage_is_named(words, cause):
    done = run(*COMPARE, *words, cwd=ROOT / "bench")
    assert done.returncode == 2 and cause in done.stderr.splitlines()[-1]


COUNTING_THREADS = """
#include <pthread.h>
#include <stdio.h>
static _Alignas(64) long counts[16];
static void *count_plainly(void *arg)
{
    fputs("level=info msg=ready\\n", stderr);
    for (;;)
        ((volatile long *)counts)[PLACE]++;
}
int main(void)
{
    pthread_create(&(pthread_t){0}, NULL, count_plainly, NULL);
    for (;;)
        __atomic_add_fetch(&counts[0], 1, __ATOMIC_RELAXED);
}
"""

if platform.machine() == "x86_64":
    @pytest.mark.parametrize("place, lines", [(7, 1), (8, 0)])
    def test_the_tracer_finds_atomics_and_false_sharing(place, lines, tmp_path):
        need("root")
        run("cc", "-O1", "-pthread", f"-DPLACE={place}", "-xc", "-", "-o", tmp_path / "count",
            input=COUNTING_THREADS, check=True)
        with Program([tmp_path / "count"], tracer.ENVIRONMENT) as program:
            program.line(msg="ready")
            main = program.process.pid
            (other,) = set(map(int, os.listdir(f"/proc/{main}/task"))) - {main}
            with tracer.stopped(main), tracer.stopped(other):
                # The first pass takes each thread into its loop.
                *_, atomic, plain = (
                    tracer.follow(thread, partial(next, iter([False] * 2000), True))
                    for thread in (main, other) * 2)
            assert [tracer.locate(main, at).split()[0] for at in atomic.atomics] == ["main"]
        assert not plain.atomics and len(tracer.shared_lines(atomic, plain)) == lines
