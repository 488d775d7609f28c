"""Reading the rows of corpora into a listing."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.console import Status
from earsmith.corpora.sources import Source
from earsmith.corpora.trees import FileStat
from earsmith.corpora.utterance import ABSENT, SPLITS, Utterance
from earsmith.errors import UserError
from earsmith.settings.data import DataSettings
from earsmith.store.listing import CHUNK_ROWS, SCHEMA, Listing, string_column
from earsmith.store.unused import parts_of, spare_splits
from earsmith.text.languages import UNKNOWN, base_of, language_code, language_named
from earsmith.text.normalise import NORMALISER_VERSION, Normaliser

# A held-out split of this many clips and no transcript at all has had its transcripts withheld.
_WITHHELD_CLIPS = 10


class SourceRows(NamedTuple):
    table: pa.Table
    """In the listing's `SCHEMA`."""
    unused: list[str]
    included_splits: list[str]


def list_clips(
    sources: Sequence[Source], settings: DataSettings, version: int = NORMALISER_VERSION
) -> Listing:
    """List the corpora's rows, normalise their text, and reject the rows that are incomplete.

    `version` is the normaliser's. Version 1 also keeps that release's choice of clips, so that an
    older store is still recognised, and an older model is still scored on clips it never saw.
    """
    rows = []
    with Status() as status:
        for number, source in enumerate(sources):
            parts = parts_of(source, settings)
            tables = [table_of(source, number, *part, status) for part in parts]
            source_rows = _without_spare_rows(pa.concat_tables(tables), settings, version)
            rows.append(_with_model_labels_in_train(source_rows))
    return listing_of(sources, rows, settings, version)


def listing_of(
    sources: Sequence[Source], rows: Sequence[SourceRows], settings: DataSettings, version: int
) -> Listing:
    tables = [source_rows.table for source_rows in rows]
    unused = [sentence for source_rows in rows for sentence in source_rows.unused]
    if not any(map(len, tables)):
        places = ", ".join(str(source.tree.path) for source in sources)
        extras = [extra.name for source in sources for extra in source.corpus.extras]
        fix = f"Name another part with --include {extras[0]}." if extras else ""
        fix = " ".join(unused) or fix or "Check that the corpus was copied whole."
        raise UserError(f"{places} lists no clips. {fix}")
    normaliser = Normaliser(
        settings.language or _common_language(sources, tables, version),
        settings.replacements,
        keep_vowel_marks=settings.keep_vowel_marks,
        version=version,
    )
    task, table = sources[0].corpus.task, pa.concat_tables(tables)
    included = frozenset(name for source_rows in rows for name in source_rows.included_splits)
    return with_texts(Listing(sources, task, normaliser, table, unused, included))


def with_texts(listing: Listing) -> Listing:
    """Normalise the raw texts, and decide anew which rows are incomplete."""
    normalise = listing.normaliser if listing.task == "transcription" else clean_label
    nulls = pa.nulls(len(listing), pa.large_string())
    listing = listing.with_column("reason", nulls).with_column("detail", nulls)
    listing = listing.with_column("text", string_column(map(normalise, listing.values("raw_text"))))
    table = listing.table
    is_empty = np.array(pc.equal(table["text"], ""), bool)
    for split in ("dev", "test"):
        in_split = listing.in_splits(split)
        if in_split.sum() < _WITHHELD_CLIPS or not is_empty[in_split].all():
            is_empty &= ~(in_split & listing.can_score_silence)
    return (
        listing.with_rejections(pc.not_equal(table["fault"], ""), "malformed-row", table["fault"])
        .with_rejections(table["audio"].is_null(), "missing-audio", "no such file")
        .with_rejections(is_empty, "empty-text", "no word is left after normalising")
    )


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip()


def in_chunks(utterances: Iterable[Utterance], rows: int = CHUNK_ROWS) -> Iterator[list[Utterance]]:
    remaining = iter(utterances)
    return iter(lambda: list(islice(remaining, rows)), [])


