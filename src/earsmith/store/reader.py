"""Reading a store. Lengths and texts come from the index; audio is one read a clip."""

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
import pyarrow.parquet as pq
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE, AudioError, decode, read_audio
from earsmith.corpora.utterance import SPLITS, Task
from earsmith.errors import UserError
from earsmith.files import read_versioned
from earsmith.machine.cores import usable_cores
from earsmith.settings.data import Limit
from earsmith.store.shards import JOURNAL, shard_name
from earsmith.store.subsets import blocked, clip_name, within_limit
from earsmith.text.normalise import Normaliser

STORE_VERSION = 1
HEADER, INDEX, REJECTED = "store.json", "index.parquet", "rejected.tsv"
_OPEN_SHARDS = 256
_FIX = "Copy the store again, or delete it and prepare it anew."


def is_store(path: Path) -> bool:
    """True for an unfinished one too, so that opening it says what is wrong."""
    return (path / HEADER).exists() or (path / JOURNAL).exists()


class Store:
    def __init__(self, path: Path) -> None:
        if not (path / HEADER).exists():
            if (path / JOURNAL).exists():
                raise UserError(
                    f"{path} is not finished. Run its `earsmith prepare` command again."
                )
            raise UserError(
                f"{path} is not a store. Make one with: earsmith prepare CORPUS -o STORE"
            )
        self.path, self.header = path, read_versioned(path / HEADER, "store", STORE_VERSION)
        try:
            self.task: Task = self.header["task"]
            self.normaliser = Normaliser.from_dict(self.header["normaliser"])
            self.fingerprint: str = self.header["fingerprint"]
            sizes = {shard_name(at): size for at, size in enumerate(self.header["shard_bytes"])}
        except (KeyError, TypeError) as error:
            raise UserError(f"{path / HEADER} lacks {error}. {_FIX}") from error
        for name, size in sizes.items():
            if not (path / name).exists() or (path / name).stat().st_size < size:
                raise UserError(f"{path / name} is missing or cut short. {_FIX}")
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._descriptors: dict[int, int] = {}
        self._lock = threading.Lock()
        # Many threads may wait for a disk, but decoders that share a core evict each other.
        self._decoders = threading.Semaphore(usable_cores())
        weakref.finalize(self, _close_all, self._descriptors)

    def column(self, name: str) -> pa.ChunkedArray:
        with self._lock:
            if name not in self._columns:
                try:
                    with pq.ParquetFile(self.path / INDEX) as index:
                        self._columns[name] = pa.chunked_array(
                            [index.read([name])[name].combine_chunks()]
                        )
                except (OSError, KeyError, pa.ArrowException) as error:
                    raise UserError(f"{self.path / INDEX} cannot be read. {_FIX}") from error
            return self._columns[name]

    @cached_property
    def all(self) -> "Clips":
        return Clips(self, np.arange(len(self.column("samples"))))

    def split(self, name: str) -> "Clips":
        return self.all.split(name)

    @cached_property
    def _places(self) -> list[NDArray[np.int64]]:
        return [self.column(name).to_numpy() for name in ("shard", "offset", "size")]

    def audio(self, row: int) -> NDArray[np.float32]:
        """Safe in threads."""
        shard, offset, size = (int(column[row]) for column in self._places)
        data = self._read(shard, offset, size)
        try:
            with self._decoders:
                samples = decode(data)
        except AudioError as error:
            path = self.column("path")[row].as_py()
            raise UserError(
                f"{self.path / shard_name(shard)} is damaged at {path}. {_FIX}"
            ) from error
        # Another build of the decoder may end a compressed clip a few samples sooner or later.
        length = self.column("samples")[row].as_py()
        return samples if len(samples) == length else np.pad(samples, (0, length))[:length]

    def noises(self) -> list[NDArray[np.float32]]:
        try:
            return [read_audio(self.path / Path(name).name) for name in self.header["noise"]]
        except AudioError as error:
            raise UserError(f"A noise file of {self.path} is lost: {error}. {_FIX}") from error

    def _read(self, shard: int, offset: int, size: int) -> bytes:
        with self._lock:
            if shard not in self._descriptors and len(self._descriptors) < _OPEN_SHARDS:
                self._descriptors[shard] = os.open(self.path / shard_name(shard), os.O_RDONLY)
        if shard in self._descriptors:
            return os.pread(self._descriptors[shard], size, offset)
        with (self.path / shard_name(shard)).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)


@dataclass(frozen=True)
class Clips:
    """Some rows of a store, numbered from 0."""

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

    def column(self, name: str) -> pa.ChunkedArray:
        return self.store.column(name).take(self.rows)

    def cell(self, name: str, clip: int) -> Any:
        return self.store.column(name)[int(self.rows[clip])].as_py()

    def name(self, clip: int) -> str:
        """As a blocklist takes it."""
        return clip_name(self.cell("path", clip), self.cell("start", clip))

    def audio(self, clip: int) -> NDArray[np.float32]:
        return self.store.audio(int(self.rows[clip]))

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.int64]) -> "Clips":
        return Clips(self.store, self.rows[chosen])

    def split(self, name: str) -> "Clips":
        return self.take(self._within(name))

    def limited(self, limit: Limit) -> "Clips":
        """The clips that `prepare --limit` would have kept, but by their true lengths."""
        splits, keys = list(map(self._within, SPLITS)), self.column("key").to_numpy()
        return self.take(within_limit(limit, splits, keys, self.samples / SAMPLE_RATE))

    def sampled(self, seconds: float) -> "Clips":
        """A fixed part of about this length."""
        order = np.argsort(self.column("key").to_numpy(), kind="stable")
        starts = np.cumsum(self.samples[order]) - self.samples[order]
        return self.take(np.sort(order[starts < seconds * SAMPLE_RATE]))

    def without(self, blocklist: frozenset[str]) -> "Clips":
        paths, starts = (self.column(name).to_pylist() for name in ("path", "start"))
        return self.take(~blocked(blocklist, paths, starts)[0])

    def _within(self, split: str) -> NDArray[np.bool_]:
        return np.array(pc.equal(self.store.column("split"), split), bool)[self.rows]


def _close_all(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
