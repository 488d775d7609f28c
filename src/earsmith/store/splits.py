"""Giving a listing its splits, and keeping dev and test out of training."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from earsmith.corpora.utterance import SPLITS
from earsmith.store.hold_out import (
    LARGE_CORPUS_ROWS,
    MIN_AUDIO_SHARE,
    NO_SPLIT,
    Groups,
    assign_splits,
    corpus_of_sources,
    keys_of_clips,
    probed_rows,
    raw_groups,
    speaker_keys,
    stable_keys,
)
from earsmith.store.listing import CHUNK_ROWS, Listing, iter_column
from earsmith.store.overlaps import has_held_out_value, shares_recorded_audio

_LEAK = "in-held-out-split"


def with_splits(listing: Listing) -> tuple[Listing, list[str]]:
    """Give every row a split. Also returns notes for the user on any split that was made."""
    is_extra = listing.array("is_extra")
    notes: list[str] = []
    if listing.is_whole:
        stated = np.full(len(listing), NO_SPLIT, np.int8)
        for code, split in enumerate(SPLITS):
            stated[listing.in_splits(split)] = code
        codes, notes = assign_splits(
            stated,
            listing.array("source"),
            is_extra | listing.is_model_labelled,
            listing.sources,
            lambda rows: _groups(listing.filter(rows)),
            listing.normaliser.version,
        )
        listing = listing.with_column("split", pa.array(SPLITS, pa.large_string()).take(codes))
    if is_extra.any():
        listing = _without_repeated_extras(listing)
    return _without_leaks(listing, has_extras=bool(is_extra.any())), notes


def _groups(listing: Listing) -> Groups:
    keys, is_own = clip_keys(listing), ~(listing.array("is_extra") | listing.is_model_labelled)
    if listing.normaliser.version > 1 and is_own.sum() > LARGE_CORPUS_ROWS:
        has_audio = np.array(listing.table["audio"].is_valid(), bool)
        if has_audio[probed_rows(keys, is_own)].mean() >= MIN_AUDIO_SHARE:
            return _raw_groups(listing)
    return Groups(
        speaker_keys(list(listing.values("speaker"))),
        stable_keys(listing.values("path")),
        stable_keys(iter_column(listing.transcripts())),
        keys,
        listing.usable,
    )


def _raw_groups(listing: Listing) -> Groups:
    columns = ["path", "start", "channel", "speaker", "fault"]
    table = listing.table.select(["raw_text", *columns]).rename_columns(["text", *columns])
    chunks = (table.slice(at, CHUNK_ROWS).to_pydict() for at in range(0, len(table), CHUNK_ROWS))
    return Groups.joined([raw_groups(rows, listing.task) for rows in chunks])


def clip_keys(listing: Listing) -> NDArray[np.uint64]:
    return keys_of_clips(*map(listing.values, ("path", "start", "channel")))


def _without_repeated_extras(listing: Listing) -> Listing:
    """Drop the extra clips that are listed already."""
    is_extra = listing.array("is_extra")
    keys = clip_keys(listing)
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return listing.filter(~is_extra | (is_first & ~np.isin(keys, keys[~is_extra])))


def _without_leaks(listing: Listing, *, has_extras: bool) -> Listing:
    """Reject the training rows that overlap dev or test.

    A corpus's own splits are its makers' choice, and are left alone unless extras are added to it.
    """
    train, held_out = listing.in_splits("train"), listing.in_splits("dev", "test")
    if has_extras:
        listing = _without_shared_values(listing, train, held_out, np.zeros_like(train))
    corpus_of = corpus_of_sources(listing.sources, listing.normaliser.version)[
        listing.array("source")
    ]
    is_model_labelled, is_usable = listing.is_model_labelled, listing.usable
    for corpus in np.unique(corpus_of[held_out]):
        own = (corpus_of == corpus) & ~is_model_labelled
        if (others := train & ~own).any():
            own &= is_usable
            listing = _without_shared_values(listing, others, own & held_out, own & train)
            overlaps = shares_recorded_audio(listing, others & listing.usable, own & held_out)
            listing = listing.with_rejections(overlaps, _LEAK, "its audio overlaps dev or test")
    return listing


def _without_shared_values(
    listing: Listing,
    candidates: NDArray[np.bool_],
    held_out: NDArray[np.bool_],
    own_train: NDArray[np.bool_],
) -> Listing:
    for what, values in (
        ("speaker", listing.table["speaker"]),
        ("sentence", listing.transcripts()),
    ):
        shared = candidates & has_held_out_value(values, held_out, own_train)
        listing = listing.with_rejections(shared, _LEAK, f"its {what} is in dev or test")
    return listing
