"""Charts as SVG, to be placed in a page that extends `page.html.j2`."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    LogLocator,
    MaxNLocator,
    NullLocator,
    PercentFormatter,
    StrMethodFormatter,
)
from numpy.typing import ArrayLike, NDArray

from earsmith.release.history import History
from earsmith.scoring.metric import rate_label, rates_in
from earsmith.store.of_run import CorpusRecord

Curve = tuple[ArrayLike, ArrayLike]
"""The x and the y of each point. A y that is None or not finite leaves a gap."""

POINTS = 250
GREY = "#8a8f98"
COLOURS = ("#2563a8", "#d9730d", "#2f8f5b", "#a1449c", "#c7362f", "#1799a8")
_MARKED_POINTS = 40
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "earsmith",
    "font.family": "sans-serif",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "lines.linewidth": 1.5,
    "lines.markersize": 3,
}
# The legend is HTML, so that a browser wraps a long name and shows any script.
_KEY = Markup('<span><i style="border-top: 2px {} {}"></i><bdi>{}</bdi></span>')


def curves_chart(
    curves: Mapping[str, Curve],
    x_label: str = "step",
    y_label: str = "",
    *,
    log: bool = False,
    percent: bool = False,
    restarts: Sequence[float] = (),
) -> Markup:
    """Curves on one pair of axes, and under them a legend of those whose name is not empty.

    A curve's place in `curves` sets its colour. `log` applies only to values that span a decade.
    """
    keys = []
    styles = cycle(product(("solid", "dotted"), COLOURS))
    with _new_axes(x_label, y_label) as axes:
        for (name, (x, y)), (dashes, colour) in zip(curves.items(), styles, strict=False):
            values = _means(y)
            if not np.isfinite(values).any():
                continue
            marker = "o" if len(values) < _MARKED_POINTS else ""
            axes.plot(_means(x), values, color=colour, linestyle=dashes, marker=marker)
            if name:
                keys.append(_KEY.format(dashes, colour, name))
        if axes.lines:
            _scale_y(axes, log=log, percent=percent)
            _scale_x(axes)
        for restart in restarts:
            axes.axvline(restart, color=GREY, linestyle="dashed", linewidth=0.8)
        if restarts:
            keys.append(_KEY.format("dashed", GREY, "restart"))
        return _svg(axes) + Markup('<p class="legend">{}</p>').format(Markup(" ").join(keys))


def dev_curve(history: History, name: str) -> Curve:
    """One figure of each evaluation, such as `wer` or `loss`, against the step."""
    steps = [one["step"] for one in history.evaluations]
    return steps, np.array([one.get(f"dev_{name}") for one in history.evaluations], dtype=float)


def _corpus_curves(history: History, rate: str) -> dict[str, Curve]:
    lines = [one for one in history.evaluations if "dev_by_corpus" in one]
    steps = [one["step"] for one in lines]
    return {
        name: (steps, [one["dev_by_corpus"][name][rate] for one in lines])
        for name in (lines[0]["dev_by_corpus"] if lines else ())
    }


def charts_of(history: History, corpus: CorpusRecord | None) -> dict[str, Markup]:
    """The report's charts, by title."""
    charts: dict[str, Markup] = {}
    steps, restarts = history.steps, history.restarts
    if len(steps["step"]):
        losses = {"train": (steps["step"], steps["loss"]), "dev": dev_curve(history, "loss")}
        charts["Loss"] = curves_chart(losses, log=True, restarts=restarts)
        if history.evaluations:
            names = rates_in(history.evaluations[0], "dev_")
            rates = {rate_label(name): dev_curve(history, name) for name in names}
            charts["Dev"] = curves_chart(rates, percent=True, restarts=restarts)
            if by_corpus := _corpus_curves(history, headline := next(iter(names))):
                title = f"Dev {rate_label(headline)} by corpus"
                charts[title] = curves_chart(by_corpus, percent=True, restarts=restarts)
        positions, seconds = _means(steps["step"]), np.maximum(_means(steps["seconds"]), 1e-9)
        charts["Throughput, in audio seconds per second"] = curves_chart(
            {"": (positions, _means(steps["audio_seconds"]) / seconds)}, restarts=restarts
        )
        charts["Time spent waiting for data"] = curves_chart(
            {"": (positions, _means(steps["wait_seconds"]) / seconds)},
            percent=True,
            restarts=restarts,
        )
    if corpus:
        with _new_axes("seconds", "clips") as axes:
            lengths = corpus["lengths"]
            axes.stairs(lengths["clips"], lengths["edges"], fill=True, color=COLOURS[0])
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            charts["Training clips by length"] = _svg(axes)
    return charts


@contextmanager
def _new_axes(x_label: str, y_label: str) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        yield Figure((5.0, 2.5), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)


def _svg(axes: Axes) -> Markup:
    text, metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.figure.savefig(text, format="svg", metadata=metadata)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def _scale_x(axes: Axes) -> None:
    axes.set_xlim(0, 1.02 * axes.dataLim.xmax or 1)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=axes.get_xlabel() == "step"))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))


def _scale_y(axes: Axes, *, log: bool, percent: bool) -> None:
    least, most = axes.dataLim.minposy, max(axes.dataLim.ymax, 0)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    if percent:
        # An untrained model's error rate can be many times 100%, which would flatten the rest.
        top = 1.05 if least <= 1 < most else max(1.05 * most, 0.1)
        axes.set_ylim(-0.02 * top, top)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif log and most > 10 * least:
        axes.set_yscale("log")
        multiples = (1, 2, 5) if most < 1_000 * least else (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=multiples, numticks=8))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(min(axes.dataLim.ymin, 0), 1.08 * most or 1)


def _means(values: ArrayLike) -> NDArray[np.float64]:
    """Means over stretches of steps, so that the file stays small however long the training."""
    numbers = np.asarray(values, dtype=float)
    starts = np.arange(0, len(numbers), max(-(-len(numbers) // POINTS), 1))
    is_finite = np.isfinite(numbers)
    counts = np.add.reduceat(is_finite.astype(float), starts)
    sums = np.add.reduceat(np.where(is_finite, numbers, 0), starts)
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
