"""Finding a run's store, and the record of the corpus that a run keeps if its store is lost."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NotRequired, TypedDict, cast

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import SPLITS, Task
from earsmith.errors import UserError
from earsmith.remote.places import Place
from earsmith.runs.clips import read_clips
from earsmith.runs.folder import Run
from earsmith.runs.state import CorpusFacts, ModelLabelled, RunFacts, StoreFacts, stores_recorded_in
from earsmith.store.by_corpus import corpus_names, corpus_numbers, is_mixture, seconds_by_corpus
from earsmith.store.combined import CombinedStore, stores_in
from earsmith.store.header import DamagedStoreError
from earsmith.store.leaks import find_leaks
from earsmith.store.model_labels import count_model_labelled, without_paths
from earsmith.store.reader import Clips, Store
from earsmith.store.remote import store_at

_HISTOGRAM_BINS = 40


class SourceCredit(TypedDict):
    name: str
    layout: str
    release: str | None
    licence: str | None


class SplitRecord(TypedDict):
    clips: int
    hours: float
    speakers: int
    rejected: dict[str, int]
    digest: str | None
    """The `clips_digest` of dev or test. None for train."""


class LengthHistogram(TypedDict):
    edges: list[float]
    """In seconds. There is one more edge than there are bins."""
    clips: list[int]


class CorpusShare(TypedDict):
    """One of the corpora that a run mixes."""

    name: str
    clips: int
    hours: float
    """Of the training clips that the run uses."""
    share: float
    """Of the audio that the model hears."""
    repeats: float
    """How often an epoch passes over it."""
    leaked_clips: NotRequired[int]
    """Training clips that are left out for what they share with another corpus's dev or test."""


class CorpusRecord(TypedDict):
    """What a run was trained on. It may be published, so it holds no local path or speaker id."""

    task: Task
    sources: list[SourceCredit]
    splits: dict[str, SplitRecord]
    unused_train_clips: int
    lengths: LengthHistogram
    model_labelled: NotRequired[list[ModelLabelled]]
    """Among the training clips that the run uses. An earlier release's record lacks it."""
    corpora: NotRequired[list[CorpusShare]]
    """Only if the run mixes several."""


def facts_of_store(run: Run, store: Store) -> RunFacts:
    """What `state.json` keeps, to know the run's store again."""

    def facts_of(one: Store, own_folder: Path) -> RunFacts:
        return {
            "store": one.fingerprint,
            "store_sound": one.sound_checksums,
            "owns_store": one.path.resolve() == own_folder.resolve(),
        }

    facts = facts_of(store, run.data)
    if isinstance(store, CombinedStore):
        facts["language"], facts["corpora"] = store.normaliser.language, []
        for number, (name, one) in enumerate(zip(store.names, store.stores, strict=True)):
            own = facts_of(one, run.own_store(number, len(store.stores)))
            corpus = {"name": name, "language": one.normaliser.language, **own}
            facts["corpora"].append(cast(CorpusFacts, corpus))
    return facts


def places_of_store(run: Run, store: Store) -> list[str]:
    """The relative paths serve when the run and its stores are moved together."""
    folders = [one.path.resolve() for one in stores_in(store)]
    return [*(os.path.relpath(one, run.path.resolve()) for one in folders), *map(str, folders)]


def as_one_store(run: Run, stores: Sequence[Store]) -> Store:
    """The view of a run that has begun on its stores."""
    if not stores[1:]:
        return stores[0]
    state = run.state()
    names = [corpus["name"] for corpus in state["corpora"]]
    return CombinedStore(run.path, stores, names, state["language"])


def store_of_run(run: Run, *other_places: Place) -> Store | None:
    """The store that the run was trained on, or None if it is in none of the known places.

    If only a damaged store is found, that is an error. Going on without it would change results.
    """
    state, stores = run.state(), []
    recorded, names = stores_recorded_in(state), state.get("store_places", [])
    for number, facts in enumerate(recorded):
        known = [run.path / name for name in names[number :: len(recorded)]]
        places = [run.own_store(number, len(recorded)), *known, *other_places]
        if not (store := _first_found(run, facts, places)):
            return None
        stores.append(store)
    return as_one_store(run, stores)


