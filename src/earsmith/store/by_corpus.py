"""Which corpus each clip is from: one of a run's stores, or one that `prepare` merged."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import SPLITS
from earsmith.store.combined import CombinedStore, store_numbers
from earsmith.store.reader import Clips, Store


def short_names(paths: Sequence[str]) -> list[str]:
    """A distinct name for each corpus. It may be published, so it has little of the path."""

    def repeated(names: list[str]) -> set[str]:
        return {name for name, count in Counter(names).items() if count > 1}

    places = [PurePath(path) for path in paths]
    names = [place.name for place in places]
    vague = {place.name for place in places if place.stem in SPLITS or place.name.isdecimal()}
    unclear = repeated(names) | vague
    names = [
        f"{place.parent.name}/{place.name}".lstrip("/") if place.name in unclear else place.name
        for place in places
    ]
    unclear = repeated(names)
    return [f"{name} ({at})" if name in unclear else name for at, name in enumerate(names, 1)]


def is_mixture(store: Store, weights: Sequence[float] | None) -> bool:
    """A store that `prepare` merged is trained on as one corpus, unless it is given weights."""
    return isinstance(store, CombinedStore) or len(weights or ()) > 1


def corpus_names(store: Store) -> list[str]:
    if isinstance(store, CombinedStore):
        return store.names
    return short_names([source["path"] for source in store.header["sources"]])


def corpus_numbers(clips: Clips) -> NDArray[np.int64]:
    """For each clip, the place of its corpus in `corpus_names`."""
    if isinstance(clips.store, CombinedStore):
        return store_numbers(clips)
    return np.asarray(clips.column("source"), np.int64)


def corpus_of_each(clips: Clips) -> list[str]:
    """Each clip's corpus, for scores. Empty texts if there are no corpora to tell apart."""
    names, numbers = corpus_names(clips.store), corpus_numbers(clips).tolist()
    # The sources of one store may also be the tables of one corpus, one for each split.
    is_told = isinstance(clips.store, CombinedStore) or len(set(numbers)) > 1
    return [names[number] if is_told else "" for number in numbers]


def seconds_by_corpus(clips: Clips) -> NDArray[np.float64]:
    count = len(corpus_names(clips.store))
    return np.bincount(corpus_numbers(clips), clips.samples, count) / SAMPLE_RATE


def sampled_by_corpus(clips: Clips, seconds: float, shares: Sequence[float]) -> Clips:
    """As `Clips.sampled`, with these shares of the corpora. What one lacks, the others fill."""
    if seconds >= clips.seconds:
        return clips
    numbers, held = corpus_numbers(clips), seconds_by_corpus(clips)
    present = sorted(np.flatnonzero(held).tolist(), key=lambda at: held[at] / shares[at])
    rows = []
    for place, number in enumerate(present):
        quota = seconds * shares[number] / sum(shares[at] for at in present[place:])
        rows.append(clips.take(numbers == number).sampled(quota).rows)
        seconds -= min(quota, held[number])
    return Clips(clips.store, np.sort(np.concatenate(rows)))
