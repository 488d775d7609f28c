"""A run as one HTML page that needs no other file, no network and no script."""

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import tomli_w
from rapidfuzz.distance import Levenshtein

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.errors import UserError
from earsmith.files import write_text
from earsmith.lock import live_holder
from earsmith.release.charts import charts_of
from earsmith.release.history import (
    History,
    corpus_of,
    dev_hypotheses,
    family_of_run,
    scores_of,
    settings_of,
)
from earsmith.release.pages import render
from earsmith.runs.folder import Run
from earsmith.runs.result_cache import DevClip
from earsmith.scoring.metric import ConfusionMatrix, Metric
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Store

WORST_CLIPS, PLAYED_SECONDS, MATRIX_LABELS = 12, 40, 50


class _WorstClip(NamedTuple):
    dev: DevClip
    rate: str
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
    if output and output.exists() and not (output.is_file() and _is_a_report(output)):
        raise UserError(f"{output} exists, and is no report. Give -o another name.")
    path = output or run.report_file
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, _page(run))
    return path


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"earsmith report</title>" in file.read(2_000)


def _page(run: Run) -> str:
    history, state = History.read(run, skip_damaged=True), run.state()
    corpus, settings = corpus_of(run), settings_of(run)
    dev_steps, clips = dev_hypotheses(run)
    family = family_of_run(run)
    metric = family.metric(
        [clip["said"] for clip in clips],
        [clip["heard"] for clip in clips],
        settings["data"].get("language", ""),
    )
    matrix = metric.confusion_matrix() if clips else None
    sums = {name: float(np.nansum(column)) for name, column in history.steps.items()}
    is_dead = state["state"] == "running" and not live_holder(run.path)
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
        charts=charts_of(history, corpus),
        corpus=corpus,
        dev_steps=dev_steps,
        dev_clips=len(clips),
        worst=_worst_clips(clips, metric, store_of_run(run)),
        matrix=matrix and _most_confused(matrix),
        toml=tomli_w.dumps(settings),
    )


def _worst_clips(clips: list[DevClip], metric: Metric, store: Store | None) -> list[_WorstClip]:
    wrong = [
        (clip, counts, metric.error_of(counts))
        for clip, counts in zip(clips, metric.counts, strict=True)
        if counts.wrong_clips
    ]
    wrong.sort(key=lambda entry: (-entry[2], -entry[1].cer))
    return [
        _WorstClip(
            dev=clip,
            rate=f"{metric.error_name} {error:.0%}",
            diff=_diff(metric.units(clip["said"]), metric.units(clip["heard"]), metric.separator),
            audio=_playable(store, clip["row"]) if store else None,
        )
        for clip, _, error in wrong[:WORST_CLIPS]
    ]


def _diff(reference: list[str], hypothesis: list[str], separator: str) -> list[tuple[str, str]]:
    """Stretches of text, each with the HTML element that shows it as right, missed or added."""
    parts = []
    for edit in Levenshtein.opcodes(reference, hypothesis):
        element = "span" if edit.tag == "equal" else "del"
        parts.append((element, separator.join(reference[edit.src_start : edit.src_end])))
        if edit.tag != "equal":
            parts.append(("ins", separator.join(hypothesis[edit.dest_start : edit.dest_end])))
    return [(element, text) for element, text in parts if text]


def _playable(store: Store, row: int) -> str | None:
    """A clip as base64 of mp3, which every browser plays."""
    with suppress(UserError, OSError, IndexError):
        audio, mp3 = store.audio(row)[: PLAYED_SECONDS * SAMPLE_RATE], io.BytesIO()
        audio = audio * (0.7 / max(float(np.abs(audio).max()), 1e-3))
        soundfile.write(mp3, audio, SAMPLE_RATE, format="MP3")
        return base64.b64encode(mp3.getvalue()).decode()
    return None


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