def _first_found(run: Run, facts: StoreFacts, places: Sequence[Place]) -> Store | None:
    damage = None
    for place in places:
        try:
            if is_store_of(run, facts, store := store_at(place)):
                return store
        except DamagedStoreError as error:
            damage = damage or error
        except (UserError, OSError):
            continue
    if damage:
        raise damage
    return None


def is_store_of(run: Run, facts: StoreFacts, store: Store) -> bool:
    """Whether it holds the rows and the sound that the run began with, and has the `facts` of."""
    if store.fingerprint != facts.get("store"):
        return False
    if "store_sound" in facts:
        return not set(facts["store_sound"]).isdisjoint(store.sound_checksums)
    # An earlier release's run knows only which rows it needs.
    with suppress(UserError):
        rows = read_clips(run)
        return all(rows[split].max(initial=0) < len(store.all) for split in ("train", "dev"))
    return True


def needed_store(run: Run, argument: str) -> Store:
    """As `store_of_run`, where it must be found. `argument` is how the user would name it."""
    if store := store_of_run(run):
        return store
    if "corpora" in run.state():
        raise UserError(
            f"A store of {run.path} has moved or changed. Add {argument}, or give `earsmith train` "
            "their new places once."
        )
    raise UserError(f"The store of {run.path} has moved or changed. Add {argument}.")


def clips_digest(clips: Clips) -> str:
    """A hash of the audio and raw transcripts, equal for a store and for its raw corpus."""
    pairs = zip(
        clips.column("digest").to_pylist(), clips.column("raw_text").to_pylist(), strict=True
    )
    return hashlib.sha256(repr(sorted(pairs)).encode()).hexdigest()[:32]


def corpus_shares(
    train: Clips, weights: Sequence[float] | None, scales: Sequence[float] = (1.0,)
) -> list[CorpusShare]:
    """Empty unless the run is a mixture. `scales` is how many times its store each corpus is."""
    if not is_mixture(train.store, weights):
        return []
    names, seconds = corpus_names(train.store), seconds_by_corpus(train) * scales
    counts = np.bincount(corpus_numbers(train), minlength=len(names))
    shares = np.array(weights or seconds) / sum(weights or seconds)
    return [
        CorpusShare(
            name=name,
            clips=int(count),
            hours=float(held / 3600),
            share=float(share),
            repeats=float(share * seconds.sum() / held) if held else 0.0,
        )
        for name, count, held, share in zip(names, counts, seconds, shares, strict=True)
    ]


def corpus_record(train: Clips, weights: Sequence[float] | None = None) -> CorpusRecord:
    """Describe the store of `train`, which holds the training clips that the run really uses."""
    store = train.store
    splits = {split: train if split == "train" else store.split(split) for split in SPLITS}
    seconds = train.samples / SAMPLE_RATE
    counts, edges = np.histogram(seconds, _HISTOGRAM_BINS, (0, float(seconds.max())))
    record: CorpusRecord = {
        "task": store.task,
        "sources": [
            {
                "name": PurePath(source["path"]).name,
                "layout": source["layout"],
                "release": source.get("release"),
                "licence": source.get("licence"),
            }
            for source in store.header["sources"]
        ],
        "splits": {
            split: {
                "clips": len(clips),
                "hours": clips.seconds / 3600,
                "speakers": clips.speaker_count,
                "rejected": store.header["rejected"].get(split, {}),
                "digest": None if split == "train" else clips_digest(clips),
            }
            for split, clips in splits.items()
        },
        "unused_train_clips": len(store.split("train")) - len(train),
        "lengths": {"edges": edges.round(3).tolist(), "clips": counts.tolist()},
        "model_labelled": without_paths(
            count_model_labelled(train.column("labelled_by_model"), train.column("samples"))
        ),
    }
    if corpora := corpus_shares(train, weights):
        for leak in find_leaks(store):
            corpus = corpora[leak.corpus]
            corpus["leaked_clips"] = corpus.get("leaked_clips", 0) + len(leak.rows)
        record["corpora"] = corpora
    return record
