"""Measuring the scores that a card lacks, with the very model and decoder that are shipped."""

from collections.abc import Iterable

from earsmith.console import note, warn
from earsmith.families.decoding_options import LanguageModelRecord
from earsmith.families.recogniser import Recogniser
from earsmith.inference.evaluation import score_clips
from earsmith.inference.recorded_scores import is_proven, is_same_decoder, record_score, split_score
from earsmith.inference.results import SplitScore, index_rows, result_of
from earsmith.release.card import CardFacts
from earsmith.remote.places import Place
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Store


def lacks_score(
    facts: CardFacts, run: Run, header: ModelHeader, split: str, lm: LanguageModelRecord | None
) -> bool:
    return not any(
        one["split"] == split and is_same_decoder(one["lm"], lm) and is_proven(run, header, one)
        for one in facts["scores"]
    )


def store_to_score(run: Run, split: str, hint: Place | None = None) -> Store | None:
    """The run's store, if it is at hand and has that split. It may have moved to `hint`."""
    if not (store := store_of_run(run, *filter(None, [hint]))):
        warn(
            f"The run's store has moved. For {split} results: "
            f"earsmith evaluate {run.path} STORE --split {split}"
        )
    return store if store and len(store.split(split)) else None


def score_for_card(
    facts: CardFacts,
    run: Run,
    recogniser: Recogniser,
    splits: Iterable[str],
    hint: Place | None = None,
) -> None:
    """Add its missing scores on these splits. Those of any other language model are taken out."""
    header, lm = recogniser.info.header, recogniser.language_model
    assert header
    if lm:
        kept = (one for one in facts["scores"] if not one["lm"] or is_same_decoder(one["lm"], lm))
        facts["scores"] = list(kept)
    for split in splits:
        is_needed = lacks_score(facts, run, header, split, lm)
        if not (is_needed and (store := store_to_score(run, split, hint))):
            continue
        note(f"Scoring {split} {'with' if lm else 'without'} a language model, for the card")
        clips, outputs = store.split(split), recogniser.info.tokenizer.tokens
        metric = score_clips(recogniser.for_clips(clips), clips)
        score = split_score(result_of(metric, index_rows(clips), split, outputs, lm), split)
        record_score(run, recogniser, clips, score)
        facts["scores"] = sorted(
            [score, *(one for one in facts["scores"] if not _is_same_row(one, score))],
            key=lambda one: (one["split"] != "test", bool(one["lm"])),
        )


def _is_same_row(one: SplitScore, other: SplitScore) -> bool:
    return one["split"] == other["split"] and is_same_decoder(one["lm"], other["lm"])
