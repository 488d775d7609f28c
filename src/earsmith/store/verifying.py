"""Checking a store whole. With checksums, that reads each file once and decodes nothing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import xxhash

from earsmith.checksums import Verification
from earsmith.console import ProgressBar
from earsmith.errors import UserError
from earsmith.machine.cores import usable_cores
from earsmith.remote.places import Place
from earsmith.store.digests import fails_flac_md5
from earsmith.store.header import DamagedStoreError, damaged
from earsmith.store.hold_out import keys_of_clips
from earsmith.store.index import COLUMNS
from earsmith.store.listing import iter_column
from earsmith.store.reader import HEADER, INDEX, REJECTED, Store
from earsmith.store.remote import store_at
from earsmith.store.shards import END_OF_TAR, is_whole_member, member_span
from earsmith.threads import ordered_map

_BLOCK_BYTES = 8_000_000
_DAMAGED, _ODD = "damaged", "odd"


def verify_store(place: Place, found: Verification) -> None:
    """Add each of the store's files to `found`, and one fault for each that is damaged."""
    try:
        store = store_at(place, needs_shards=False)
    except UserError as error:
        found.faults.append(str(error))
        return
    _Verifier(store, found, counts_odd_clips=True).check_all(reads_shards=True)


def check_whole(store: Store, *, reads_shards: bool) -> None:
    """Raise the first fault that is certain. A clip that only lacks its digest gets a warning."""
    found = Verification()
    _Verifier(store, found, counts_odd_clips=False).check_all(reads_shards=reads_shards)
    if found.faults:
        raise DamagedStoreError(found.faults[0])


class _Verifier:
    def __init__(self, store: Store, found: Verification, *, counts_odd_clips: bool) -> None:
        self._store, self._counts_odd_clips = store, counts_odd_clips
        self._found, self._has_index = found, False

    def _checking(self, name: str) -> AbstractContextManager[None]:
        file = self._store.place / name
        has_checksum = bool(self._store.checksums)
        return self._found.checking(
            file if isinstance(file, Path) else str(file), has_checksum=has_checksum
        )

    def check_all(self, *, reads_shards: bool) -> None:
        store = self._store
        with self._checking(HEADER):
            pass  # Opening the store has checked it.
        with self._checking(INDEX):
            self._check_index()
            self._has_index = True
        with self._checking(REJECTED):
            self._check_rejected()
        for name in store.header["noise"]:
            with self._checking(name):
                store.noise(name)
        megabytes = sum(store.header["shard_bytes"]) // 10**6
        with ProgressBar("Checking", megabytes, "MB") as bar:
            for shard, name in enumerate(store.shards) if reads_shards else ():
                with self._checking(name):
                    self._check_shard(shard, bar)

    def _check_index(self) -> None:
        store = self._store
        store.index.check()
        if store.checksums:
            return
        columns = {name: store.column(name) for name in COLUMNS}
        if store.normaliser.version == 1:  # A later key may also hash a channel.
            paths, starts = iter_column(columns["path"]), iter_column(columns["start"])
            keys = keys_of_clips(paths, starts, [None] * len(store.all))
            if not np.array_equal(keys, columns["key"].to_numpy()):
                raise damaged(store.place / INDEX, "a path does not match its key")
        if store.task == "transcription":
            # Numbers are spelt out by other packages, whose words may have changed since.
            is_plain = pc.invert(pc.match_substring_regex(columns["raw_text"], r"\pN"))
            texts = (iter_column(columns[name].filter(is_plain)) for name in ("raw_text", "text"))
            if any(store.normaliser(raw) != text for raw, text in zip(*texts, strict=True)):
                raise damaged(store.place / INDEX, "a text does not match its transcript")

    def _check_rejected(self) -> None:
        store = self._store
        lines = store.file_bytes(REJECTED).count(b"\n")
        if lines != 1 + sum(sum(counts.values()) for counts in store.header["rejected"].values()):
            raise damaged(store.place / REJECTED, f"it lacks the rows that {HEADER} counts")

    def _check_shard(self, shard: int, bar: ProgressBar) -> None:
        store, name = self._store, self._store.shards[shard]
        store.check_size(shard)
        size = store.file_size(name)
        if store.checksums:
            hashed = xxhash.xxh3_64()
            for offset in range(0, size, _BLOCK_BYTES):
                hashed.update(block := store.read(name, offset, min(_BLOCK_BYTES, size - offset)))
                bar.advance(len(block) // 10**6)
            if hashed.hexdigest() == store.checksums.get(name):
                return
        if self._has_index:
            self._check_clips(shard, None if store.checksums else bar)
        if store.checksums:
            raise damaged(store.place / name, "it fails its checksum")
        if store.read(name, size - len(END_OF_TAR), len(END_OF_TAR)) != END_OF_TAR:
            raise damaged(store.place / name, "it does not end as a tar does")

    def _check_clips(self, shard: int, bar: ProgressBar | None) -> None:
        store = self._store
        rows = np.flatnonzero(store.column("shard").to_numpy() == shard)
        rows = rows[np.argsort(store.column("offset").to_numpy()[rows])]
        megabytes = np.cumsum(store.column("size").to_numpy()[rows]) // 10**6
        faulty: dict[str, list[int]] = {_DAMAGED: [], _ODD: []}
        faults = ordered_map(self._fault_of, rows.tolist(), usable_cores())
        for row, fault, step in zip(rows, faults, np.diff(megabytes, prepend=0), strict=True):
            if fault:
                faulty[fault].append(int(row))
            if bar:
                bar.advance(int(step))
        file = store.place / store.shards[shard]
        if faulty[_DAMAGED]:
            against = "their checksums" if store.checksums else INDEX
            clips = faulty[_DAMAGED] + faulty[_ODD]
            raise damaged(file, f"{self._described(clips)} do not match {against}")
        if faulty[_ODD]:
            raise damaged(
                file,
                f"{self._described(faulty[_ODD])} do not match their digests in {INDEX}. That is "
                "harmless only if their files had another rate or format than the corpus's others",
            )

    def _described(self, rows: Sequence[int]) -> str:
        return f"{len(rows):,} clip(s), first {self._store.column('path')[rows[0]]},"

    def _fault_of(self, row: int) -> str | None:
        store = self._store
        try:
            if store.checksums:
                store.clip_bytes(row)
                return None
            data, recording = store.decoded(row)
        except DamagedStoreError:
            return _DAMAGED
        shard, offset = (store.column(name)[row].as_py() for name in ("shard", "offset"))
        start, size = member_span(offset, len(data))
        member = store.read(store.shards[shard], max(start, 0), size)
        if not is_whole_member(member, len(data)) or fails_flac_md5(data, recording):
            return _DAMAGED
        if not self._counts_odd_clips:
            store.digest_check.warn_if_odd(row, data, recording, store.decoded)
            return None
        return _ODD if store.digest_check.is_odd(row, recording, store.decoded) else None
