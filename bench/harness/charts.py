"""Charts of a benchmark's outcomes, as SVG."""

# mypy: disable-error-code=import

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from harness.links import DRIVERS
from harness.rounds import Outcome, number

Chart = Callable[[list[Outcome], Path], None]

LABELS = {"rate": "Requests a second", "offered_rate": "Requests offered a second",
          "connections": "Connections", "p99_us": "99th percentile of latency, µs"}
CAVEAT = "One server core. On loopback unless marked; memif and veth are software links, not NICs."

# Text stays text, and the same figures give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "weft", "axes.spines.top": False,
         "axes.spines.right": False, "axes.titlelocation": "left"}


def label(name: str) -> str:
    return f"Weft, {name}" if name in DRIVERS else name


@contextmanager
def drawing(title: str, path: Path) -> Iterator[Any]:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        figure.supxlabel(CAVEAT, fontsize="small", color="dimgray")
        axes = figure.subplots()
        axes.set_title(title)
        yield axes
        figure.savefig(path, metadata={"Date": None})


def bars(outcomes: list[Outcome], path: Path) -> None:
    rates = {name: result.medians["rate"] for name, result in outcomes[0].results.items()}
    with drawing(outcomes[0].title, path) as axes:
        drawn = axes.barh([label(name) for name in rates], list(rates.values()),
                          color=["tab:blue" if name in DRIVERS else "darkgray" for name in rates])
        axes.bar_label(drawn, [number(rate) for rate in rates.values()], padding=3)
        axes.set_xlabel(LABELS["rate"])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.margins(x=0.12)
        axes.invert_yaxis()


def lines(title: str, x: str, y: str, outcomes: list[Outcome], path: Path) -> None:
    """A line for each contender, through a point for each outcome."""
    with drawing(title, path) as axes:
        for name in outcomes[0].results:
            points = [outcome.results[name].medians for outcome in outcomes]
            axes.loglog([point[x] for point in points], [point[y] for point in points],
                        "o-" if name in DRIVERS else "s--", markersize=4,
                        label=label(name))
        for axis, figure in ((axes.xaxis, x), (axes.yaxis, y)):
            axis.set_label_text(LABELS[figure])
            axis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
