"""`evaluate`: a model's error rates, or its accuracy, on one split."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from earsmith.commands.listening import Decoding, described, listener_for, saved_folder
from earsmith.errors import UserError
from earsmith.files import check_table_place, write_table
from earsmith.inference.evaluation import Evaluation
from earsmith.inference.loading import located, open_backend
from earsmith.inference.scoring import BATCH_SECONDS
from earsmith.runs.folder import Run
from earsmith.runs.records import SCORES, ResultCache
from earsmith.store.datasets import check_task, open_split
from earsmith.store.of_run import clips_digest
from earsmith.store.reader import Clips

_RECORDED = ("clips", "wer", "cer", "accuracy", "headline", "lm")


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    output: str | Path | None = None,
    batch_seconds: float = BATCH_SECONDS,
    device: str | None = None,
    network: str | None = None,
) -> dict[str, Any]:
    """Score every clip of a split of a store or a raw corpus: test, unless another is named.

    The result has `clips`. A recogniser's has `wer` and `cer`, as fractions of the summed counts,
    and `headline` names the one that suits the script. A classifier's has `accuracy`. The other
    keys are in docs/scoring.md. `output` is a TSV file for each clip's result. `network` names the
    module:Class of a model of the user's own.
    """
    if not batch_seconds > 0:
        raise UserError(f"--batch-seconds is {batch_seconds:g}. Give a number above 0.")
    asked = Decoding(lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width)
    if output:
        check_table_place(Path(output), "path\tspeaker\tseconds")
    model = located(model)
    backend = open_backend(model, device, network)
    listener, folder = listener_for(backend, model, asked, Path(data)), saved_folder(model)
    with open_split(Path(data), split, backend.normaliser) as (clips, split):
        check_task(backend, clips, model, data)
        evaluation = Evaluation.of(listener, clips, batch_seconds)
        result: dict[str, Any] = {"split": split, "lm": described(listener, asked.lm_for(folder))}
        result |= evaluation.summary()
        if output:
            write_table(Path(output), evaluation.rows())
        if folder and asked == Decoding(lm) and (run := Run.of_model(folder)):
            record_scores(run, clips, result)
    return result


def record_scores(run: Run, clips: Clips, result: dict[str, Any]) -> None:
    """For the model card, if these clips are the whole of the run's own dev or test split."""
    digest = clips_digest(clips)
    with suppress(OSError, ValueError, KeyError):
        for split, facts in json.loads(run.corpus_file.read_text("utf-8"))["splits"].items():
            if facts["digest"] == digest:
                kept = {k: v for k, v in result.items() if k in _RECORDED or "_interval" in k}
                key = f"{split}/{result['lm']['digest']}" if result["lm"] else split
                ResultCache.of(run.path / SCORES, run.model).add(key, {**kept, "split": split})
