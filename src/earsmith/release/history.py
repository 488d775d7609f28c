"""A run's own records, read back for the report and the card."""

import json
from array import array
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.metrics import read_metrics
from earsmith.runs.model import HEADER, ModelHeader
from earsmith.runs.records import HEARD, SCORES, ResultCache

_COLUMNS = ("step", "loss", "audio_seconds", "seconds", "wait_seconds", "job")
_SPLIT_ORDER = {"test": 0, "dev": 1}


@dataclass(frozen=True)
class History:
    steps: dict[str, NDArray[np.float64]]
    """Each figure of each step; NaN where it was not finite."""
    evaluations: list[dict[str, Any]]

    @classmethod
    def read(cls, run: Run) -> "History":
        columns, evaluations = {name: array("d") for name in _COLUMNS}, []
        for line in read_metrics(run.metrics_file):
            if "loss" in line:
                for name, column in columns.items():
                    column.append(np.nan if line.get(name) is None else line[name])
            elif "averaged_steps" not in line:
                evaluations.append(line)
        return cls({name: np.array(column) for name, column in columns.items()}, evaluations)

    @property
    def restarts(self) -> list[float]:
        """The last step before each later job."""
        return list(self.steps["step"][np.flatnonzero(np.diff(self.steps["job"]))])

    def hardware(self, state: dict[str, Any]) -> list[dict[str, Any]]:
        """The jobs and the training time on each kind of hardware."""
        seconds = defaultdict(list)
        for job, used in state.get("hardware", {}).items():
            if (own := self.steps["job"] == int(job)).any():
                seconds[tuple(used.items())].append(float(self.steps["seconds"][own].sum()))
        return [
            {**dict(used), "jobs": len(times), "seconds": sum(times)}
            for used, times in seconds.items()
        ]


def corpus_of(run: Run) -> dict[str, Any] | None:
    return _read(run.corpus_file)


def heard_on_dev(run: Run) -> tuple[list[int], list[dict[str, Any]]]:
    """The steps of the weights that were best, and what they made of each dev clip."""
    saved = _read(run.path / HEARD) or {}
    return saved.get("steps", []), saved.get("entries", {}).get("clips", [])


def scores_of(run: Run) -> list[dict[str, Any]]:
    """Whole splits that the present model was scored on, and else its result in training."""
    scores = list(ResultCache.of(run.path / SCORES, run.model).read().values())
    figures = ModelHeader.read(run.model).training if (run.model / HEADER).exists() else {}
    if "dev_clips" in figures and all(one["split"] != "dev" or one["lm"] for one in scores):
        own = {key[4:]: value for key, value in figures.items() if key.startswith("dev_")}
        scores.append({**own, "split": "dev", "lm": None})
    return sorted(scores, key=lambda one: (_SPLIT_ORDER[one["split"]], bool(one["lm"])))


def settings_of(run: Run) -> dict[str, Any]:
    """What would train it again, with only the last part of each path."""
    left_out: Any = {"execution": True, "checkpoint": True, "evaluation": {"lm", "report"}}
    tables = read_settings(run).model_dump(mode="json", exclude_none=True, exclude=left_out)
    for key in ("config", "normalise_audio"):  # They come with the base model.
        tables["model"].pop(key, None)
    for table, key in (("data", "exclude"), ("model", "init"), ("model", "name")):
        value = tables[table].get(key)
        if value and (key != "name" or PurePath(value).is_absolute()):
            tables[table][key] = PurePath(value).name
    return tables


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_text("utf-8")))
    return None
