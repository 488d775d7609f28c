"""Scoring a model on a split: the summary, each clip's result, and the clips that fit it worst."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from earsmith.errors import UserError
from earsmith.families.batching import BATCH_SECONDS, NumberedBatch, map_clips
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.recogniser import Recogniser
from earsmith.files import write_table
from earsmith.inference.loading import NO_LM, ModelSource, load_recogniser
from earsmith.inference.recorded_scores import record_score
from earsmith.inference.results import (
    EvaluationResult,
    clip_rows,
    index_rows,
    result_of,
)
from earsmith.remote.places import Place
from earsmith.scoring.metric import Metric
from earsmith.settings.data import Limit
from earsmith.store.datasets import open_split
from earsmith.store.of_run import needed_store
from earsmith.store.reader import Clips


class Suspect(TypedDict):
    path: str
    score: float
    said: str
    heard: str


def evaluate_model(
    source: ModelSource,
    data: Place,
    *,
    split: str | None,
    options: DecodingOptions,
    device: str | None = None,
    batch_seconds: float = BATCH_SECONDS,
    table: Path | None = None,
) -> EvaluationResult:
    """Score the model on one split, and write each clip's result to the TSV file `table`."""
    recogniser = load_recogniser(source, options, device, store_hint=data)
    with open_split_for(recogniser, source, data, split) as (clips, split):
        metric = score_clips(recogniser.for_clips(clips), clips, batch_seconds)
        index, outputs = index_rows(clips), recogniser.info.tokenizer.tokens
        result = result_of(metric, index, split, outputs, recogniser.language_model)
        if table:
            write_table(table, clip_rows(metric, index))
        if source.run and _is_default_decoding(options, recogniser):
            record_score(source.run, recogniser, clips, result)
    return result


def own_data(source: ModelSource, argument: str) -> Place:
    """The store that the model's run trained on. `argument` is how the user would name another."""
    if not source.run:
        raise UserError(
            f"{source.name} is not a run, so it has no data of its own. Add {argument}."
        )
    return needed_store(source.run, argument).place


def score_clips(
    recogniser: Recogniser, clips: Clips, batch_seconds: float = BATCH_SECONDS
) -> Metric:
    hypotheses = map_clips(
        lambda batches: recogniser.texts(audio for _, audio in batches),
        clips,
        batch_seconds,
        packed=recogniser.packs_batches,
    )
    return recogniser.score(clips, recogniser.references(clips), hypotheses)


def find_suspects(
    source: ModelSource, data: Place, *, split: str, top: str | int | None, device: str | None
) -> list[Suspect]:
    """The `top` clips whose audio and reference disagree most, the worst first."""
    limit = _parse_top(top)
    recogniser = load_recogniser(source, DecodingOptions(lm=NO_LM), device)
    with open_split_for(recogniser, source, data, split, keeps_model_labels=True) as (clips, _):
        recogniser = recogniser.for_clips(clips)
        references, scoring = recogniser.references(clips), recogniser.scoring_text(clips)

        def disagreements(batches: Iterator[NumberedBatch]) -> Iterator[tuple[str, float]]:
            for rows, audio in batches:
                own = [references[row] for row in rows]
                yield from recogniser.disagreements(audio, own, scoring)

        found = map_clips(disagreements, clips, packed=recogniser.packs_batches)
        suspects = [
            Suspect(path=clips.name(row), score=round(score, 4), said=references[row], heard=text)
            for row, (text, score) in enumerate(found)
        ]
    suspects.sort(key=lambda suspect: (-suspect["score"], suspect["path"]))
    count = limit.amount * (len(suspects) if limit.unit == "fraction" else 1)
    return suspects[: math.ceil(count - 1e-9)]


@contextmanager
def open_split_for(
    recogniser: Recogniser,
    source: ModelSource,
    data: Place,
    split: str | None,
    *,
    keeps_model_labels: bool = False,
) -> Iterator[tuple[Clips, str]]:
    """As `open_split`, for data that this model can be scored on."""
    normaliser = recogniser.info.normaliser
    with open_split(data, split, normaliser, keeps_model_labels=keeps_model_labels) as (
        clips,
        split,
    ):
        check_can_score(recogniser, source, clips, str(data))
        yield clips, split


def check_can_score(recogniser: Recogniser, source: ModelSource, clips: Clips, data: str) -> None:
    family = recogniser.info.family
    if not family.can_score(clips.store.task):
        raise UserError(
            f"{source.name} is a {family.title}, and {data} is a corpus for "
            f"{clips.store.task}. Name a corpus for {family.task}."
        )


def _is_default_decoding(options: DecodingOptions, recogniser: Recogniser) -> bool:
    """With or without a language model. Naming the model's own language changes nothing."""
    header = recogniser.info.header
    own = header.normaliser["language"] if header and options.language else None
    return options == DecodingOptions(options.lm, language=own)


def _parse_top(top: str | int | None) -> Limit:
    with suppress(ValueError):
        if (limit := Limit.parse("100%" if top is None else str(top))).unit != "seconds":
            return limit
    raise UserError(f"--top is {top}. Give a number of clips, or a share such as 5%.")
