"""A comparison as one HTML page, with the runs' curves side by side."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from markupsafe import Markup

from earsmith.comparing.comparison import CompareResult
from earsmith.comparing.systems import ScoredSystem
from earsmith.console import note
from earsmith.files import write_text
from earsmith.release.history import History
from earsmith.release.pages import render
from earsmith.scoring.metric import rate_label

PAGE_KIND = "comparison"


def write_page(path: Path, result: CompareResult, systems: Sequence[ScoredSystem]) -> None:
    histories = {one.name: History.read(one.run) for one in systems if one.run}
    if histories and not find_spec("matplotlib"):
        note('The page has no curves. For them, run: pip install ".[report]"')
        histories = {}
    charts = _charts(histories, result["headline"]) if histories else {}
    metrics = [system.metric for system in systems]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, render("comparison.html", result=result, metrics=metrics, charts=charts))


def _charts(histories: dict[str, History], headline: str) -> dict[str, Markup]:
    from earsmith.release.charts import Curve, curves_chart, dev_curve

    rates = {name: dev_curve(history, headline) for name, history in histories.items()}
    by_time: dict[str, Curve] = {}
    for name, (steps, values) in rates.items():
        minutes = np.nancumsum([0, *histories[name].steps["seconds"]]) / 60
        by_time[name] = (
            np.interp(np.array(steps), [0, *histories[name].steps["step"]], minutes),
            values,
        )
    losses = {name: (one.steps["step"], one.steps["loss"]) for name, one in histories.items()}
    dev_losses = {name: dev_curve(history, "loss") for name, history in histories.items()}
    return {
        f"Dev {rate_label(headline)}": curves_chart(rates, percent=True),
        f"Dev {rate_label(headline)} by time": curves_chart(
            by_time, "minutes of training", percent=True
        ),
        "Training loss": curves_chart(losses, log=True),
        "Dev loss": curves_chart(dev_losses, log=True),
    }
