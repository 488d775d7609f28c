"""Finding a run's store, and the record of the corpus that a run keeps if its store is lost."""

import hashlib
from contextlib import suppress
from pathlib import PurePath
from typing import NotRequired, TypedDict

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import SPLITS, Task
from earsmith.errors import UserError
from earsmith.remote.places import Place
from earsmith.runs.clips import read_clips
from earsmith.runs.folder import Run
from earsmith.store.header import DamagedStoreError
from earsmith.store.model_labels import ModelLabelled, count_model_labelled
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


class CorpusRecord(TypedDict):
    """What a run was trained on. It may be published, so it holds no local path or speaker id."""

    task: Task
    sources: list[SourceCredit]
    splits: dict[str, SplitRecord]
    unused_train_clips: int
    lengths: LengthHistogram
    model_labelled: NotRequired[list[ModelLabelled]]
    """Among the training clips that the run uses. An earlier release's record lacks it."""


def store_of_run(run: Run, *other_places: Place) -> Store | None:
    """The store that the run was trained on, or None if it is in none of the known places.

    If only a damaged store is found, that is an error. Going on without it would change results.
    """
    state, damage = run.state(), None
    recorded = [run.path / name for name in state.get("store_places", [])]
    for place in (run.data, *recorded, *other_places):
        try:
            if is_store_of(run, store := store_at(place)):
                return store
        except DamagedStoreError as error:
            damage = damage or error
        except (UserError, OSError):
            continue
    if damage:
        raise damage
    return None


def is_store_of(run: Run, store: Store) -> bool:
    """Whether it holds the rows and the sound that the run began with."""
    state = run.state()
    if store.fingerprint != state.get("store"):
        return False
    if "store_sound" in state:
        return not set(state["store_sound"]).isdisjoint(store.sound_checksums)
    # An earlier release's run knows only which rows it needs.
    with suppress(UserError):
        rows = read_clips(run)
        return all(rows[split].max(initial=0) < len(store.all) for split in ("train", "dev"))
    return True


def needed_store(run: Run, argument: str) -> Store:
    """As `store_of_run`, where it must be found. `argument` is how the user would name it."""
    if store := store_of_run(run):
        return store
    raise UserError(f"The store of {run.path} has moved or changed. Add {argument}.")


def clips_digest(clips: Clips) -> str:
    """A hash of the audio and raw transcripts, equal for a store and for its raw corpus."""
    pairs = zip(
        clips.column("digest").to_pylist(), clips.column("raw_text").to_pylist(), strict=True
    )
    return hashlib.sha256(repr(sorted(pairs)).encode()).hexdigest()[:32]


def corpus_record(train: Clips) -> CorpusRecord:
    """Describe the store of `train`, which holds the training clips that the run really uses."""
    store = train.store
    splits = {split: train if split == "train" else store.split(split) for split in SPLITS}
    seconds = train.samples / SAMPLE_RATE
    counts, edges = np.histogram(seconds, _HISTOGRAM_BINS, (0, float(seconds.max())))
    return {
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
        "model_labelled": count_model_labelled(
            train.column("labelled_by_model"), train.column("samples")
        ),
    }
