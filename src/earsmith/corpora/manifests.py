"""Tables of paths and transcripts: NeMo, DeepSpeech, Hugging Face audio folders, any CSV or TSV."""

import math
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from earsmith.console import note
from earsmith.corpora.paths import PROBED_PATHS, Locator
from earsmith.corpora.tables import JSON_SUFFIXES, Row, Table, open_table
from earsmith.corpora.trees import Tree
from earsmith.corpora.utterance import SPLITS, Corpus, Utterance, split_below, split_named
from earsmith.errors import UserError


def read(tree: Tree, folder: str) -> Corpus | None:
    names = [
        posixpath.join(folder, name)
        for name in tree.children(folder).files
        if name.lower().endswith((".csv", ".tsv", *JSON_SUFFIXES))
    ]
    tables: list[Table] = []
    faults: dict[str, UserError] = {}
    for name in names:
        try:
            tables += filter(None, [open_table(tree, name)])
        except UserError as error:
            faults[name] = error
    for name, fault in faults.items():  # Beside sound tables, it may be any other kind of file.
        if not tables or split_named(name):
            raise fault
    if not tables:
        return None
    chosen = [table for split in SPLITS for table in _tables_of(split, tables)]
    if not chosen and len(tables) > 1:
        listed = ", ".join(posixpath.basename(table.name) for table in tables[:6])
        raise UserError(
            f"{tree.place(folder)} holds several tables of clips ({listed}), and none is named "
            "for a split. Name the ones to use, in place of the folder."
        )
    return of_tables(
        chosen or tables, [name for name in names if _is_passed_over(name, tables, chosen)]
    )


def _is_passed_over(name: str, tables: list[Table], chosen: list[Table]) -> bool:
    if any(table.name == name for table in chosen or tables):
        return False
    return bool(split_named(name)) or any(table.name == name for table in tables)


def _tables_of(split: str, tables: list[Table]) -> list[Table]:
    """`train.csv` if it is there, since `train-all.csv` beside it would repeat its clips."""
    named = [table for table in tables if split_named(table.name) == split]
    plain = [t for t in named if posixpath.basename(t.name).partition(".")[0].isalpha()]
    return plain[:1] or named


def of_tables(tables: Sequence[Table], passed_over: Sequence[str] = ()) -> Corpus:
    def every_row() -> Iterator[Utterance]:
        for name in passed_over:
            note(f"note: {tables[0].tree.place(name)} is not read. Name it to add it.")
        for table in tables:
            yield from utterances_of(table, split_named(table.name))

    layout = "JSON manifest" if tables[0].header is None else "table"
    has_text = any("text" in table.columns for table in tables)
    return Corpus(layout, every_row(), "transcription" if has_text else "classification")


def utterances_of(table: Table, split: str | None) -> Iterator[Utterance]:
    rows = iter(table)
    first = list(islice(rows, PROBED_PATHS))
    locate = Locator(table.tree, table.name, (row.cells.get("path", "") for row in first))
    text_column = "text" if "text" in table.columns else "label"
    # One metadata file may serve all of a Hugging Face audio folder, with a folder a split.
    by_folder = posixpath.basename(table.name).lower().startswith("metadata.")
    for row in chain(first, rows):
        path = row.cells.get("path", "")
        own = split_below("/", f"/{posixpath.dirname(path)}") if by_folder else None
        yield utterance_of(row, locate(path), text_column, split or own)


def utterance_of(row: Row, audio: str | None, text_column: str, split: str | None) -> Utterance:
    cells, fault = row.cells, row.fault
    start = end = None
    try:
        start, end = _span(cells)
    except ValueError as error:
        fault = fault or str(error)
    if not cells.get("path"):
        fault = fault or "it names no audio file"
    if named := cells.get("split"):
        split = split_named(named) or split
    return Utterance(
        path=cells.get("path", ""),
        audio=audio,
        text=cells.get(text_column, ""),
        split=split,
        speaker=cells.get("speaker", ""),
        start=start,
        end=end,
        age=cells.get("age", ""),
        gender=cells.get("gender", ""),
        accent=cells.get("accent", ""),
        locale=cells.get("locale", ""),
        fault=f"{row.place}: {fault}" if fault else "",
    )


def _span(cells: dict[str, str]) -> tuple[float | None, float | None]:
    """A duration counts only beside a start. Otherwise the length comes from decoding."""
    if not (first := cells.get("offset") or cells.get("start")):
        if cells.get("end") and "start" in cells:
            raise ValueError("it has an end, but no start")
        return None, None
    start = seconds_of(first)
    if cells.get("end"):
        return start, seconds_of(cells["end"])
    return start, start + seconds_of(cells["duration"]) if cells.get("duration") else None


def seconds_of(text: str) -> float:
    """`12.5`, `12,5` or `0:00:12.5`. Of two kinds of mark, as in `1,250.5`, the last is decimal."""
    plain = re.sub(
        r"(?<=\d)(?:\s|,(?=\d{3}\.)|\.(?=\d{3},))(?=\d{3})", "", unicodedata.normalize("NFKC", text)
    )
    try:
        parts = [float(part) for part in plain.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    if len(parts) > 3 or not all(0 <= part < 1e9 for part in parts):
        raise ValueError(f"{text[:40]!r} is not a time in seconds")
    return float(sum(part * 60**power for power, part in enumerate(reversed(parts))))
