"""Choosing dev and test clips for a corpus that lacks them, from each row's keys alone."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from earsmith.corpora.sources import Source
from earsmith.corpora.utterance import SPLITS, Task

HELD_OUT_SHARE = 0.1
HELD_OUT_CLIPS = 5_000
# Dev and test each take at most this share of the speakers, so that train keeps most of them.
HELD_OUT_SPEAKER_SHARE = 0.2
# A larger corpus is split by its rows as they are written, so that --limit can find the same splits
# without looking for every file and normalising every text.
LARGE_CORPUS_ROWS = 100_000
# With less of its audio than this, such splits would hold too few clips.
MIN_AUDIO_SHARE = 0.05
NO_SPLIT = -1
_PROBED_ROWS = 1_000
_MIN_DISTINCT_SENTENCES = 50
_LOW_TRAIN_SHARE = 0.6
_TRAIN, _DEV, _TEST = map(SPLITS.index, ("train", "dev", "test"))


class Groups(NamedTuple):
    """For each row, a key for each unit that may have to stay within one split."""

    speaker: NDArray[np.uint64]
    """0 if none is named."""
    recording: NDArray[Any]
    sentence: NDArray[Any]
    clip: NDArray[np.uint64]
    is_usable: NDArray[np.bool_]

    def of(self, rows: NDArray[np.bool_]) -> "Groups":
        return self if rows.all() else Groups._make(column[rows] for column in self)

    @classmethod
    def joined(cls, parts: Sequence["Groups"]) -> "Groups":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


def stable_keys(names: Iterable[str]) -> NDArray[np.uint64]:
    """A random-looking number for each name, the same on every machine."""
    new_hash, digests = hashlib.blake2b(digest_size=8).copy, bytearray()
    for name in names:
        hashed = new_hash()
        hashed.update(name.encode("utf-8", "backslashreplace"))
        digests += hashed.digest()
    return np.frombuffer(digests, "<u8")


def speaker_keys(speakers: Sequence[str]) -> NDArray[np.uint64]:
    names = list(set(speakers))
    key_of = dict(zip(names, stable_keys(names).tolist(), strict=True)) | {"": 0}
    return np.fromiter(map(key_of.__getitem__, speakers), np.uint64, len(speakers))


def keys_of_clips(
    paths: Iterable[str], starts: Iterable[float | None], channels: Iterable[int | None]
) -> NDArray[np.uint64]:
    """A stable key for each clip, from its path, its start and its channel."""
    return stable_keys(
        f"({path!r}, {start})" if channel is None else f"({path!r}, {start}, {channel})"
        for path, start, channel in zip(paths, starts, channels, strict=True)
    )


def raw_groups(rows: Mapping[str, Sequence[Any]], task: Task) -> Groups:
    """The groups of a large corpus's rows, by a quick hash. A collision only joins two groups."""

    def checksums(texts: Sequence[str]) -> NDArray[np.uint32]:
        return np.array([crc32(text.encode("utf-8", "replace")) for text in texts], np.uint32)

    paths, joined = rows["path"], "".join(rows["path"])
    is_whole = rows["start"].count(None) == rows["channel"].count(None) == len(paths)
    if is_whole and joined.isprintable() and "'" not in joined and "\\" not in joined:
        clip = stable_keys([f"('{path}', None)" for path in paths])  # The same, without `repr`.
    else:
        clip = keys_of_clips(paths, rows["start"], rows["channel"])
    recording = clip.astype(np.uint32)
    if rows["start"].count(None) < len(clip):
        is_segment = [start is not None for start in rows["start"]]
        recording = np.where(is_segment, checksums(rows["path"]), recording)
    sentence = checksums(rows["text"])
    is_usable = sentence != 0
    if any(rows["fault"]):
        is_usable &= np.array([not fault for fault in rows["fault"]])
    sentence *= task == "transcription"
    return Groups(speaker_keys(rows["speaker"]), recording, sentence, clip, is_usable)


