"""Draws runs side by side: waits by size of job, and the GPUs in use over time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from services.cli.simulation.figures import HOUR, SIZES, Outcome

_STEPS = 120


def draw(outcomes: Sequence[Outcome], path: Path) -> None:
    figure = Figure(figsize=(11, 7), layout="constrained")
    axes = figure.subplot_mosaic("ab;cc")
    _waits(axes["a"], outcomes, "mean_wait_hours", "Mean wait")
    _waits(axes["b"], outcomes, "p95_wait_hours", "95th percentile of waits")
    _usage(axes["c"], outcomes)
    figure.legend(*axes["c"].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=110)


def _waits(axes: Axes, outcomes: Sequence[Outcome], field: str, title: str) -> None:
    sizes = [size for size in SIZES if any(size in each.figures.sizes for each in outcomes)]
    width = 0.8 / len(outcomes)
    for number, outcome in enumerate(outcomes):
        hours = [getattr(outcome.figures.sizes.get(size), field, 0.0) for size in sizes]
        axes.bar(np.arange(len(sizes)) - 0.4 + (number + 0.5) * width, hours, width)
    axes.set_xticks(range(len(sizes)), sizes)
    axes.set(title=title, ylabel="hours")


def _usage(axes: Axes, outcomes: Sequence[Outcome]) -> None:
    first = min(outcome.usage[0][0] for outcome in outcomes)
    last = max(first + 1, *(outcome.usage[-1][0] for outcome in outcomes))
    edges = np.linspace(first, last, _STEPS + 1)
    unit, seconds = ("days", 24 * HOUR) if last - first > 72 * HOUR else ("hours", HOUR)
    for outcome in outcomes:
        moments, parts = np.array([*outcome.usage, (last, 0.0)]).T
        used = np.concatenate([[0.0], np.cumsum(parts[:-1] * np.diff(moments))])
        means = np.diff(np.interp(edges, moments, used)) / np.diff(edges)
        axes.plot((edges[1:] - first) / seconds, means, label=outcome.figures.run)
    axes.set(title="GPUs in use", xlabel=unit, ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
