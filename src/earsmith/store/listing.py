"""The listing: every row of the corpora in one Arrow table, made before any audio is read."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.corpora.sources import Source
from earsmith.corpora.utterance import Task
from earsmith.text.normalise import Normaliser

CHUNK_ROWS = 20_000
_STRING_COLUMNS = (
    "path",
    "raw_text",
    "split",
    "speaker",
    "age",
    "gender",
    "accent",
    "locale",
    "fault",
    "labelled_by_model",
)
SCHEMA = pa.schema(
    {
        **dict.fromkeys(_STRING_COLUMNS, pa.large_string()),
        "audio": pa.large_binary(),  # A file's name need not be valid Unicode.
        "start": pa.float64(),
        "end": pa.float64(),
        "channel": pa.int32(),
        "parquet_row": pa.int64(),
        "source": pa.int32(),
        "bytes": pa.int64(),
        "modified_ns": pa.int64(),
        "stamp": pa.int64(),
        "is_extra": pa.bool_(),
        "has_text": pa.bool_(),
    }
)


@dataclass(frozen=True)
class Listing:
    """An immutable table of clips. Each step of `prepare` returns a changed copy."""

    sources: Sequence[Source]
    task: Task
    normaliser: Normaliser
    table: pa.Table
    """`SCHEMA`, plus `text` (normalised) and `reason` and `detail` (null unless rejected)."""
    unused: Sequence[str] = ()
    """A sentence on each part of the corpora that is not in the table."""
    included_splits: frozenset[str] = frozenset()
    """The values of a split column whose rows `--include` or `--all-validated` added."""
    share_listed: float | None = None
    """The share of each split that the table holds, if it is a sample of a large corpus."""

    @property
    def is_whole(self) -> bool:
        return self.share_listed is None

    @property
    def can_score_silence(self) -> NDArray[np.bool_]:
        """A mask of the rows where an empty text would say that nothing is spoken."""
        applies = self.task == "transcription" and self.normaliser.version > 1
        return np.array(pc.and_(self.table["has_text"], applies), bool)

    def __len__(self) -> int:
        return len(self.table)

    def values(self, column: str) -> Iterator[Any]:
        return iter_column(self.table[column])

    def transcripts(self, column: Literal["text", "raw_text"] = "text") -> pa.ChunkedArray:
        """Each row's transcript. A label is not a transcript, so its row gives an empty string.

        Rules about spoken text read this, and so need no test of the task.
        """
        if self.task == "transcription":
            return self.table[column]
        return string_column(repeat("", len(self)))

    def array(self, column: str) -> NDArray[Any]:
        return np.array(self.table[column])

    def in_splits(self, *splits: str) -> NDArray[np.bool_]:
        """A mask of the rows that are in any of these splits."""
        return np.array(pc.is_in(self.table["split"], pa.array(splits, pa.large_string())), bool)

    @property
    def usable(self) -> NDArray[np.bool_]:
        """A mask of the rows that have not been rejected."""
        return np.array(self.table["reason"].is_null(), bool)

    @property
    def is_model_labelled(self) -> NDArray[np.bool_]:
        return np.array(pc.not_equal(self.table["labelled_by_model"], ""), bool)

    def filter(self, mask: NDArray[np.bool_]) -> "Listing":
        return self if mask.all() else replace(self, table=self.table.filter(mask))

    def with_column(self, column: str, values: Any) -> "Listing":
        table = self.table.drop_columns([column] if column in self.table.column_names else [])
        return replace(self, table=table.append_column(column, values))

    def with_rejections(self, mask: Any, reason: Any, detail: Any) -> "Listing":
        """Reject the rows of `mask`. A row that is already rejected keeps its first reason.

        `reason` and `detail` are each a string, or a column with one value per row.
        """
        is_new = np.array(mask, bool) & self.usable
        if not is_new.any():
            return self
        reasons = pc.if_else(is_new, reason, self.table["reason"])
        details = pc.if_else(is_new, detail, self.table["detail"])
        return self.with_column("reason", reasons).with_column("detail", details)

    def fingerprint(self, *settings: object) -> str:
        """A hash of the rows and `settings` that does not depend on where the corpus is stored."""
        digest = hashlib.blake2b(json.dumps(settings, sort_keys=True).encode(), digest_size=16)
        columns = ["path", "raw_text", "split", "speaker", "start", "end", "bytes", "reason"]
        columns += ["channel"] * (self.table["channel"].null_count < len(self))
        columns += ["labelled_by_model"] * bool(self.is_model_labelled.any())
        for start in range(0, len(self), CHUNK_ROWS):
            chunk = self.table.select(columns).slice(start, CHUNK_ROWS)
            digest.update(json.dumps(chunk.to_pydict()).encode())
        return digest.hexdigest()


def iter_column(column: pa.ChunkedArray) -> Iterator[Any]:
    """A column's values, without ever holding all of them as Python objects."""
    for chunk in column.chunks:
        for start in range(0, len(chunk), CHUNK_ROWS):
            yield from chunk.slice(start, CHUNK_ROWS).to_pylist()


def string_column(texts: Iterator[str | None]) -> pa.ChunkedArray:
    """Build a column chunk by chunk, without ever holding all of it as Python objects."""
    chunks = iter(lambda: list(islice(texts, CHUNK_ROWS)), [])
    return pa.chunked_array((pa.array(c, pa.large_string()) for c in chunks), pa.large_string())
