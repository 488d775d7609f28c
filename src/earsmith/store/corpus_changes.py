"""Finding the changes to a corpus that leave its store's fingerprint as it was.

The fingerprint covers the rows and the sizes of their files. It cannot cover more, since runs know
their store by it.
"""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.audio.decode import decode
from earsmith.console import ProgressBar
from earsmith.settings.data import DataSettings
from earsmith.store.decode_pool import examine_rows
from earsmith.store.examine import ExaminedClip
from earsmith.store.listing import Listing
from earsmith.store.reader import Store
from earsmith.store.splits import clip_keys
from earsmith.store.stamps import corpus_stamp, is_known, remember
from earsmith.store.writer import encoded_noises

_OTHER_CELLS = ("age", "gender", "accent")


def find_change(store: Store, listing: Listing, settings: DataSettings) -> str | None:
    """The first difference, in words. The listing must have the store's fingerprint."""
    listing = listing.with_column("key", pa.array(clip_keys(listing)))
    if change := _changed_cell(store, listing):
        return change
    if is_known(store, stamp := corpus_stamp(listing)):
        return None
    if not (change := _changed_noise(store, listing) or _changed_audio(store, listing, settings)):
        remember(store, stamp)
    return change


def _changed_cell(store: Store, listing: Listing) -> str | None:
    # The first release knew fewer titles for these columns, and may have left one empty.
    names = [
        name
        for name in _OTHER_CELLS
        if store.normaliser.version > 1 or store.column(name).unique().to_pylist() != [""]
    ]
    keys = ["source", "key", "split", *names]
    stored = pa.table({name: store.column(name) for name in (*keys, "path")})
    lost = stored.join(listing.table.select(keys), keys, join_type="left anti")
    return f"{pc.min(lost['path'])} has another age, gender or accent" if len(lost) else None


def _changed_noise(store: Store, listing: Listing) -> str | None:
    if store.normaliser.version == 1:  # The first release looked for noise in fewer places.
        return None
    stored, found = store.noises(), list(map(decode, encoded_noises(listing)))
    is_same = len(stored) == len(found) and all(map(np.array_equal, stored, found))
    return None if is_same else "its background noise is different"


def _changed_audio(store: Store, listing: Listing, settings: DataSettings) -> str | None:
    """New stamps prove nothing, since a copy has them too, so each clip is decoded and compared."""
    listing = listing.filter(listing.usable)
    pairing, digests = _Pairing(store, listing), store.column("digest").to_numpy()
    # A clip that was left out may have been mended, unless --limit or an earlier rule left it out.
    may_be_left_out = bool(settings.limit) or store.normaliser.version == 1
    rows = np.flatnonzero(pairing.is_exact | (not may_be_left_out))
    held_out = set(digests[np.array(pc.not_equal(store.column("split"), "train"), bool)].tolist())
    is_train = listing.in_splits("train")
    is_newer = listing.array("modified_ns") > store.header["newest_audio_ns"]
    with (
        ProgressBar("Comparing", len(rows)) as bar,
        closing(examine_rows(listing, rows, settings.storage)) as clips,
    ):
        for clip in clips:
            stored_rows = pairing.stored_rows(clip.row)
            if pairing.is_exact[clip.row]:
                is_same = _is_same(store, int(stored_rows[0]), clip, is_newer[clip.row])
            else:
                is_left_out = bool(clip.reason) or (is_train[clip.row] and clip.digest in held_out)
                is_same = is_left_out or clip.digest in digests[stored_rows]
            if not is_same:
                return f"{listing.table['path'][clip.row]} has other audio"
            bar.advance()
    return None


class _Pairing:
    """Which rows of the index each row of a listing may have become.

    Rows of one key, as when two folders each hold a 1.wav, are in the same order in both.
    """

    def __init__(self, store: Store, listing: Listing) -> None:
        keys = listing.array("key") + listing.array("source").astype(np.uint64)
        stored = store.column("key").to_numpy() + store.column("source").to_numpy().astype("u8")
        self._order, own_order = (np.argsort(k, kind="stable") for k in (stored, keys))
        self._first, self._end = _equal_range(stored[self._order], keys)
        own_first, own_end = _equal_range(keys[own_order], keys)
        self._place_among_equals = np.argsort(own_order) - own_first
        self.is_exact = self._end - self._first == own_end - own_first
        """For each row of the listing, whether the index has every row of its key."""

    def stored_rows(self, row: int) -> NDArray[np.intp]:
        rows = self._order[self._first[row] : self._end[row]]
        return rows[[self._place_among_equals[row]]] if self.is_exact[row] else rows


def _equal_range(
    ordered: NDArray[np.uint64], keys: NDArray[np.uint64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return np.searchsorted(ordered, keys, "left"), np.searchsorted(ordered, keys, "right")


def _is_same(store: Store, row: int, clip: ExaminedClip, is_newer: bool) -> bool:
    # Another build of a decoder may give another digest for the same bytes.
    if clip.digest == store.column("digest")[row].as_py() or clip.data == store.clip_bytes(row):
        return True
    if store.normaliser.version > 1 or is_newer or clip.digest in store.column("digest").to_numpy():
        return False
    # The first release decoded odd files otherwise, such as those with gaps or several tracks.
    return bool(clip.reason or clip.remarks) or clip.samples != store.column("samples")[row].as_py()
