"""Dev and test splits for a corpus that lacks them, and keeping them out of training."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.corpora.utterance import SPLITS
from earsmith.store.listing import Listing

HELD_OUT_SHARE = 0.1
HELD_OUT_CLIPS = 5_000
_MANY_SENTENCES = 50


def stable_keys(names: Iterable[object]) -> NDArray[np.uint64]:
    """A random-looking number for each name, the same on every machine."""
    digests = (hashlib.blake2b(str(name).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def with_splits(listing: Listing) -> tuple[Listing, list[str]]:
    """Give every row a split. Also returns what the user should be told."""
    codes = np.zeros(len(listing), np.int8)
    for code, split in enumerate(SPLITS):
        codes[listing.within(split)] = code
    spare, sources, unsplit = (
        listing.array("spare"),
        listing.array("source"),
        ~listing.within(*SPLITS),
    )
    notes: list[str] = []
    # A whole corpus is split as it would be alone, so that merging it moves no test clip to train.
    for number, source in enumerate(listing.sources):
        own = (sources == number) & ~spare
        if not source.is_table and unsplit[own].all():
            notes += _hold_out(listing, codes, own, (2, 1))
    missing = tuple(code for code in (2, 1) if not (codes == code).any())
    if missing:
        notes += _hold_out(listing, codes, (codes == 0) & ~spare, missing)
    listing = listing.setting("split", pa.array(SPLITS, pa.large_string()).take(codes))
    return _without_leaks(listing) if spare.any() else listing, list(dict.fromkeys(notes))


def _hold_out(
    listing: Listing, codes: NDArray[np.int8], among: NDArray[np.bool_], wanted: tuple[int, ...]
) -> list[str]:
    among = among & listing.usable
    if among.sum() <= len(wanted):
        wanted = wanted[3 - among.sum() :] if len(wanted) == 2 else ()  # Dev comes before test.
    if not wanted:
        return []
    unit, groups = _groups(listing.only(among), len(wanted) + 1)
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    target = max(1, min(round(HELD_OUT_SHARE * len(groups)), HELD_OUT_CLIPS))
    owners = np.zeros(len(sizes), np.int8)
    for code in wanted:
        free = np.flatnonzero(owners == 0)
        taken, count = [], 0
        # The largest group always trains, so that training never runs out.
        free = np.delete(free, sizes[free].argmax())
        for group in free.tolist():
            if count < target and count + sizes[group] <= 1.25 * target:
                taken.append(group)
                count += sizes[group]
        if len(free):
            owners[taken or [free[sizes[free].argmin()]]] = code
    codes[among] = owners[members]
    made = " or ".join(SPLITS[code] for code in sorted(wanted))
    caution = "" if unit == "speaker" else " Too few speakers are named to keep them apart."
    return [f"The corpus has no {made} split, so clips are held out by {unit}.{caution}"]


def _groups(listing: Listing, least: int) -> tuple[str, NDArray[np.uint64]]:
    """What must stay together: a speaker, or else a recording, or else a sentence."""

    def distinct(column: str) -> int:
        return int(pc.count_distinct(listing.table[column]).as_py())

    if distinct("speaker") >= least:
        pairs = zip(listing.values("speaker"), listing.values("path"), strict=True)
        return "speaker", stable_keys(speaker or path for speaker, path in pairs)
    if least <= distinct("path") <= len(listing) / 2:
        return "recording", stable_keys(listing.values("path"))
    if listing.task == "transcription" and distinct("text") >= _MANY_SENTENCES:
        return "sentence", stable_keys(listing.values("text"))
    return "clip", clip_keys(listing)


def clip_keys(listing: Listing) -> NDArray[np.uint64]:
    return stable_keys(zip(listing.values("path"), listing.values("start"), strict=True))


def _without_leaks(listing: Listing) -> Listing:
    """With every validated clip, training must give up what dev and test hold."""
    spare = listing.array("spare")
    listing = listing.only(~(spare & _among(listing, "path", ~spare)))
    train, held_out = listing.within("train"), listing.within("dev", "test")
    for column, what in (("speaker", "speaker"), ("text", "sentence")):
        shared = train & _among(listing, column, held_out)
        listing = listing.rejecting(shared, "in-held-out-split", f"its {what} is in dev or test")
    return listing


def _among(listing: Listing, column: str, rows: NDArray[np.bool_]) -> Any:
    values = listing.table[column]
    found = pc.is_in(values, values.filter(rows).unique())
    return np.array(pc.and_(found, pc.not_equal(values, "")), bool)
