"""What several corpora and `data.weights` make of a run's clips."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from earsmith.console import duration, note, warn
from earsmith.errors import UserError
from earsmith.store.by_corpus import (
    corpus_names,
    corpus_numbers,
    is_mixture,
    sampled_by_corpus,
    seconds_by_corpus,
)
from earsmith.store.combined import store_numbers
from earsmith.store.leaks import Leak, find_leaks
from earsmith.store.of_run import corpus_shares
from earsmith.store.reader import Clips, Store

Weights = Sequence[float] | None
# A model learns a corpus by heart long before it has heard the others, if it comes this often.
MANY_REPEATS = 20
_NAMED_SPEAKERS = 3


def check_weight_count(weights: Weights, names: Sequence[str]) -> None:
    if weights is not None and len(weights) != len(names):
        corpora = f"are {len(names)} corpora" if names[1:] else "is one corpus"
        raise UserError(
            f"data.weights has {len(weights)} number(s), and there {corpora}: {', '.join(names)}. "
            "Give one for each, in that order."
        )


def clips_to_train(train: Clips, weights: Weights) -> tuple[Clips, list[Leak]]:
    """Without the corpora of weight 0, and without the leaks, which are returned too."""
    if weights:
        train = train.take(np.array(weights)[corpus_numbers(train)] > 0)
    leaks = [
        leak._replace(rows=rows)
        for leak in find_leaks(train.store)
        if len(rows := np.intersect1d(leak.rows, train.rows))
    ]
    if not leaks:
        return train, []
    kept = train.take(~np.isin(train.rows, np.concatenate([leak.rows for leak in leaks])))
    for corpus in sorted({leak.corpus for leak in leaks}):
        own = [leak for leak in leaks if leak.corpus == corpus]
        _report_leaks(own, train.store, int((store_numbers(kept) == corpus).sum()))
    return kept, leaks


def leak_detail(leak: Leak, store: Store) -> str:
    return f"{leak.shared} is in the dev or test of {corpus_names(store)[leak.held_out_by]}"


def _report_leaks(leaks: list[Leak], store: Store, clips_left: int) -> None:
    name, count = corpus_names(store)[leaks[0].corpus], sum(len(leak.rows) for leak in leaks)
    lines = [f"\n  {len(leak.rows):,} whose {leak_detail(leak, store)}" for leak in leaks]
    speakers = Counter(
        speaker[:40]
        for leak in leaks
        if leak.shared == "speaker"
        for speaker in Clips(store, leak.rows).column("speaker").to_pylist()
    )
    if speakers:
        named = ", ".join(speaker for speaker, _ in speakers.most_common(_NAMED_SPEAKERS))
        lines.append(
            f"\nSpeakers are told by their ids, such as {named}. If those are other people in the "
            "two corpora, give one corpus's ids a prefix."
        )
    if not clips_left:
        raise UserError(
            f"{name} has no training clip that would not give away another corpus's scores. Leave "
            f"it out, or give it a weight of 0 in data.weights to only score it.{''.join(lines)}"
        )
    warn(
        f"{count:,} of the {count + clips_left:,} training clips of {name} are left out:"
        f"{''.join(lines)}"
    )


def check_each_has_clips(train: Clips, weights: Weights) -> None:
    """A share of nothing cannot be met. Without weights, a corpus may be there for its scores."""
    names, seconds = corpus_names(train.store), seconds_by_corpus(train)
    for name, held, weight in zip(names, seconds, weights or (), strict=False):
        if weight and not held:
            raise UserError(
                f"{name} has no training clips that this run can use, so it cannot have a share. "
                "Give it a weight of 0 in data.weights, or leave it out."
            )


def sampled_dev(dev: Clips, seconds: float, weights: Weights) -> Clips:
    """Each corpus has an equal part, so that a small one's score tells as much as it can."""
    if not is_mixture(dev.store, weights):
        return dev.sampled(seconds)
    return sampled_by_corpus(dev, seconds, [1.0] * len(corpus_names(dev.store)))


def sampled_train(train: Clips, seconds: float, weights: Weights) -> Clips:
    if not is_mixture(train.store, weights):
        return train.sampled(seconds)
    return sampled_by_corpus(train, seconds, weights or seconds_by_corpus(train).tolist())


def mean_scale(train: Clips, scales: Sequence[float]) -> float:
    """How many times as large the corpora are as `train`, given that ratio for each store."""
    if not scales[1:]:
        return scales[0]
    return float(np.average(np.array(scales)[store_numbers(train)], weights=train.samples))


def covering_epochs(train: Clips, weights: Weights, scales: Sequence[float]) -> float:
    """How many epochs it takes to hear every clip."""
    repeats = [one["repeats"] for one in corpus_shares(train, weights, scales) if one["share"]]
    return 1 / min([1.0, *repeats])


def introduce_corpora(train: Clips, weights: Weights, scales: Sequence[float]) -> None:
    for one in corpus_shares(train, weights, scales):
        use = "not trained on"
        if one["share"]:
            use = (
                f"{duration(3600 * one['hours'])}, {one['share']:.1%} of the audio, "
                f"{one['repeats']:.2f} pass(es) an epoch"
            )
        note(f"Corpus {one['name']}: {use}")
        if one["repeats"] > MANY_REPEATS:
            warn(f"The model may learn {one['name']} by heart. Lower its part of data.weights.")
