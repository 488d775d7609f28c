"""How far a run has come: read from its metrics, and carried out of a pod as lines of JSON."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from earsmith.runs.metrics import raw_lines

Figures = dict[str, float | None]

RECORD_PREFIX = "earsmith-progress "
_STEP_KEYS = ("step", "epoch", "loss", "elapsed_seconds", "fraction")
# An evaluation records these beside its scores on the whole of dev, whatever the model.
_NOT_SCORES = ("dev_loss", "dev_clips", "dev_by_corpus")


def progress_in_metrics(path: Path) -> Figures:
    """The figures of the latest step, and the scores of the latest evaluation."""
    latest: Figures = {}
    for line in reversed(list(raw_lines(path, None))):
        if "loss" not in latest or b'"dev_' in line.data:
            latest = {**(line.figures() or {}), **latest}
        if "loss" in latest and any(key.startswith("dev_") for key in latest):
            break
    return _shown_in_status(latest)


def with_model_figures(progress: Figures, of_model: Figures) -> Figures:
    """For a finished run, whose last evaluation may be of weights that were not kept."""
    return progress | {key: of_model[key] for key in of_model.keys() & progress.keys()}


def progress_record(progress: Figures) -> str:
    return RECORD_PREFIX + json.dumps(progress)


def progress_in_log(lines: Sequence[str]) -> Figures:
    """The figures of the last whole `progress_record`."""
    for line in reversed(lines):
        if line.startswith(RECORD_PREFIX):
            with suppress(ValueError, TypeError):
                return _shown_in_status(dict(json.loads(line.removeprefix(RECORD_PREFIX))))
    return {}


def _shown_in_status(figures: Figures) -> Figures:
    scores = [key for key in figures if key.startswith("dev_") and key not in _NOT_SCORES]
    return {key: figures[key] for key in (*_STEP_KEYS, *scores) if key in figures}
