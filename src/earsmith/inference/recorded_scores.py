"""The scores that a run keeps. Each belongs to the weights, data and decoder that gave it."""

from contextlib import suppress
from typing import cast

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.families.decoding_options import LanguageModelRecord
from earsmith.families.recogniser import Recogniser
from earsmith.inference.results import SplitScore
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.runs.result_cache import SCORES, ResultCache
from earsmith.scoring.metric import rates_in
from earsmith.store.of_run import clips_digest
from earsmith.store.reader import Clips
from earsmith.store.run_records import read_corpus_record
from earsmith.text.languages import base_of

_SPLITS = ("dev", "test")


def recorded_scores(run: Run, header: ModelHeader) -> list[SplitScore]:
    scores = ResultCache[SplitScore](run.path / SCORES, header).read().values()
    return [score for score in scores if _is_plausible(score)]


def is_proven(run: Run, header: ModelHeader, score: SplitScore) -> bool:
    """Whether it is certain that this model gave the score, as it is not for an older record."""
    return _key(score) not in ResultCache[SplitScore](run.path / SCORES, header).unproven_keys()


def record_score(run: Run, recogniser: Recogniser, clips: Clips, result: SplitScore) -> None:
    """Keep the result, if the clips are the run's whole dev or test and the model is its own."""
    if not ((header := recogniser.info.header) and _scores_as_trained(recogniser, clips)):
        return
    digest, cache = clips_digest(clips), ResultCache[SplitScore](run.path / SCORES, header)
    try:
        splits = read_corpus_record(run)["splits"]
    except UserError as error:
        warn(f"The score is not kept for the report and the card. {error}")
        return
    for split in _SPLITS:
        if splits[split]["digest"] == digest:
            score = split_score(result, split)
            cache.add(_key(score), score, run.model)


def split_score(result: SplitScore, split: str) -> SplitScore:
    """The part of an evaluation's result that is kept."""
    rates = rates_in(result)
    keys = {"clips", "headline", "lm", *rates, *(f"{name}_interval" for name in rates)}
    keys |= {"by_corpus"} if result.get("by_corpus") else set()
    return cast(SplitScore, {k: v for k, v in result.items() if k in keys} | {"split": split})


def is_same_decoder(one: LanguageModelRecord | None, other: LanguageModelRecord | None) -> bool:
    """The name of a language model's file makes no difference."""
    return (one and one | {"name": ""}) == (other and other | {"name": ""})


def _scores_as_trained(recogniser: Recogniser, clips: Clips) -> bool:
    """Another store of the same clips may bring a newer normaliser, or another language."""
    scoring, own = recogniser.for_clips(clips).scoring_text(clips), recogniser.info.normaliser
    is_same_language = base_of(scoring.model.language) == base_of(own.language)
    return is_same_language and scoring.store.version <= own.version


def _key(score: SplitScore) -> str:
    return f"{score['split']}/{score['lm']['digest']}" if score["lm"] else score["split"]


def _is_plausible(score: SplitScore) -> bool:
    """An older file has no checksum, so damage shows only in the form of its entries."""
    with suppress(KeyError, TypeError, AttributeError):
        is_named = not score["lm"] or score["lm"].keys() >= LanguageModelRecord.__required_keys__
        return is_named and score["split"] in _SPLITS and bool(score["clips"] and rates_in(score))
    return False
