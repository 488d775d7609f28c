"""Summarising a store from its header and index, without reading any audio."""

from typing import TypedDict

import numpy as np
import pyarrow as pa

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import SPLITS, Task
from earsmith.runs.state import ModelLabelled
from earsmith.store.audit import describe_findings
from earsmith.store.header import Findings
from earsmith.store.reader import REJECTED, Store
from earsmith.text.vocabulary import characters_of


class SourceSummary(TypedDict):
    path: str
    layout: str


class _Symbols(TypedDict, total=False):
    """A split has an alphabet if the task is transcription, and labels if it is classification."""

    alphabet: str
    labels: list[str]


class SplitSummary(_Symbols):
    clips: int
    hours: float
    speakers: int
    shortest_seconds: float
    median_seconds: float
    longest_seconds: float
    rejected: dict[str, int]
    """Counts by reason."""


class StoreSummary(TypedDict):
    """The result of `prepare` and `inspect`."""

    store: str
    task: Task
    language: str
    sources: list[SourceSummary]
    clips: int
    hours: float
    bytes: int
    rejected: int
    splits: dict[str, SplitSummary]
    findings: Findings
    notes: list[str]
    unused: list[str]
    """A sentence on each table, column, split, channel or set of audio files that was left out."""
    model_labelled: list[ModelLabelled]
    """The clips whose transcripts a model wrote, by model. All of them are in train."""


def summarise(store: Store) -> StoreSummary:
    header = store.header
    splits = {split: _summarise_split(store, split) for split in SPLITS}
    return {
        "store": str(store.place),
        "task": store.task,
        "language": header["language"],
        "sources": [{"path": s["path"], "layout": s["layout"]} for s in header["sources"]],
        "clips": len(store.all),
        "hours": store.all.seconds / 3600,
        "bytes": sum(header["shard_bytes"]),
        "rejected": sum(sum(split["rejected"].values()) for split in splits.values()),
        "splits": splits,
        "findings": header["findings"],
        "notes": describe_findings(header),
        "unused": header["unused"],
        "model_labelled": header["model_labelled"],
    }


def remarks(store: Store) -> list[str]:
    """The notes that `train` shows when it prepares a store, for users who never run `inspect`."""
    count = sum(sum(reasons.values()) for reasons in store.header["rejected"].values())
    rejected = [f"{count:,} clip(s) are rejected: {store.place / REJECTED} says why."] * bool(count)
    return [*rejected, *store.header["unused"], *describe_findings(store.header)]


def _summarise_split(store: Store, split: str) -> SplitSummary:
    clips = store.split(split)
    seconds = clips.samples / SAMPLE_RATE if len(clips) else np.zeros(1)
    return {
        "clips": len(clips),
        "hours": clips.seconds / 3600,
        "speakers": clips.speaker_count,
        "shortest_seconds": float(seconds.min()),
        "median_seconds": float(np.median(seconds)),
        "longest_seconds": float(seconds.max()),
        **_symbols_of(store.task, clips.column("text")),
        "rejected": store.header["rejected"].get(split, {}),
    }


def _symbols_of(task: Task, texts: pa.ChunkedArray) -> _Symbols:
    if task == "transcription":
        return {"alphabet": "".join(characters_of(texts).tokens).replace(" ", "")}
    return {"labels": sorted(texts.unique().to_pylist())}
