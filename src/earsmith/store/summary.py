"""What a store holds, from its index alone."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import SPLITS
from earsmith.store.audit import described
from earsmith.store.reader import REJECTED, Clips, Store
from earsmith.text.vocabulary import characters_of, labels_of


def summarise(store: Store) -> dict[str, Any]:
    header = store.header
    splits = {
        split: {**_of_split(store.split(split)), "rejected": header["rejected"].get(split, {})}
        for split in SPLITS
    }
    return {
        "store": str(store.path),
        "task": store.task,
        "language": header["language"],
        "sources": [{"path": s["path"], "layout": s["layout"]} for s in header["sources"]],
        "clips": len(store.all),
        "hours": store.all.seconds / 3600,
        "bytes": sum(header["shard_bytes"]),
        "rejected": sum(sum(split["rejected"].values()) for split in splits.values()),
        "splits": splits,
        "findings": header["findings"],
        "notes": described(header),
    }


def remarks(store: Store) -> list[str]:
    """What a user who never ran `inspect` should still hear of."""
    count = sum(sum(reasons.values()) for reasons in store.header["rejected"].values())
    rejected = [f"{count:,} clip(s) are rejected: {store.path / REJECTED} says why."] * bool(count)
    return [*rejected, *described(store.header)]


def _of_split(clips: Clips) -> dict[str, Any]:
    seconds = clips.samples / SAMPLE_RATE if len(clips) else np.zeros(1)
    speakers, texts = clips.column("speaker"), clips.column("text")
    outputs: dict[str, Any] = (
        {"alphabet": "".join(characters_of(texts).tokens).replace(" ", "")}
        if clips.store.task == "transcription"
        else {"labels": list(labels_of(texts).tokens)}
    )
    return {
        "clips": len(clips),
        "hours": clips.seconds / 3600,
        "speakers": len(speakers.filter(pc.not_equal(speakers, "")).unique()),
        "shortest_seconds": float(seconds.min()),
        "median_seconds": float(np.median(seconds)),
        "longest_seconds": float(seconds.max()),
        **outputs,
    }
