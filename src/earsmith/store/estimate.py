"""Estimating each clip's length and stored size by decoding a few clips."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.settings.data import Storage
from earsmith.store.decode_pool import examine_rows
from earsmith.store.listing import Listing

PROBED_CLIPS = 24
_ROW_BYTES = 900  # A tar header, its padding, and a row of the index.
_SEGMENT_BYTES_PER_SECOND = {"compact": 22_000, "flac": 22_000, "wav": 32_000}


@dataclass(frozen=True)
class SizeEstimate:
    """One value per row of the listing."""

    seconds: NDArray[np.float64]
    stored_bytes: NDArray[np.float64]


def estimate_sizes(
    listing: Listing, storage: Storage, probed_clips: int = PROBED_CLIPS
) -> SizeEstimate:
    """Use a segment's stated length, and scale a whole file's size by the probed clips' ratio."""
    segment_seconds = (listing.array("end") - listing.array("start")).astype(np.float64)
    seconds = np.nan_to_num(segment_seconds).clip(0, 3600)
    stored_bytes = seconds * _SEGMENT_BYTES_PER_SECOND[storage]
    file_bytes, sources = listing.array("bytes").astype(np.float64), listing.array("source")
    is_embedded = np.array(listing.table["parquet_row"].is_valid(), bool)
    if is_embedded.any():  # Each embedded clip counts as an equal share of its Parquet file.
        files = np.array(
            listing.table["audio"].combine_chunks().dictionary_encode().indices.fill_null(0)
        )
        file_bytes[is_embedded] /= np.bincount(files[is_embedded])[files[is_embedded]]
    for number, source in enumerate(listing.sources):
        rows = np.flatnonzero((sources == number) & np.isnan(segment_seconds) & listing.usable)
        # A compressed tar or a Parquet file is read in order, so only its first clips are probed.
        can_spread = source.tree.seekable and not is_embedded[rows].any()
        sample = rows[:: max(len(rows) // probed_clips, 1)] if can_spread else rows
        with closing(examine_rows(listing, sample, storage)) as clips:
            probed = [clip for clip in islice(clips, 2 * probed_clips) if clip.samples]
        probed_bytes = max(sum(file_bytes[clip.row] for clip in probed), 1)
        seconds[rows] = (
            file_bytes[rows] * sum(clip.samples for clip in probed) / SAMPLE_RATE / probed_bytes
        )
        stored_bytes[rows] = (
            file_bytes[rows] * sum(len(clip.data) for clip in probed) / probed_bytes
        )
    return SizeEstimate(seconds, (stored_bytes + _ROW_BYTES) * listing.usable)
