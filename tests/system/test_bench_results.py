"""weft-bench's --report and compare."""

import json
import re
from html.parser import HTMLParser

import pytest

from support import HTTPD, check_one_message, run
from test_bench import BENCH, bench, figures, serving


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def charts(self):
        return [attributes["aria-label"] for tag, attributes in self.elements if tag == "svg"]


def test_the_page_has_the_figures_and_users_text_stays_text(tmp_path):
    markup = "<script>alert('&amp;')</script><img src=x>"
    with serving(HTTPD) as (_, address):
        result = figures(bench("http", f"{address}/plaintext", "--report", tmp_path / "page",
                               "--header",
                               f"X-Note: {markup}", "--header", "Authorization: Bearer s3cret",
                               "--duration", "1s"))
    page = Page(tmp_path / "page")
    assert page.charts() == ["Rate over time", "Latency by percentile"]
    assert f"{result['rate']:,.1f}" in page.text and f"{result['requests']:,}" in page.text
    assert ("The generator was the limit" in page.text) == result["generator_limited"]
    assert markup.replace("'", "'\\''") in page.text and "s3cret" not in page.text
    assert not [tag for tag, attributes in page.elements
                if tag in ("script", "img", "link") or {"src", "href"} & attributes.keys()]


def test_the_page_of_a_search_has_its_trials(tmp_path):
    with serving(HTTPD) as (_, address):
        figures(bench("http", f"{address}/plaintext", "--report", tmp_path / "page", "--rate", 100,
                      "--latency-under", "10s"))
    assert "Latency by rate" in Page(tmp_path / "page").charts()


def test_a_page_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    for path in (tmp_path, tmp_path / "absent/page"):
        check_one_message(bench("http", "127.0.0.1:1", "--report", path), 1, "cannot write")


def compare(directory, before, after):
    for name, result in (("before", before), ("after", after)):
        (directory / name).write_text(result if isinstance(result, str) else json.dumps(result))
    return run(BENCH, "compare", directory / "before", directory / "after")


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return [re.split(r"\s{2,}", line.strip()) for line in done.stdout.splitlines()[1:]]


def test_compare_gives_each_change(tmp_path):
    done = compare(tmp_path, {"mode": "http", "rate": 200, "p99_us": 8.5, "errors": 0, "late": 3},
                   {"mode": "http", "rate": 150, "p99_us": 8.5, "errors": 0,
                    "generator_limited": True})
    assert rows_of(done) == [["rate", "200", "150", "-25.0%"], ["p99_us", "8.5", "8.5"],
                             ["late", "3", "-"]]
    assert "the generator was the limit" in done.stderr


def test_compare_matches_a_sweeps_rows_by_size(tmp_path):
    def sweep(*rows):
        return {"mode": "packets", "sweep": [{"frame_size": size, "throughput_pps": rate}
                                             for size, rate in rows]}

    assert rows_of(compare(tmp_path, sweep((64, 100), (128, 50)), sweep((128, 75)))) == [
        ["64 bytes"], ["throughput_pps", "100", "-"],
        ["128 bytes"], ["throughput_pps", "50", "75", "+50.0%"]]


@pytest.mark.parametrize("after, cause", [
    ("Requests a second 5", "is not JSON"), ("[]", "not a result"),
    ({"mode": "kv"}, "different modes")])
def test_what_compare_refuses(tmp_path, after, cause):
    check_one_message(compare(tmp_path, {"mode": "http"}, after), 1, cause)
