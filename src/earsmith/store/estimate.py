"""Each clip's length and stored size, estimated from a few decoded clips."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.settings.data import Storage
from earsmith.store.fetch import examined
from earsmith.store.listing import Listing

PROBED_CLIPS = 24
_ROW_BYTES = 900  # A tar header, its padding, and a row of the index.
_SEGMENT_BYTES_A_SECOND = {"compact": 22_000, "flac": 22_000, "wav": 32_000}


@dataclass(frozen=True)
class Estimate:
    seconds: NDArray[np.float64]
    stored_bytes: NDArray[np.float64]


def estimate(listing: Listing, storage: Storage, probed_clips: int = PROBED_CLIPS) -> Estimate:
    spans = (listing.array("end") - listing.array("start")).astype(np.float64)
    seconds = np.nan_to_num(spans).clip(0, 3600)
    stored = seconds * _SEGMENT_BYTES_A_SECOND[storage]
    sizes, sources = listing.array("bytes").astype(np.float64), listing.array("source")
    embedded = np.array(listing.table["parquet_row"].is_valid(), bool)
    if embedded.any():  # A row has its share of its Parquet file.
        files = np.array(
            listing.table["audio"].combine_chunks().dictionary_encode().indices.fill_null(0)
        )
        sizes[embedded] /= np.bincount(files[embedded])[files[embedded]]
    for number, source in enumerate(listing.sources):
        rows = np.flatnonzero((sources == number) & np.isnan(spans) & listing.usable)
        spread = source.tree.seekable and not embedded[rows].any()
        some = rows[:: max(len(rows) // probed_clips, 1)] if spread else rows
        with closing(examined(listing, some, storage)) as outcomes:
            probed = [one for one in islice(outcomes, 2 * probed_clips) if one.samples]
        read = max(sum(sizes[one.row] for one in probed), 1)
        seconds[rows] = sizes[rows] * sum(one.samples for one in probed) / SAMPLE_RATE / read
        stored[rows] = sizes[rows] * sum(len(one.data) for one in probed) / read
    return Estimate(seconds, (stored + _ROW_BYTES) * listing.usable)
