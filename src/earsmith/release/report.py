"""A run as one HTML page that needs no other file, no network and no script."""

import base64
import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import tomli_w
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import write_text
from earsmith.lock import live_holder
from earsmith.release.charts import charts_of
from earsmith.release.history import (
    History,
    corpus_of,
    dev_hypotheses,
    family_of_run,
    latest_dev_hypotheses,
    scores_of,
    settings_of,
    sounds_of,
)
from earsmith.release.pages import check_page_place, render
from earsmith.runs.folder import Run
from earsmith.runs.result_cache import DevClip
from earsmith.scoring.metric import ConfusionMatrix, Metric
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Store

WORST_CLIPS, PLAYED_SECONDS, MATRIX_LABELS = 12, 40, 50


class _WorstClip(NamedTuple):
    dev: DevClip
    rate: str
    errors: int
    length: int
    diff: list[tuple[str, str]]
    audio: str | None


class _ShownMatrix(NamedTuple):
    labels: list[str]
    rows: list[list[int]]
    totals: list[int]
    hidden: int
    """How many labels are not shown."""


def write_report(run: Run, output: Path | None = None) -> Path:
    """Write to `output`, or else into the run, and return the path."""
    if output:
        check_page_place(output, "report")
    path = output or run.report_file
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, _page(run))
    return path


def _page(run: Run) -> str:
    history, state = History.read(run, skip_damaged=True), run.state()
    corpus, settings = corpus_of(run), settings_of(run)
    is_running = state["state"] == "running"
    dev_steps, clips = latest_dev_hypotheses(run) if is_running else dev_hypotheses(run)
    family = family_of_run(run)
    metric = family.metric(
        [clip["said"] for clip in clips],
        [clip["heard"] for clip in clips],
        settings["data"].get("language", ""),
    )
    matrix = metric.confusion_matrix() if clips else None
    sums = {name: float(np.nansum(column)) for name, column in history.steps.items()}
    is_dead = is_running and not live_holder(run.path)
    return render(
        "report.html",
        title=run.path.resolve().name,
        state="interrupted" if is_dead else state["state"],
        family=family,
        model=settings["model"]["name"],
        steps=history.step_count,
        seconds=sums["seconds"],
        pace=round(sums["audio_seconds"] / max(sums["seconds"], 1e-9)),
        waiting=sums["wait_seconds"] / max(sums["seconds"], 1e-9),
        scores=scores_of(run),
        hardware=history.hardware(state),
        sounds=sounds_of(run),
        charts=charts_of(history, corpus),
        corpus=corpus,
        inherited_model_labels=state.get("inherited_model_labels", []),
        dev_steps=dev_steps,
        dev_clips=len(clips),
        worst=_worst_clips(clips, metric, store_of_run(run)),
        matrix=matrix and _most_confused(matrix),
        toml=tomli_w.dumps(settings),
    )


def _worst_clips(clips: list[DevClip], metric: Metric, store: Store | None) -> list[_WorstClip]:
    worst = []
    for index in worst_first(metric)[:WORST_CLIPS]:
        clip = clips[index]
        reference, hypothesis = metric.units(clip["said"]), metric.units(clip["heard"])
        worst.append(
            _WorstClip(
                dev=clip,
                rate=f"{metric.error_name} {metric.error_of(metric.counts[index]):.0%}",
                errors=Levenshtein.distance(reference, hypothesis),
                length=len(reference),
                diff=metric.marked_up(index),
                audio=_playable(store, clip["row"]) if store else None,
            )
        )
    return worst


def worst_first(metric: Metric) -> list[int]:
    """The indices of the wrong clips, by their error rate once an average clip is added to each.

    By rate alone, one wrong word of one would win. By count alone, the longest clips would.
    A classifier's wrong clips all tie, so each confusion is shown once, the commonest first.
    """
    pairs = list(zip(metric.references, metric.hypotheses, strict=True))
    units = [(metric.units(reference), metric.units(hypothesis)) for reference, hypothesis in pairs]
    errors = [Levenshtein.distance(*both) for both in units]
    lengths = [len(reference) for reference, _ in units]
    added_errors, added_length = sum(errors) / max(len(pairs), 1), sum(lengths) / max(len(pairs), 1)
    times, earlier, keys = Counter(pairs), Counter[tuple[str, str]](), {}
    for index, pair in enumerate(pairs):
        if errors[index]:
            rate = (errors[index] + added_errors) / max(lengths[index] + added_length, 1)
            keys[index] = (-rate, -errors[index], earlier[pair], -times[pair])
            earlier[pair] += 1
    return sorted(keys, key=keys.__getitem__)


def _playable(store: Store, row: int) -> str | None:
    try:
        audio = store.audio(row)[: PLAYED_SECONDS * SAMPLE_RATE]
    except (UserError, OSError, IndexError) as error:
        warn(f"A clip of the report has no sound. {error}")
        return None
    return as_base64_mp3(audio)


def as_base64_mp3(audio: NDArray[np.float32]) -> str:
    """Every browser plays mp3. All clips are brought to the same peak."""
    mp3 = io.BytesIO()
    audio = audio * (0.7 / max(float(np.abs(audio).max()), 1e-3))
    soundfile.write(mp3, audio, SAMPLE_RATE, format="MP3")
    return base64.b64encode(mp3.getvalue()).decode()


def _most_confused(matrix: ConfusionMatrix) -> _ShownMatrix:
    counts = np.array(matrix.counts)
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MATRIX_LABELS])
    return _ShownMatrix(
        labels=[matrix.labels[index] for index in shown],
        rows=counts[np.ix_(shown, shown)].tolist(),
        totals=counts.sum(1)[shown].tolist(),
        hidden=len(counts) - len(shown),
    )
