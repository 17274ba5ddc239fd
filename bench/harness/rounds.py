"""The method: contenders take turns, and each is compared with the first, round by round."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from harness.builds import measuring
from harness.program import BUILD

Number = TypeVar("Number", int, float)
Figures = dict[str, float]
Contender = Callable[[float], Figures]  # one round of so many seconds


@dataclass(frozen=True)
class Comparison:
    title: str
    contenders: dict[str, Contender]
    figures: tuple[str, ...] = ("rate",)  # those to print
    target: str = ""
    has_ratios: bool = True
    rounds: int = 5
    seconds: float = 3


@dataclass(frozen=True)
class Ratio:
    median: float
    least: float
    most: float


@dataclass(frozen=True)
class Result:
    rounds: list[Figures]
    medians: Figures
    ratios: dict[str, Ratio]  # of the printed figures


@dataclass(frozen=True)
class Outcome:
    title: str
    target: str
    figures: tuple[str, ...]
    seconds: float
    results: dict[str, Result]  # by contender


def within(least: Number, most: Number, unit: str = "") -> Callable[[str], Number]:
    """The type of an option that takes a number. It must be whole if the bounds are."""
    def number(text: str) -> Number:
        value = type(least)(text.strip().lower().removesuffix(unit))
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"expected from {least:g} to {most:g}")
        return value

    return number


def ratio_of(figure: str, own: list[Figures], baseline: list[Figures]) -> Ratio:
    ratios = [mine[figure] / theirs[figure] for mine, theirs in zip(own, baseline)]
    return Ratio(statistics.median(ratios), min(ratios), max(ratios))


def result_of(comparison: Comparison, own: list[Figures], baseline: list[Figures] | None) -> Result:
    return Result(own,
                  {figure: statistics.median(each[figure] for each in own) for figure in own[0]},
                  {figure: ratio_of(figure, own, baseline) for figure in comparison.figures
                   if baseline and all(each[figure] for each in baseline)})


def compare(comparison: Comparison, earlier: Path | None = None) -> Outcome:
    """With `earlier`, each contender that is Weft also runs from that build. Its ratios are then
    this build's to that one's."""
    rounds: dict[str, list[Figures]] = {name: [] for name in comparison.contenders}
    earlier_rounds: dict[str, list[Figures]] = {}
    too_new: set[str] = set()
    for _ in range(comparison.rounds):
        for name, contender in comparison.contenders.items():
            with measuring(BUILD) as measured:
                rounds[name].append(contender(comparison.seconds))
            if not earlier or not measured.was_used or name in too_new:
                continue
            try:
                with measuring(earlier):
                    figures = contender(comparison.seconds)
                earlier_rounds.setdefault(name, []).append(figures)
            except (RuntimeError, KeyError, subprocess.SubprocessError) as error:
                print(f"\nThe earlier build cannot run '{name}': {error}", file=sys.stderr)
                too_new.add(name)
                earlier_rounds.pop(name, None)
    first = next(iter(rounds.values()))
    results = {}
    for name, own in rounds.items():
        has_ratios = comparison.has_ratios and own is not first
        results[name] = result_of(comparison, own, first if has_ratios else None)
        if before := earlier_rounds.get(name):
            results[f"{name}, earlier"] = replace(result_of(comparison, before, None),
                                                  ratios=result_of(comparison, own, before).ratios)
    return Outcome(comparison.title, comparison.target, comparison.figures, comparison.seconds,
                   results)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(outcome: Outcome) -> str:
    has_ratios = any(result.ratios for result in outcome.results.values())

    def cell(text: str, ratio: Ratio | None = None) -> str:
        after = f"{ratio.median:7.2f}x ({ratio.least:.2f} to {ratio.most:.2f})" if ratio else ""
        return f"{text:>13}" + after.ljust(26 * has_ratios)

    lines = ["", outcome.title, *([f"Target: {outcome.target}"] if outcome.target else []),
             " " * 26 + "".join(map(cell, outcome.figures))]
    for name, result in outcome.results.items():
        cells = (cell(number(result.medians[figure]), result.ratios.get(figure))
                 for figure in outcome.figures)
        limit = "  the load was the limit" if result.medians.get("generator_limited") else ""
        lines.append(f"  {name:24}{''.join(cells)}{limit}")
    return "\n".join(line.rstrip() for line in lines)