def table_of(
    source: Source, number: int, utterances: Iterable[Utterance], is_extra: bool, status: Status
) -> pa.Table:
    """Look for each utterance's audio. `number` is the source's place among those named."""
    tree, batches = source.tree, []
    for chunk in in_chunks(utterances):
        columns = dict(zip(Utterance._fields, zip(*chunk, strict=True), strict=True))
        names = [row.find_audio() for row in chunk]
        stats = [(name and tree.stat(name)) or FileStat(0) for name in names]
        columns["raw_text"] = columns.pop("text")
        for column in ("path", "raw_text", "speaker", "fault", "labelled_by_model"):
            columns[column] = tuple(map(_printable, columns[column]))
        added_columns = {
            "audio": [name and name.encode(errors="surrogateescape") for name in names],
            "source": [number] * len(chunk),
            "bytes": [stat.size for stat in stats],
            "modified_ns": [stat.modified_ns for stat in stats],
            "stamp": [stat.stamp for stat in stats],
            "is_extra": [is_extra] * len(chunk),
            "has_text": [row.text is not ABSENT for row in chunk],
        }
        if is_extra:
            added_columns["split"] = [None] * len(chunk)
        batches.append(pa.RecordBatch.from_pydict({**columns, **added_columns}, SCHEMA))
        if status.due:
            status.show(0, f"Listing {tree.path}: {sum(map(len, batches)):,} clips")
    return pa.Table.from_batches(batches, SCHEMA)


def _without_spare_rows(table: pa.Table, settings: DataSettings, version: int) -> SourceRows:
    """Leave out the rows whose split is none of ours, unless --include names it."""
    counts = {c["values"]: c["counts"] for c in table["split"].value_counts().to_pylist()}
    spare = spare_splits(counts if version > 1 else {}, settings)

    def is_in(names: Iterable[str]) -> pa.ChunkedArray:
        return pc.is_in(table["split"], pa.array(names, pa.large_string()))

    is_left_out = is_in(spare.left_out)
    changed = {
        "is_extra": pc.or_(table["is_extra"], is_in(spare.included)),
        "split": pc.if_else(is_in(SPLITS), table["split"], None),
    }
    for name, column in changed.items():
        table = table.set_column(table.column_names.index(name), name, column)
    kept = table.filter(pc.invert(is_left_out)) if spare.left_out else table
    return SourceRows(kept, spare.notes, spare.included)


def _with_model_labels_in_train(rows: SourceRows) -> SourceRows:
    """A score against a model's transcripts would only measure agreement with that model."""
    table = rows.table
    is_held_out = pc.is_in(table["split"], pa.array(["dev", "test"], pa.large_string()))
    is_moved = pc.and_(is_held_out, pc.not_equal(table["labelled_by_model"], ""))
    if not (count := pc.sum(is_moved).as_py()):
        return rows
    splits = pc.if_else(is_moved, "train", table["split"])
    sentence = f"{count:,} model-labelled row(s) of dev or test are moved to train."
    return rows._replace(
        table=table.set_column(table.column_names.index("split"), "split", splits),
        unused=[*rows.unused, sentence],
    )


def _printable(text: str) -> str:
    """Escape the surrogates of an undecodable file name, which Arrow would refuse."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _common_language(sources: Sequence[Source], tables: Sequence[pa.Table], version: int) -> str:
    """The language that the corpora state, by their locale column or else by their layout."""
    languages: dict[str, str] = {}
    for source, table in zip(sources, tables, strict=True):
        locales = Counter(filter(None, table["locale"].slice(0, CHUNK_ROWS).to_pylist()))
        name = locales.most_common(1)[0][0] if locales else source.corpus.language
        try:
            code = language_code(name or UNKNOWN)
        except UserError:
            continue
        if code != UNKNOWN:
            languages[str(source.tree.path)] = code
        shares = table["locale"].value_counts().to_pylist() if version > 1 else []
        names = [share["values"] for share in shares if 20 * share["counts"] >= len(table)]
        if len(set(map(language_named, names)) - {None}) > 1:
            raise UserError(
                f"{source.tree.path} has rows in several languages: {', '.join(names)}. To use "
                "them all, say whose rules for case and numbers apply, with --language."
            )
    if len(set(map(base_of, languages.values()))) > 1:
        described = ", ".join(f"{path} is {code}" for path, code in languages.items())
        raise UserError(
            f"The corpora are in different languages: {described}. To merge them all the same, say "
            "whose rules for case and numbers apply, with --language."
        )
    return next(iter(languages.values()), UNKNOWN)
