"""Hugging Face Parquet files, with the audio inside them or named by path."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from earsmith.corpora.manifests import utterance_of
from earsmith.corpora.paths import PROBED_PATHS, Locator
from earsmith.corpora.tables import Row, cell_text, find_columns, is_usable
from earsmith.corpora.trees import Tree
from earsmith.corpora.utterance import Corpus, Utterance, split_named
from earsmith.errors import UserError

_BATCH_ROWS = 16


def read(tree: Tree, folder: str) -> Corpus | None:
    names = [name for name in tree.children(folder).files if name.lower().endswith(".parquet")]
    return of_files(tree, [posixpath.join(folder, name) for name in names]) if names else None


def of_files(tree: Tree, names: Sequence[str]) -> Corpus | None:
    with _opened(tree, names[0]) as file:
        columns = _columns(file.schema_arrow)
    if not is_usable(list(columns)):
        return None
    rows = chain.from_iterable(_utterances(tree, name) for name in names)
    return Corpus("Parquet", rows, "transcription" if "text" in columns else "classification")


def embedded_audio(tree: Tree, name: str, items: set[int]) -> Iterator[tuple[int, bytes]]:
    """The audio of these rows, in order. Row groups that hold none of them are not read."""
    with _opened(tree, name) as file:
        column, item = f"{_audio_column(file.schema_arrow)}.bytes", 0
        for group in range(file.num_row_groups):
            end = item + file.metadata.row_group(group).num_rows
            if not items.isdisjoint(range(item, end)):
                for batch in file.iter_batches(_BATCH_ROWS, [group], [column], use_threads=False):
                    for clip in batch.column(0):
                        if item in items:
                            yield item, (clip.as_py() or {}).get("bytes") or b""
                        item += 1
            item = end


@contextmanager
def _opened(tree: Tree, name: str) -> Iterator[Any]:
    try:
        with tree.open(name) as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowException as error:
        raise UserError(
            f"{tree.place(name)} cannot be read as Parquet ({error}). Download it again."
        ) from error


def _audio_column(schema: pa.Schema) -> str | None:
    for field in schema:
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return str(field.name)
    return None


def _columns(schema: pa.Schema) -> dict[str, str]:
    columns = {column: schema.names[at] for column, at in find_columns(schema.names).items()}
    if audio := _audio_column(schema):
        columns["path"] = audio
        for column in ("offset", "start", "end"):  # They tell where the clip was cut from.
            columns.pop(column, None)
    return columns


def _utterances(tree: Tree, name: str) -> Iterator[Utterance]:
    with _opened(tree, name) as file:
        schema = file.schema_arrow
        columns, audio = _columns(schema), _audio_column(schema)
        if not is_usable(list(columns)):
            raise UserError(f"{tree.place(name)} has no audio and text columns. Move it away.")
        wanted = [f"{title}.path" if title == audio else title for title in columns.values()]
        records = file.read(wanted).to_pylist()
        embedded = audio is not None and _holds_bytes(file, audio)
    labels = _label_names(schema, columns.get("label", ""))
    paths = (cell_text(record.get(columns["path"])) for record in records[:PROBED_PATHS])
    locate = Locator(tree, name, paths)
    text_column, base = "text" if "text" in columns else "label", posixpath.basename(name)
    for item, record in enumerate(records):
        cells = {column: cell_text(record.get(title)) for column, title in columns.items()}
        if labels:
            cells["label"] = labels.get(cells["label"], "")
        if embedded:
            cells["path"] = cells["path"] or f"{base}#{item}"
        row = Row(f"{tree.place(name)}, row {item + 1}", cells)
        found = name if embedded else locate(cells["path"])
        utterance = utterance_of(row, found, text_column, split_named(base))
        yield utterance._replace(item=item) if embedded else utterance


def _holds_bytes(file: Any, audio: str) -> bool:
    first = next(file.iter_batches(_BATCH_ROWS, columns=[f"{audio}.bytes"]), None)
    return first is not None and any((clip or {}).get("bytes") for clip in first[0].to_pylist())


def _label_names(schema: pa.Schema, title: str) -> dict[str, str]:
    """Hugging Face stores a class as a number, and the names in the file's metadata."""
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][title]["names"]
        return {str(number): str(name) for number, name in enumerate(names)}
    except (KeyError, TypeError, ValueError):
        return {}
