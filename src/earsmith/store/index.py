"""Reading a store's index, index.parquet, a column at a time."""

import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from earsmith.checksums import file_checksum
from earsmith.corpora.utterance import SPLITS
from earsmith.remote.places import Place
from earsmith.store.header import StoreHeader, damaged, unreadable

# Every index has these. One with checksums also has the column `checksum`. The column
# `labelled_by_model` is stored only if some clip is model-labelled, and else reads as empty.
COLUMNS = (
    *("path", "split", "text", "speaker", "samples", "raw_text", "start", "age", "gender"),
    *("accent", "source", "shard", "offset", "size", "digest", "key"),
)


class Index:
    """The file is hashed once, before its first column is read. Thread-safe."""

    def __init__(self, path: Path, place: Place, header: StoreHeader) -> None:
        """`place` is where the user knows the file to be."""
        self._path, self._place, self._header = path, place, header
        self._file: pq.ParquetFile | None = None
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._lock = threading.Lock()

    def check(self) -> None:
        self.column("samples")

    def column(self, name: str) -> pa.ChunkedArray:
        if name == "labelled_by_model" and not self._header["model_labelled"]:
            empty = pa.scalar("", pa.large_string())
            return pa.chunked_array([pa.repeat(empty, len(self.column("samples")))])
        with self._lock:
            if name not in self._columns:
                self._check_checksum()
                try:
                    # The file stays open, so that every column is from the one that was hashed.
                    self._file = self._file or pq.ParquetFile(self._path)
                    column = pa.chunked_array([self._file.read([name])[name].combine_chunks()])
                    if not self._header["checksums"]:
                        self._check_values(name, column, self._file.metadata.num_rows)
                except (OSError, KeyError, ValueError, TypeError, pa.ArrowException) as error:
                    raise damaged(self._place, "it cannot be read") from error
                self._columns[name] = column
            return self._columns[name]

    def _check_checksum(self) -> None:
        if self._file is None and (checksums := self._header["checksums"]):
            try:
                found = file_checksum(self._path)
            except OSError as error:
                raise unreadable(self._place, error) from error
            if found != checksums.get(self._path.name):
                raise damaged(self._place, "it fails its checksum")

    def _check_values(self, name: str, column: pa.ChunkedArray, rows: int) -> None:
        """An earlier release's index has no checksum, so only impossible values show damage."""
        column.validate(full=True)
        shard_bytes = self._header["shard_bytes"]
        bounds = {
            "samples": (1, 2**31),
            "source": (0, len(self._header["sources"])),
            "shard": (0, len(shard_bytes)),
            "offset": (1, max(shard_bytes)),
            "size": (1, max(shard_bytes)),
        }
        is_sound = len(column) == rows and (name == "start" or not column.null_count)
        if is_sound and name in bounds:
            least, limit = bounds[name]
            is_sound = least <= pc.min(column).as_py() and pc.max(column).as_py() < limit
        if not is_sound or (name == "split" and set(column.unique().to_pylist()) - set(SPLITS)):
            raise ValueError(f"the column {name} holds impossible values")
