"""Reading a store. Lengths and texts come from the index, and a clip's audio takes one read."""

import os
import threading
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soxr
from numpy.typing import NDArray

from earsmith.audio.blocks import DecodeOptions, Remark
from earsmith.audio.decode import SAMPLE_RATE, AudioError, Recording, decode_native
from earsmith.checksums import bytes_checksum
from earsmith.corpora.utterance import SPLITS, Task
from earsmith.errors import UserError, require_utf8
from earsmith.machine.cores import usable_cores
from earsmith.remote.places import Place
from earsmith.settings.data import Limit
from earsmith.store.blocklist import clip_name, match_blocklist
from earsmith.store.digests import LENGTH_TOLERANCE_SAMPLES, DigestCheck, find_damage
from earsmith.store.header import FIX, DamagedStoreError, damaged, read_header, unreadable
from earsmith.store.index import Index
from earsmith.store.shards import JOURNAL, shard_name
from earsmith.store.subsets import within_limit
from earsmith.text.normalise import Normaliser

HEADER, INDEX, REJECTED = "store.json", "index.parquet", "rejected.tsv"
# A folder that holds all of these is a store, even if it has lost its header.
STORE_MARKERS = (REJECTED, INDEX, shard_name(0))
_MAX_OPEN_SHARDS = 256
_AS_STORED = DecodeOptions(is_stored=True)


def is_store(path: Path) -> bool:
    """Whether `path` is a store. An unfinished or damaged one counts, so that opening says so."""
    return (path / HEADER).exists() or (path / JOURNAL).exists() or has_store_files(path)


def has_store_files(path: Path) -> bool:
    return all((path / name).exists() for name in STORE_MARKERS)


class Store:
    """A finished store, open for reading. Columns of the index are loaded on first use."""

    def __init__(self, path: Path, *, needs_shards: bool = True) -> None:
        """With `needs_shards`, a shard that is missing or cut short is refused at once."""
        if not (path / HEADER).exists():
            if (path / JOURNAL).exists():
                raise UserError(
                    f"{path} is not finished. Run its `earsmith prepare` command again."
                )
            if has_store_files(path):
                raise damaged(path / HEADER, "it is missing")
            raise UserError(
                f"{path} is not a store. Make one with: earsmith prepare CORPUS -o STORE"
            )
        require_utf8(path)
        self.path, self.header = path, read_header(path / HEADER)
        self.task: Task = self.header["task"]
        self.normaliser = Normaliser.from_dict(self.header["normaliser"])
        self.fingerprint, self.checksums = self.header["fingerprint"], self.header["checksums"]
        self.shards = list(map(shard_name, range(len(self.header["shard_bytes"]))))
        for shard in range(len(self.shards)) if needs_shards else ():
            self.check_size(shard)
        self.index = Index(path / INDEX, self.place / INDEX, self.header)
        self.digest_check = DigestCheck(self.index, self.place)
        self._descriptors: dict[str, int] = {}
        self._lock = threading.Lock()
        # Any number of threads may wait for the disk, but decoders that share a core evict each
        # other's cache, so only one runs per core.
        self._decoder_slots = threading.Semaphore(usable_cores())
        weakref.finalize(self, _close_all, self._descriptors)

    @property
    def place(self) -> Place:
        """Where the user knows the store to be."""
        return self.path

    def _size_of(self, name: str) -> int | None:
        return (self.path / name).stat().st_size if (self.path / name).is_file() else None

    def file_size(self, name: str) -> int:
        if (size := self._size_of(name)) is None:
            raise damaged(self.place / name, "it is missing")
        return size

    def check_size(self, shard: int) -> None:
        if (self._size_of(name := self.shards[shard]) or 0) < self.header["shard_bytes"][shard]:
            raise DamagedStoreError(
                f"{self.place / name} is missing or cut short, so the store is damaged. {FIX}"
            )

    def column(self, name: str) -> pa.ChunkedArray:
        return self.index.column(name)

    @property
    def sound_checksums(self) -> list[str]:
        """Of all clips' decoded sound and of their bytes. Another decoder may change either one."""
        names = ("digest", "checksum") if self.checksums else ("digest",)
        return [f"{bytes_checksum(self.column(one).to_numpy().tobytes()):016x}" for one in names]

    @cached_property
    def all(self) -> "Clips":
        return Clips(self, np.arange(len(self.column("samples"))))

    def split(self, name: str) -> "Clips":
        return self.all.split(name)

    @cached_property
    def _audio_locations(self) -> list[NDArray[np.int64]]:
        return [self.column(name).to_numpy() for name in ("shard", "offset", "size")]

    @cached_property
    def _clip_checksums(self) -> NDArray[np.uint64] | None:
        return self.column("checksum").to_numpy() if self.checksums else None

    def clip_bytes(self, row: int) -> bytes:
        """A row's audio as it is stored. Thread-safe."""
        shard, offset, size = (int(column[row]) for column in self._audio_locations)
        data, checksums = self.read(self.shards[shard], offset, size), self._clip_checksums
        if checksums is not None and bytes_checksum(data) != int(checksums[row]):
            raise self._damaged_clip(row, "fails its checksum")
        return data

    def audio(self, row: int) -> NDArray[np.float32]:
        """A row's samples at 16 kHz. Thread-safe."""
        data, recording = self.decoded(row)
        if not self.checksums:
            self.digest_check.warn_if_odd(row, data, recording, self.decoded)
        samples, length = recording.samples, self.column("samples")[row].as_py()
        if recording.rate != SAMPLE_RATE:
            with self._decoder_slots:
                samples = recording.at_16k()
        if len(samples) > length + LENGTH_TOLERANCE_SAMPLES:
            # An earlier release measured a clip whose rate changes at its last rate alone. Such a
            # clip is played faster, because cutting it would lose words of its transcript.
            samples = soxr.resample(samples, len(samples), length)
        return samples if len(samples) == length else np.pad(samples, (0, length))[:length]

    def decoded(self, row: int) -> tuple[bytes, Recording]:
        """A row's stored bytes, and their sound at its own rate."""
        data = self.clip_bytes(row)
        try:
            with self._decoder_slots:
                recording = decode_native(data, _AS_STORED)
        except AudioError as error:
            raise self._damaged_clip(row, "does not decode") from error
        if not self.checksums and (cause := find_damage(self.index, row, data, recording)):
            raise self._damaged_clip(row, cause)
        return data, recording

    def _damaged_clip(self, row: int, cause: str) -> DamagedStoreError:
        shard, path = (self.column(name)[row].as_py() for name in ("shard", "path"))
        return damaged(self.place / self.shards[shard], f"the clip {path} {cause}")

    def noises(self) -> list[NDArray[np.float32]]:
        return [self.noise(name) for name in self.header["noise"]]

    def noise(self, name: str) -> NDArray[np.float32]:
        try:
            recording = decode_native(self.file_bytes(name := Path(name).name))
        except AudioError as error:
            raise damaged(self.place / name, str(error)) from error
        if Remark.CUT_SHORT in recording.report.remarks:
            raise damaged(self.place / name, "it is cut short")
        return recording.at_16k()

    def file_bytes(self, name: str) -> bytes:
        """The whole of a small file of the store."""
        data = self.read(name, 0, size) if (size := self.file_size(name)) else b""
        if self.checksums and f"{bytes_checksum(data):016x}" != self.checksums.get(name):
            raise damaged(self.place / name, "it fails its checksum")
        return data

    def read(self, name: str, offset: int, size: int) -> bytes:
        """A part of a file of the store, unchecked. Thread-safe."""
        try:
            with self._lock:
                if name not in self._descriptors and len(self._descriptors) < _MAX_OPEN_SHARDS:
                    self._descriptors[name] = os.open(self.path / name, os.O_RDONLY)
            if name in self._descriptors:
                return os.pread(self._descriptors[name], size, offset)
            with (self.path / name).open("rb", buffering=0) as file:
                return os.pread(file.fileno(), size, offset)
        except OSError as error:
            raise unreadable(self.path / name, error) from error


