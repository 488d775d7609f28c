"""Reading a store. Lengths and texts come from the index, and a clip's audio takes one read."""

import os
import threading
import weakref
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soxr
from numpy.typing import NDArray

from earsmith.audio.blocks import DecodeOptions
from earsmith.audio.decode import SAMPLE_RATE, AudioError, decode, read_audio
from earsmith.corpora.utterance import SPLITS, Task
from earsmith.errors import UserError, require_utf8
from earsmith.files import read_versioned
from earsmith.machine.cores import usable_cores
from earsmith.remote.places import Place
from earsmith.settings.data import Limit
from earsmith.store.blocklist import clip_name, match_blocklist
from earsmith.store.shards import JOURNAL, shard_name
from earsmith.store.subsets import within_limit
from earsmith.text.normalise import Normaliser, SavedNormaliser

STORE_VERSION = 1
HEADER, INDEX, REJECTED = "store.json", "index.parquet", "rejected.tsv"
_MAX_OPEN_SHARDS = 256
_AS_STORED = DecodeOptions(is_stored=True)
# Another build of the decoder may end a compressed clip a little sooner or later.
_LENGTH_TOLERANCE_SAMPLES = SAMPLE_RATE // 10
_FIX = "Copy the store again, or delete it and prepare it anew."


class SourceRecord(TypedDict):
    """One of the corpora that a store was made from."""

    path: str
    archive: NotRequired[list[int]]
    """An archive's size in bytes and its modification time in nanoseconds."""
    layout: str
    release: str | None
    licence: str | None


class Findings(TypedDict):
    """What the audit reports without rejecting a clip."""

    repeated_audio_in_train: int
    shared_speakers: dict[str, int]
    """Counts by pair of splits, such as "train and dev"."""
    shared_sentences: dict[str, int]
    clips_with_digits: int
    clips_with_symbols: int
    clips_with_guessed_numbers: NotRequired[int]
    """Absent in a store of normaliser version 1."""


class Provenance(TypedDict):
    """The fields of the header that say what a store was made from."""

    fingerprint: str
    sources: list[SourceRecord]
    newest_audio_ns: int
    settings: dict[str, Any]
    """The fields of `DataSettings`."""


class StoreHeader(Provenance):
    """The content of store.json. A new field needs an entry in `HEADER_DEFAULTS`."""

    format: str
    version: int
    task: Task
    language: str
    normaliser: SavedNormaliser
    shard_bytes: list[int]
    noise: list[str]
    """The names of the noise files in the store's folder."""
    rejected: dict[str, dict[str, int]]
    """Counts by split, and then by reason."""
    findings: Findings
    unused: list[str]
    """A sentence on each part of the corpora that was left out: a table, a column, a channel."""


# The value of each optional field for a header that lacks it. A field that is listed here can be
# added to the format without a new STORE_VERSION.
HEADER_DEFAULTS: dict[str, object] = {"noise": [], "unused": []}


def _read_header(path: Path) -> StoreHeader:
    saved = read_versioned(path, "store", STORE_VERSION)
    return cast(StoreHeader, deepcopy(HEADER_DEFAULTS) | saved)


def is_store(path: Path) -> bool:
    """Whether `path` is a store. An unfinished one counts, so that opening it says so."""
    return (path / HEADER).exists() or (path / JOURNAL).exists()


class Store:
    """A finished store, open for reading. Columns of the index are loaded on first use."""

    def __init__(self, path: Path) -> None:
        if not (path / HEADER).exists():
            if (path / JOURNAL).exists():
                raise UserError(
                    f"{path} is not finished. Run its `earsmith prepare` command again."
                )
            raise UserError(
                f"{path} is not a store. Make one with: earsmith prepare CORPUS -o STORE"
            )
        require_utf8(path)
        self.path, self.header = path, _read_header(path / HEADER)
        try:
            self.task: Task = self.header["task"]
            self.normaliser = Normaliser.from_dict(self.header["normaliser"])
            self.fingerprint: str = self.header["fingerprint"]
            sizes = {
                shard_name(number): size for number, size in enumerate(self.header["shard_bytes"])
            }
        except (KeyError, TypeError) as error:
            raise UserError(f"{path / HEADER} lacks {error}. {_FIX}") from error
        for name, size in sizes.items():
            if (found := self._size_of(name)) is None or found < size:
                raise UserError(f"{self.place / name} is missing or cut short. {_FIX}")
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._descriptors: dict[int, int] = {}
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
        return (self.path / name).stat().st_size if (self.path / name).exists() else None

    def column(self, name: str) -> pa.ChunkedArray:
        with self._lock:
            if name not in self._columns:
                try:
                    with pq.ParquetFile(self.path / INDEX) as index:
                        self._columns[name] = pa.chunked_array(
                            [index.read([name])[name].combine_chunks()]
                        )
                except (OSError, KeyError, pa.ArrowException) as error:
                    raise UserError(f"{self.place / INDEX} cannot be read. {_FIX}") from error
            return self._columns[name]

    @cached_property
    def all(self) -> "Clips":
        return Clips(self, np.arange(len(self.column("samples"))))

    def split(self, name: str) -> "Clips":
        return self.all.split(name)

    @cached_property
    def _audio_locations(self) -> list[NDArray[np.int64]]:
        return [self.column(name).to_numpy() for name in ("shard", "offset", "size")]

    def audio(self, row: int) -> NDArray[np.float32]:
        """A row's samples at 16 kHz. Thread-safe."""
        shard, offset, size = (int(column[row]) for column in self._audio_locations)
        data = self._read(shard, offset, size)
        try:
            with self._decoder_slots:
                samples = decode(data, _AS_STORED)
        except AudioError as error:
            path = self.column("path")[row].as_py()
            raise UserError(
                f"{self.place / shard_name(shard)} is damaged at {path}. {_FIX}"
            ) from error
        length = self.column("samples")[row].as_py()
        if len(samples) > length + _LENGTH_TOLERANCE_SAMPLES:
            # An earlier release measured a clip whose rate changes at its last rate alone. Such a
            # clip is played faster, because cutting it would lose words of its transcript.
            samples = soxr.resample(samples, len(samples), length)
        return samples if len(samples) == length else np.pad(samples, (0, length))[:length]

    def noises(self) -> list[NDArray[np.float32]]:
        try:
            return [read_audio(self.path / Path(name).name) for name in self.header["noise"]]
        except AudioError as error:
            raise UserError(f"A noise file of {self.path} is lost: {error}. {_FIX}") from error

    def _read(self, shard: int, offset: int, size: int) -> bytes:
        with self._lock:
            if shard not in self._descriptors and len(self._descriptors) < _MAX_OPEN_SHARDS:
                self._descriptors[shard] = os.open(self.path / shard_name(shard), os.O_RDONLY)
        if shard in self._descriptors:
            return os.pread(self._descriptors[shard], size, offset)
        with (self.path / shard_name(shard)).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)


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


def _close_all(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
