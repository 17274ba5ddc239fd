"""What `./dev bench` runs under one name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from harness import charts
from harness.rounds import Comparison


@dataclass(frozen=True)
class Benchmark:
    comparisons: Iterable[Comparison]
    chart: charts.Chart | None = None


def one(comparison: Comparison) -> Benchmark:
    return Benchmark([comparison])