@dataclass(frozen=True)
class Clips:
    """A selection of a store's rows. A `clip` argument is a position in `rows`."""

    store: Store
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def samples(self) -> NDArray[np.int64]:
        samples: NDArray[np.int64] = self.store.column("samples").to_numpy()[self.rows]
        return samples

    @property
    def seconds(self) -> float:
        return int(self.samples.sum()) / SAMPLE_RATE

    @property
    def speaker_count(self) -> int:
        """The number of distinct speakers. Clips that name none are not counted."""
        speakers = self.column("speaker")
        return len(speakers.filter(pc.not_equal(speakers, "")).unique())

    def column(self, name: str) -> pa.ChunkedArray:
        return self.store.column(name).take(self.rows)

    def cell(self, name: str, clip: int) -> Any:
        return self.store.column(name)[int(self.rows[clip])].as_py()

    def name(self, clip: int) -> str:
        """The clip's name in a blocklist."""
        return clip_name(self.cell("path", clip), self.cell("start", clip))

    def audio(self, clip: int) -> NDArray[np.float32]:
        return self.store.audio(int(self.rows[clip]))

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.int64]) -> "Clips":
        return Clips(self.store, self.rows[chosen])

    def split(self, name: str) -> "Clips":
        return self.take(self._in_split(name))

    def limited(self, limit: Limit) -> "Clips":
        """The clips that `prepare --limit` would keep, using true lengths instead of estimates."""
        splits, keys = list(map(self._in_split, SPLITS)), self.column("key").to_numpy()
        return self.take(within_limit(limit, splits, keys, self.samples / SAMPLE_RATE))

    def sampled(self, seconds: float) -> "Clips":
        """A deterministic sample of the clips that lasts about `seconds` in all."""
        order = np.argsort(self.column("key").to_numpy(), kind="stable")
        starts = np.cumsum(self.samples[order]) - self.samples[order]
        return self.take(np.sort(order[starts < seconds * SAMPLE_RATE]))

    def without(self, blocklist: frozenset[str]) -> "Clips":
        paths, starts = (self.column(name).to_pylist() for name in ("path", "start"))
        return self.take(~match_blocklist(blocklist, paths, starts)[0])

    def _in_split(self, split: str) -> NDArray[np.bool_]:
        return np.array(pc.equal(self.store.column("split"), split), bool)[self.rows]


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
