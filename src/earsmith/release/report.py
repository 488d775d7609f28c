"""A run as one HTML page that needs no other file, no network and no script."""

import base64
import io
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import soundfile
import tomli_w
from rapidfuzz.distance import Levenshtein

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.errors import UserError
from earsmith.lock import live_holder
from earsmith.release.charts import charts_of
from earsmith.release.history import History, corpus_of, heard_on_dev, scores_of, settings_of
from earsmith.release.pages import render
from earsmith.runs.folder import Run
from earsmith.scoring.classes import score_classes
from earsmith.scoring.rates import ErrorCounts, count_errors, headline_metric
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Store

WORST_CLIPS, PLAYED_SECONDS, MATRIX_LABELS = 12, 40, 50


def report_page(run: Run) -> str:
    history, corpus, state, settings = (
        History.read(run),
        corpus_of(run),
        run.state(),
        settings_of(run),
    )
    heard_steps, clips = heard_on_dev(run)
    classifies = bool(corpus and corpus["task"] == "classification")
    sums = {name: float(np.nansum(column)) for name, column in history.steps.items()}
    is_dead = state["state"] == "running" and not live_holder(run.path)
    return render(
        "report.html",
        title=run.path.resolve().name,
        state="interrupted" if is_dead else state["state"],
        model=settings["model"]["name"],
        classifies=classifies,
        steps=len(history.steps["step"]),
        seconds=sums["seconds"],
        pace=round(sums["audio_seconds"] / max(sums["seconds"], 1e-9)),
        waiting=sums["wait_seconds"] / max(sums["seconds"], 1e-9),
        scores=scores_of(run),
        hardware=history.hardware(state),
        charts=charts_of(history, corpus),
        corpus=corpus,
        heard_steps=heard_steps,
        dev_clips=len(clips),
        worst=_worst(clips, store_of_run(run), settings["data"].get("language", ""), classifies),
        matrix=_matrix(clips) if classifies and clips else None,
        toml=tomli_w.dumps(settings),
    )


def _worst(
    clips: list[dict[str, Any]], store: Store | None, language: str, classifies: bool
) -> list[dict[str, Any]]:
    counts = [count_errors(clip["said"], clip["heard"]) for clip in clips]
    by_word = headline_metric(sum(counts, ErrorCounts()), language) == "wer"
    wrong = [pair for pair in zip(counts, clips, strict=True) if pair[0].wrong_clips]
    wrong.sort(key=lambda pair: (-pair[0].wer * by_word, -pair[0].cer))

    def units(text: str) -> list[str]:
        return [text] if classifies else text.split() if by_word else list(text)

    return [
        {
            **clip,
            "rate": f"WER {one.wer:.0%}" if by_word else f"CER {one.cer:.0%}",
            "diff": _diff(units(clip["said"]), units(clip["heard"]), " " * by_word),
            "audio": _playable(store, clip["row"]) if store else None,
        }
        for one, clip in wrong[:WORST_CLIPS]
    ]


def _diff(said: list[str], heard: list[str], gap: str) -> list[tuple[str, str]]:
    """Runs of text, each with its HTML element."""
    parts = []
    for kind, start, end, heard_start, heard_end in Levenshtein.opcodes(said, heard).as_list():
        parts.append(("span" if kind == "equal" else "del", gap.join(said[start:end])))
        if kind != "equal":
            parts.append(("ins", gap.join(heard[heard_start:heard_end])))
    return [(element, text) for element, text in parts if text]


def _playable(store: Store, row: int) -> str | None:
    """As mp3, which every browser plays."""
    with suppress(UserError, OSError, IndexError):
        audio, data = store.audio(row)[: PLAYED_SECONDS * SAMPLE_RATE], io.BytesIO()
        audio = audio * (0.7 / max(float(np.abs(audio).max()), 1e-3))
        soundfile.write(data, audio, SAMPLE_RATE, format="MP3")
        return base64.b64encode(data.getvalue()).decode()
    return None


def _matrix(clips: list[dict[str, Any]]) -> dict[str, Any]:
    """Of many labels, those that are confused most."""
    pairs = Counter((clip["said"], clip["heard"]) for clip in clips)
    found = score_classes(pairs, [heard for _, heard in pairs])
    counts = np.array(found["confusion"])
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:MATRIX_LABELS])
    return {
        "labels": [found["labels"][at] for at in shown],
        "rows": counts[np.ix_(shown, shown)].tolist(),
        "totals": counts.sum(1)[shown].tolist(),
        "hidden": len(counts) - len(shown),
    }