def probed_rows(keys: NDArray[np.uint64], rows: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The rows on which the share with audio is measured, the same however they are listed."""
    candidates = np.flatnonzero(rows)
    count = min(_PROBED_ROWS, len(candidates))
    return candidates[np.argpartition(keys[candidates], count - 1)[:count]]


def corpus_of_sources(sources: Sequence[Source], version: int) -> NDArray[np.int32]:
    """For each source, the place of its corpus's first source. `version` is the normaliser's.

    The first release took all sources for one corpus.
    """
    keys = [source.corpus_key if version > 1 else "" for source in sources]
    return np.array(list(map(keys.index, keys)), np.int32)


def assign_splits(
    stated: NDArray[np.int8],
    source_of: NDArray[np.int32],
    is_train_only: NDArray[np.bool_],
    sources: Sequence[Source],
    groups: Callable[[NDArray[np.bool_]], Groups],
    version: int,
) -> tuple[NDArray[np.int8], list[str]]:
    """Each row's place in `SPLITS`, and notes on the splits that were made.

    `stated` is that place where the corpus gives one, and else `NO_SPLIT`. Each corpus is split as
    it would be alone, so that merging it with others never moves its test clips into train.
    `groups` is given a mask of one corpus's rows.
    """
    codes, notes = stated.clip(_TRAIN), []
    corpora = corpus_of_sources(sources, version)
    corpus_of = corpora[source_of]
    # A corpus of nothing but dev or test is named to score the others, which then need none.
    trains = np.isin(corpus_of, np.unique(corpus_of[codes == _TRAIN]))
    wanted = tuple(code for code in (_TEST, _DEV) if code not in codes[~trains])
    share = HELD_OUT_SPEAKER_SHARE if version > 1 else 1
    for corpus in np.unique(corpora).tolist():
        rows = corpus_of == corpus
        own_codes, is_free = codes[rows], ~is_train_only[rows]
        name = str(sources[corpus].tree.path) if corpora.any() else "The corpus"
        hold_out = partial(_hold_out, name, cache(partial(groups, rows)), own_codes, share)
        for number in np.flatnonzero(corpora == corpus).tolist():
            in_source = (source_of[rows] == number) & is_free
            if not sources[number].is_table and (stated[rows][in_source] == NO_SPLIT).all():
                notes += hold_out(in_source, (_TEST, _DEV))
        missing = tuple(code for code in wanted if code not in own_codes)
        notes += hold_out((own_codes == _TRAIN) & is_free, missing)
        codes[rows] = own_codes
    return codes, list(dict.fromkeys(notes))


def _hold_out(
    name: str,
    find_groups: Callable[[], Groups],
    codes: NDArray[np.int8],
    speaker_share: float,
    candidates: NDArray[np.bool_],
    new_splits: tuple[int, ...],
) -> list[str]:
    """Move some of the `candidates` into each of the `new_splits`, changing `codes` in place."""
    if not (new_splits and candidates.any()):
        return []
    groups = find_groups()
    candidates = candidates & groups.is_usable
    if candidates.sum() <= len(new_splits):
        # There are too few clips for every split. Train comes first, then dev, then test.
        new_splits = new_splits[3 - candidates.sum() :] if len(new_splits) == 2 else ()
    if not new_splits:
        return []
    unit, keys = _grouping(groups.of(candidates), len(new_splits) + 1)
    distinct, sizes = np.unique(keys, return_counts=True)
    target_clips = max(1, min(round(HELD_OUT_SHARE * len(keys)), HELD_OUT_CLIPS))
    most_groups = max(1, int(speaker_share * len(sizes))) if unit == "speaker" else len(sizes)
    group_codes = np.zeros(len(sizes), np.int8)
    for code in new_splits:
        free = np.flatnonzero(group_codes == _TRAIN)
        # The largest group always stays in train, so that train is never empty.
        free = np.delete(free, sizes[free].argmax())
        taken = _filling(free, sizes, target_clips)
        if len(taken) > most_groups:
            largest_first = free[np.argsort(-sizes[free], kind="stable")]
            taken = _filling(largest_first, sizes, target_clips)[:most_groups]
        if len(free):
            group_codes[taken or [free[sizes[free].argmin()]]] = code
    codes[candidates] = group_codes[distinct.searchsorted(keys)]
    made = " or ".join(SPLITS[code] for code in sorted(new_splits))
    sentences = [f"{name} has no {made} split, so clips are held out by {unit}."]
    if unit != "speaker":
        sentences.append("Too few speakers are named to keep them apart.")
    if unit in ("sentence", "clip"):
        recordings = _count_distinct(groups.recording[candidates])
        if recordings <= min(len(new_splits), len(keys) / 2):
            sentences.append(
                f"With only {recordings} recording(s), they come from the same ones as train, so "
                "scores will be better than on a new recording."
            )
    elif (train_share := (codes[candidates] == _TRAIN).mean()) < _LOW_TRAIN_SHARE:
        sentences.append(
            f"That leaves {train_share:.0%} of them for training. To keep more, give the corpus a "
            "split column."
        )
    return [" ".join(sentences)]


def _filling(order: NDArray[np.intp], sizes: NDArray[np.intp], target_clips: int) -> list[int]:
    """The first groups in `order` that reach the target, and pass it by a quarter at most."""
    taken, clips = [], 0
    for group in order:
        if clips >= target_clips:
            break
        if clips + sizes[group] <= 1.25 * target_clips:
            taken.append(int(group))
            clips += sizes[group]
    return taken


def _grouping(groups: Groups, min_groups: int) -> tuple[str, NDArray[Any]]:
    """The first of speaker, recording and sentence that gives enough groups, and its keys."""
    if _count_distinct(groups.speaker) >= min_groups:
        return "speaker", np.where(groups.speaker != 0, groups.speaker, groups.recording)
    if min_groups <= _count_distinct(groups.recording) <= len(groups.recording) / 2:
        return "recording", groups.recording
    if _count_distinct(groups.sentence) >= _MIN_DISTINCT_SENTENCES:
        return "sentence", groups.sentence
    return "clip", groups.clip


def _count_distinct(keys: NDArray[Any]) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))
