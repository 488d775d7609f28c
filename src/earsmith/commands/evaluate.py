"""`evaluate`: a model's error rates, or its accuracy, on one split."""

from collections.abc import Sequence
from pathlib import Path

from earsmith.errors import UserError
from earsmith.families.batching import BATCH_SECONDS
from earsmith.families.decoding_options import DecodingOptions
from earsmith.files import check_table_place
from earsmith.inference.evaluation import evaluate_model, own_data
from earsmith.inference.loading import ModelSource
from earsmith.inference.results import CLIP_TABLE_START, EvaluationResult
from earsmith.remote.places import local_path, place_named


def evaluate(
    model: str | Path,
    data: str | Path | None = None,
    *,
    split: str | None = None,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    language: str | None = None,
    output: str | Path | None = None,
    batch_seconds: float = BATCH_SECONDS,
    device: str | None = None,
    network: str | None = None,
    latency: float | None = None,
) -> EvaluationResult:
    """Measure a model's error rates, or its accuracy, on one split of a store or a raw corpus.

    The result has the number of `clips`. A recogniser's has `wer` and `cer`, as fractions over all
    clips together, and `headline` names the one that suits the script. A classifier's has
    `accuracy`. The other keys are in docs/scoring.md.

    The split is test, unless `split` names another. Without `data`, a run is scored on the stores
    that it trained on, and `by_corpus` has each one's rates if there are several. `output` is a TSV
    file for each clip's result. With a `latency` in seconds, a streaming model is scored as it
    would hear each clip live. `load` explains the decoding arguments, but here Whisper's `language`
    is by default the store's.
    """
    if not batch_seconds > 0:
        raise UserError(f"--batch-seconds is {batch_seconds:g}. Give a number above 0.")
    options = DecodingOptions(
        lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width, language, latency
    )
    place = place_named(data) if data is not None else None
    table = local_path(output, "The table of results") if output else None
    if table:
        check_table_place(table, CLIP_TABLE_START)
    source = ModelSource.find(model, network)
    return evaluate_model(
        source,
        place or own_data(source, "DATA"),
        split=split,
        options=options,
        device=device,
        batch_seconds=batch_seconds,
        table=table,
    )
