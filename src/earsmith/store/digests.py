"""Finding damage in the clips of an earlier release's store, which has no checksums.

Its index has each clip's length, and a digest of every 23rd sample of the corpus's own file. A
stored clip has that digest if the file was kept as it came, or was 16-bit mono at 16 kHz. The
index does not say which files were, so a wrong digest counts only where most clips have theirs.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE, Recording
from earsmith.console import warn
from earsmith.remote.places import Place
from earsmith.store.examine import sound_digest
from earsmith.store.header import DamagedStoreError, damaged
from earsmith.store.index import Index
from earsmith.store.shards import shard_name

# Another build of the decoder may end a compressed clip a little sooner or later.
LENGTH_TOLERANCE_SAMPLES = SAMPLE_RATE // 10
# A corpus's digests count if at most one in eight of this many of its clips has another.
_PROBED_CLIPS = 32
_ZEROED_BLOCK = bytes(512)
# FLAC's first block has the bits per sample less one in these bits of two bytes, and then an MD5.
_FLAC_DEPTH, _FLAC_DEPTH_MASK, _FLAC_MD5 = slice(20, 22), 0x01F0, slice(26, 42)

Decoder = Callable[[int], tuple[bytes, Recording]]


def find_damage(index: Index, row: int, data: bytes, recording: Recording) -> str | None:
    """What is certainly wrong with a clip, by the checks that are quick enough for every read."""
    codec, missing = recording.report.codec, index.column("samples")[row].as_py() - recording.length
    is_wrong = missing != 0 if codec in ("pcm", "flac") else missing > LENGTH_TOLERANCE_SAMPLES
    if is_wrong and recording.report.is_plain:
        return "lacks the length that index.parquet gives"
    # A frame of FLAC that fails its own check decodes as silence, so only then is the MD5 needed.
    has_silence = codec == "flac" and bytes(16) in recording.samples[::64].tobytes()
    return "fails FLAC's own checksum" if has_silence and fails_flac_md5(data, recording) else None


def fails_flac_md5(data: bytes, recording: Recording) -> bool:
    """Only a 16-bit mono file can be checked, since its samples are decoded as they are."""
    depth = (int.from_bytes(data[_FLAC_DEPTH]) & _FLAC_DEPTH_MASK) // 16 + 1
    is_whole_mono = recording.report.channels == 1 and not recording.report.remarks
    if not (data.startswith(b"fLaC") and depth == 16 and is_whole_mono and any(data[_FLAC_MD5])):
        return False
    pcm = np.rint(recording.samples * 32768).astype("<i2")
    return hashlib.md5(pcm.tobytes(), usedforsecurity=False).digest() != data[_FLAC_MD5]


class DigestCheck:
    def __init__(self, index: Index, store: Place) -> None:
        self._index, self._store = index, store
        self._digests_hold: dict[int, bool] = {}
        self._warned_shards: set[int] = set()

    def is_odd(self, row: int, recording: Recording, decoded: Decoder) -> bool:
        """Whether the clip lacks its digest, though the others of its corpus have theirs."""
        # FLAC has checks of its own. The release decoded a file of several parts otherwise.
        report = recording.report
        if report.codec == "flac" or not report.is_plain or self._has_digest(row, recording):
            return False
        source = self._index.column("source")[row].as_py()
        if source not in self._digests_hold:
            self._digests_hold[source] = self._probe(source, decoded)
        return self._digests_hold[source]

    def warn_if_odd(self, row: int, data: bytes, recording: Recording, decoded: Decoder) -> None:
        """A wrong digest alone proves no damage, so the store is still read."""
        # The digest would slow the reading of WAV, so that gets it only if it has a run of zeros.
        if recording.report.codec == "pcm" and _ZEROED_BLOCK not in data:
            return
        if self.is_odd(row, recording, decoded):
            shard, path = (self._index.column(name)[row].as_py() for name in ("shard", "path"))
            if recording.report.codec != "pcm" and _ZEROED_BLOCK in data:
                raise damaged(self._store / shard_name(shard), f"the clip {path} is zeroed in part")
            if shard not in self._warned_shards:
                self._warned_shards.add(shard)
                warn(
                    f"{self._store / shard_name(shard)} may be damaged: the clip {path} does not "
                    f"match its digest. Run: earsmith verify {self._store}"
                )

    def _has_digest(self, row: int, recording: Recording) -> bool:
        return bool(sound_digest(recording) == self._index.column("digest")[row].as_py())

    def _probe(self, source: int, decoded: Decoder) -> bool:
        rows = np.flatnonzero(self._index.column("source").to_numpy() == source)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PROBED_CLIPS), dtype=int)]
        others = 0
        for row in rows.tolist():
            with suppress(DamagedStoreError):
                others += not self._has_digest(row, decoded(row)[1])
        return 8 * others <= len(rows)
