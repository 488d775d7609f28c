"""The report's charts, as SVG. They hold only numbers and our own words."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from earsmith.release.history import History
from earsmith.scoring.metric import rate_label, rates_in
from earsmith.store.of_run import CorpusRecord

POINTS = 250
BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a8f98"
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
}


def charts_of(history: History, corpus: CorpusRecord | None) -> dict[str, Markup]:
    """Each chart, by its title."""
    charts: dict[str, Markup] = {}
    steps, evaluations = history.steps, history.evaluations

    @contextmanager
    def chart(title: str, x_label: str = "step") -> Iterator[Axes]:
        with matplotlib.rc_context({**_STYLE, "svg.hashsalt": title}):
            figure = Figure((5.0, 2.6))
            figure.subplots_adjust(0.11, 0.17, 0.96, 0.96)
            axes = figure.add_subplot(xlabel=x_label)
            yield axes
            if x_label == "step":
                _mark_steps(axes, history)
            text = io.StringIO()
            figure.savefig(
                text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        charts[title] = Markup(text.getvalue()[text.getvalue().index("<svg") :])

    def plot_dev(axes: Axes, key: str, label: str, colour: str) -> None:
        if points := [(one["step"], one[key]) for one in evaluations if one.get(key) is not None]:
            marker = "o" if len(points) < 40 else ""
            axes.plot(*np.transpose(points), color=colour, label=label, marker=marker, markersize=3)

    if len(steps["step"]):
        positions, marker = _means(steps["step"]), "o" if len(steps["step"]) == 1 else ""
        with chart("Loss") as axes:
            axes.plot(positions, _means(steps["loss"]), color=BLUE, label="train", marker=marker)
            plot_dev(axes, "dev_loss", "dev", ORANGE)
            # Within one decade, a log axis has only minor ticks, whose labels do not fit.
            if axes.dataLim.ymax > 10 * axes.dataLim.minposy:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        if evaluations:
            with chart("Dev") as axes:
                for name, colour in zip(rates_in(evaluations[0], "dev_"), cycle((ORANGE, BLUE))):
                    plot_dev(axes, f"dev_{name}", rate_label(name), colour)
                axes.set_ylim(0, min(axes.get_ylim()[1], 1.05))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        seconds = np.maximum(_means(steps["seconds"]), 1e-9)
        with chart("Throughput, in audio seconds per second") as axes:
            axes.plot(
                positions, _means(steps["audio_seconds"]) / seconds, color=BLUE, marker=marker
            )
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        with chart("Time spent waiting for data") as axes:
            axes.plot(positions, _means(steps["wait_seconds"]) / seconds, color=BLUE, marker=marker)
            axes.set_ylim(-0.002, max(axes.get_ylim()[1], 0.1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if corpus:
        with chart("Training clips by length", "seconds") as axes:
            axes.stairs(
                corpus["lengths"]["clips"], corpus["lengths"]["edges"], fill=True, color=BLUE
            )
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return charts


def _mark_steps(axes: Axes, history: History) -> None:
    for number, step in enumerate(history.restarts):
        axes.axvline(step, color=GREY, ls="--", lw=0.8, label=None if number else "restart")
    axes.set_xlim(0, 1.02 * history.steps["step"][-1])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best")


def _means(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Means over stretches of steps, so that the file stays small however long the training."""
    starts = np.arange(0, len(values), -(-len(values) // POINTS))
    counts = np.add.reduceat(np.isfinite(values).astype(float), starts)
    sums = np.add.reduceat(np.nan_to_num(values), starts)
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
