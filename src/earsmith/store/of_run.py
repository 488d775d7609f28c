"""A run's store, and what the run keeps of it for the day that the store is gone."""

import hashlib
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow.compute as pc

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import SPLITS
from earsmith.errors import UserError
from earsmith.runs.folder import Run
from earsmith.store.reader import Clips, Store

_BINS = 40


def store_of_run(run: Run, *also: Path) -> Store | None:
    """None if it has moved to none of the places that are known."""
    state = run.state()
    recorded = [run.path / name for name in state.get("store_places", [])]
    for place in (run.data, *recorded, *also):
        with suppress(UserError, OSError):
            if (store := Store(place)).fingerprint == state.get("store"):
                return store
    return None


def clips_digest(clips: Clips) -> str:
    """The same for the same sounds and transcripts, from a store or from its raw corpus."""
    pairs = zip(
        clips.column("digest").to_pylist(), clips.column("raw_text").to_pylist(), strict=True
    )
    return hashlib.sha256(repr(sorted(pairs)).encode()).hexdigest()[:32]


def corpus_record(train: Clips) -> dict[str, Any]:
    """No path of this machine, and no speaker's id."""
    store = train.store
    splits = {split: train if split == "train" else store.split(split) for split in SPLITS}
    seconds = train.samples / SAMPLE_RATE
    counts, edges = np.histogram(seconds, _BINS, (0, float(seconds.max())))
    return {
        "task": store.task,
        "sources": [
            {
                "name": PurePath(source["path"]).name,
                **{key: source.get(key) for key in ("layout", "release", "licence")},
            }
            for source in store.header["sources"]
        ],
        "splits": {
            split: {
                "clips": len(clips),
                "hours": clips.seconds / 3600,
                "speakers": int(pc.count_distinct(_named(clips)).as_py()),
                "rejected": store.header["rejected"].get(split, {}),
                "digest": None if split == "train" else clips_digest(clips),
            }
            for split, clips in splits.items()
        },
        "unused_train_clips": len(store.split("train")) - len(train),
        "lengths": {"edges": edges.round(3).tolist(), "clips": counts.tolist()},
    }


def _named(clips: Clips) -> Any:
    speakers = clips.column("speaker")
    return speakers.filter(pc.not_equal(speakers, ""))
