"""Every row of the corpora in one table, before any audio is read."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.console import Status
from earsmith.corpora.layouts import Source
from earsmith.corpora.trees import FileStat
from earsmith.corpora.utterance import Task, Utterance
from earsmith.errors import UserError
from earsmith.settings.data import DataSettings
from earsmith.text.languages import UNKNOWN, base_of, language_code
from earsmith.text.normalise import Normaliser

_CHUNK_ROWS = 20_000
_TEXTS = ("path", "raw_text", "split", "speaker", "age", "gender", "accent", "locale", "fault")
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(_TEXTS, pa.large_string()),
        "audio": pa.large_binary(),  # A file's name need not be valid Unicode.
        "start": pa.float64(),
        "end": pa.float64(),
        "parquet_row": pa.int64(),
        "source": pa.int32(),
        "bytes": pa.int64(),
        "modified_ns": pa.int64(),
        "spare": pa.bool_(),
    }
)


@dataclass(frozen=True)
class Listing:
    sources: Sequence[Source]
    task: Task
    normaliser: Normaliser
    table: pa.Table
    """`_SCHEMA`, and `text` (normalised), `reason` and `detail` (null until a row is rejected)."""

    def __len__(self) -> int:
        return len(self.table)

    def values(self, column: str) -> Iterator[Any]:
        for batch in self.table[column].chunks:
            for start in range(0, len(batch), _CHUNK_ROWS):
                yield from batch.slice(start, _CHUNK_ROWS).to_pylist()

    def array(self, column: str) -> NDArray[Any]:
        return np.array(self.table[column])

    def within(self, *splits: str) -> NDArray[np.bool_]:
        return np.array(pc.is_in(self.table["split"], pa.array(splits, pa.large_string())), bool)

    @property
    def usable(self) -> NDArray[np.bool_]:
        return np.array(self.table["reason"].is_null(), bool)

    def only(self, mask: NDArray[np.bool_]) -> "Listing":
        return self if mask.all() else replace(self, table=self.table.filter(mask))

    def setting(self, column: str, values: Any) -> "Listing":
        table = self.table.drop_columns([column] if column in self.table.column_names else [])
        return replace(self, table=table.append_column(column, values))

    def rejecting(self, mask: Any, reason: Any, detail: Any) -> "Listing":
        """A row keeps the first reason that it was given."""
        fresh, listing = np.array(mask, bool) & self.usable, self
        for column, value in (("reason", reason), ("detail", detail)) if fresh.any() else ():
            listing = listing.setting(column, pc.if_else(fresh, value, self.table[column]))
        return listing

    def fingerprint(self, *more: object) -> str:
        """The same for a corpus wherever it lies, in a folder or in an archive."""
        digest = hashlib.blake2b(json.dumps(more, sort_keys=True).encode(), digest_size=16)
        columns = ["path", "raw_text", "split", "speaker", "start", "end", "bytes", "reason"]
        for start in range(0, len(self), _CHUNK_ROWS):
            chunk = self.table.select(columns).slice(start, _CHUNK_ROWS)
            digest.update(json.dumps(chunk.to_pydict()).encode())
        return digest.hexdigest()


def list_clips(sources: Sequence[Source], settings: DataSettings) -> Listing:
    if len({source.corpus.task for source in sources}) > 1:
        kinds = ", ".join(f"{s.tree.path} ({s.corpus.task})" for s in sources)
        raise UserError(
            f"Labels and transcripts cannot share a store: {kinds}. Prepare them apart."
        )
    with Status() as status:
        tables = [_table_of(s, at, settings.all_validated, status) for at, s in enumerate(sources)]
    if not any(map(len, tables)):
        places = ", ".join(str(source.tree.path) for source in sources)
        raise UserError(f"{places} lists no clips. Check that the corpus was copied whole.")
    language = settings.language or _language(sources, tables)
    normaliser = Normaliser(language, settings.replacements)
    listing = Listing(sources, sources[0].corpus.task, normaliser, pa.concat_tables(tables))
    clean = normaliser if listing.task == "transcription" else _clean_label
    nothing = pa.nulls(len(listing), pa.large_string())
    listing = listing.setting("reason", nothing).setting("detail", nothing)
    listing = listing.setting("text", strings(map(clean, listing.values("raw_text"))))
    table = listing.table
    return (
        listing.rejecting(pc.not_equal(table["fault"], ""), "malformed-row", table["fault"])
        .rejecting(table["audio"].is_null(), "missing-audio", "no such file")
        .rejecting(pc.equal(table["text"], ""), "empty-text", "no word is left after normalising")
    )


def strings(texts: Iterator[str | None]) -> pa.ChunkedArray:
    """A column that is built a chunk at a time, and so never exists as Python objects."""
    chunks = iter(lambda: list(islice(texts, _CHUNK_ROWS)), [])
    return pa.chunked_array((pa.array(c, pa.large_string()) for c in chunks), pa.large_string())


def _clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip()


def _table_of(source: Source, number: int, with_spare: bool, status: Status) -> pa.Table:
    tree, corpus = source.tree, source.corpus
    rows = chain(
        ((utterance, False) for utterance in corpus.utterances),
        ((utterance, True) for utterance in (corpus.extra_train if with_spare else ())),
    )
    batches: list[pa.RecordBatch] = []
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        utterances, spare = zip(*chunk, strict=True)
        columns = dict(zip(Utterance._fields, zip(*utterances, strict=True), strict=True))
        names = columns["audio"]
        facts = [(name and tree.stat(name)) or FileStat(0) for name in names]
        columns["raw_text"] = columns.pop("text")
        for column in ("path", "raw_text", "speaker", "fault"):
            columns[column] = tuple(map(_printable, columns[column]))
        more = {
            "audio": [name and name.encode(errors="surrogateescape") for name in names],
            "source": [number] * len(chunk),
            "bytes": [fact.size for fact in facts],
            "modified_ns": [fact.modified_ns for fact in facts],
            "spare": spare,
        }
        batches.append(pa.RecordBatch.from_pydict({**columns, **more}, _SCHEMA))
        if status.due:
            status.show(0, f"Listing {tree.path}: {sum(map(len, batches)):,} clips")
    return pa.Table.from_batches(batches, _SCHEMA)


def _printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _language(sources: Sequence[Source], tables: Sequence[pa.Table]) -> str:
    languages: dict[str, str] = {}
    for source, table in zip(sources, tables, strict=True):
        locales = Counter(filter(None, table["locale"].slice(0, _CHUNK_ROWS).to_pylist()))
        name = locales.most_common(1)[0][0] if locales else source.corpus.language
        try:
            code = language_code(name or UNKNOWN)
        except UserError:
            continue
        if code != UNKNOWN:
            languages[str(source.tree.path)] = code
    if len(set(map(base_of, languages.values()))) > 1:
        listed = ", ".join(f"{path} is {code}" for path, code in languages.items())
        raise UserError(
            f"The corpora are in different languages: {listed}. To merge them all the same, say "
            "whose rules for case and numbers apply, with --language."
        )
    return next(iter(languages.values()), UNKNOWN)
