"""Finding the clips that share a speaker, a sentence or a stretch of audio with dev or test.

These rules serve both the corpora that `prepare` merges and those that `train` mixes.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.checksums import bytes_checksum
from earsmith.corpora.trees import FileTree
from earsmith.store.listing import Listing

# Clips that only touch may seem to overlap by this much, because their times are rounded.
_TOLERANCE_MS = 10
_TIMELINE_MS = 2**36  # This is two years, which no recording lasts.
_COMPARED_BYTES = 65_536
# A corpus does not keep its sentences or its speakers apart, as one of commands or of one reader
# cannot, if more than this share of its held-out clips have one that its own train has too.
_CLOSED_SHARE = 0.5


def has_held_out_value(
    column: pa.ChunkedArray, held_out: NDArray[np.bool_], own_train: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """A mask of the rows with a speaker or a sentence that one corpus keeps for its dev or test.

    `held_out` and `own_train` are that corpus's rows. An empty value is never shared.
    """
    values = column.filter(held_out & np.array(pc.not_equal(column, ""), bool))
    is_shared = is_in(column, values)
    is_trained = is_in(values, column.filter(is_shared & own_train))
    is_closed = is_trained.sum() > _CLOSED_SHARE * len(values)
    return is_in(column, values.filter(~is_trained)) if is_closed else is_shared


def is_in(column: pa.ChunkedArray, values: pa.ChunkedArray) -> NDArray[np.bool_]:
    return np.array(pc.is_in(column, values.unique()), bool)


def overlaps_held_out(
    recordings: NDArray[np.integer],
    starts: NDArray[np.float64],
    ends: NDArray[np.float64],
    held_out: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """A mask of the clips that overlap a held-out clip of the same recording.

    Two cuts of one recording seldom begin at the same sample, so their digests do not show it.
    `recordings` numbers them from 0. Times are in seconds, and NaN for a recording's own ends.
    """

    def on_one_timeline(seconds: NDArray[np.float64], unknown: int) -> NDArray[np.int64]:
        ms = np.nan_to_num(seconds * 1000, nan=unknown).clip(0, _TIMELINE_MS).astype(np.int64)
        return recordings.astype(np.int64) * _TIMELINE_MS + ms

    first, last = on_one_timeline(starts, 0), on_one_timeline(ends, _TIMELINE_MS)
    order = np.argsort(first[held_out])
    # Entry n is the latest end among the n held-out clips that begin first.
    latest_end = np.maximum.accumulate(np.append(0, last[held_out][order]))
    begun = first[held_out][order].searchsorted(last - _TOLERANCE_MS)
    return np.array(latest_end[begun] > first + _TOLERANCE_MS, bool)


def shares_recorded_audio(
    listing: Listing, candidates: NDArray[np.bool_], held_out: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """A mask of the `candidates` that overlap a held-out row, in the same file or a copy of it."""
    sizes, starts = listing.array("bytes"), listing.array("start")
    is_file = np.array(listing.table["parquet_row"].is_null(), bool) & (sizes > 0)
    candidates, held_out = candidates & is_file, held_out & is_file
    # Only files of the same size are read. Two whole files are left to their digests.
    cut = sizes[(candidates | held_out) & ~np.isnan(starts)]
    shared_sizes = np.intersect1d(np.intersect1d(sizes[candidates], sizes[held_out]), cut)
    rows = np.flatnonzero((candidates | held_out) & np.isin(sizes, shared_sizes))
    columns = listing.table.select(["source", "audio", "bytes"]).take(rows).to_pydict()
    files = list(zip(*columns.values(), strict=True))
    identities = {
        (source, name, size): (size, _content_key(listing.sources[source].tree, name, size))
        for source, name, size in dict.fromkeys(files)
    }
    numbers = {identity: number for number, identity in enumerate(identities.values())}
    recordings = np.array([numbers[identities[file]] for file in files], np.int64)
    overlaps = np.zeros(len(listing), bool)
    overlaps[rows] = overlaps_held_out(
        recordings, starts[rows], listing.array("end")[rows], held_out[rows]
    )
    overlaps[~candidates] = False
    return overlaps


def _content_key(tree: FileTree, encoded_name: bytes, size: int) -> int | str:
    """A hash of the middle of the file, or its name if that cannot be read cheaply."""
    name = encoded_name.decode(errors="surrogateescape")
    if tree.seekable:
        with suppress(PermissionError, FileNotFoundError), tree.open(name) as file:
            file.seek(max(size - _COMPARED_BYTES, 0) // 2)
            return bytes_checksum(file.read(_COMPARED_BYTES))
    return tree.describe(name)
