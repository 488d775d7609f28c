"""Reading another system's transcripts: a table of a path and a text, or a folder of text files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from earsmith.corpora.columns import find_columns, title_key
from earsmith.corpora.delimited import SEPARATORS, CellSplitter
from earsmith.corpora.json_tables import is_json, json_table, parsed_json
from earsmith.corpora.segments import parse_seconds
from earsmith.corpora.table import Table
from earsmith.corpora.tables import HEADER_SEARCH_LINES, delimited_table, titles_in
from earsmith.corpora.text_files import read_lines
from earsmith.corpora.trees import Folder, is_audio
from earsmith.errors import UserError

# A table often holds the references too, under a title such as `text`, so these come first.
_HYPOTHESIS_TITLES = """
    hypothesis hypotheses hyp hyptext heard predtext pred prediction predictions predicted
    predictedtext predictedlabel predlabel asr asrtext asroutput output recognised recognized
"""
_REFERENCE_TITLES = "said reference references ref reftext truth groundtruth"
_ID_TITLES = "id uttid utteranceid utt utterance key name audioid fileid clipid"


class Row(NamedTuple):
    name: str
    """A clip's path or its id. A segment's may end in @START."""
    text: str
    place: str
    """For messages."""
    start: float | None = None
    reference: str | None = None
    speaker: str = ""


@dataclass(frozen=True)
class Transcripts:
    path: Path
    rows: list[Row]
    titles: tuple[str, ...] = ()
    text_title: str | None = None
    other_texts: tuple[str, ...] = ()
    """The titles of unknown columns that may hold the transcripts instead."""


def read_transcripts(path: Path, language: str | None, column: str | None = None) -> Transcripts:
    """`column` is the title of the hypotheses. `language` decides a legacy encoding."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a table with a path and a text in each row.")
    tree, name = Folder(path, language), os.path.abspath(path)  # noqa: PTH100
    if table := None if path.is_dir() else _titled_table(tree, name, column):
        rows = list(_table_rows(table))
        others = () if column or "reference" in table.columns else _other_texts(table)
        transcripts = Transcripts(path, rows, table.titles, table.title_of("hypothesis"), others)
    elif column:
        raise UserError(f"{path} has no column of paths and one titled {column}. Check --column.")
    else:
        rows = list(_folder_rows(tree, name) if path.is_dir() else _untitled_rows(tree, name))
        transcripts = Transcripts(path, rows)
    if not rows or not (table or any(row.text for row in rows)):
        raise UserError(f"{path} holds no transcripts. Name a table with a path and a text.")
    return transcripts


def _titled_table(tree: Folder, name: str, column: str | None) -> Table | None:
    place = tree.describe(name)
    if is_json(name):
        table = json_table(tree, name)
        titles = table.titles
        if titles == ("id", "value"):  # An object that maps each path to its text.
            column = "value"
        if not (roles := _roles(titles, column, place)):
            raise UserError(f"{place} has no key for the path. Give each row `path` and `text`.")
        return Table(tree, name, table.layout, titles, roles, table.read)
    for above, (number, line) in enumerate(_first_lines(tree, name)):
        for separator in SEPARATORS:
            titles = titles_in(line, separator)
            is_header = len(titles) > 1 and not any(map(is_audio, titles))
            # Further down, a line with one known word is more likely a row than the titles.
            is_header &= not above or sum(map(_is_known_title, titles)) > 1
            if is_header and (roles := _roles(titles, column, place)):
                columns = {"path": roles["name"], "text": roles["hypothesis"]}
                read = delimited_table(tree, name, separator, titles, columns, number).read
                return Table(tree, name, "table", titles, roles, read)
    return None


def _is_known_title(title: str) -> bool:
    known = f"{_HYPOTHESIS_TITLES} {_ID_TITLES}".split()
    return title_key(title) in known or bool(find_columns([title]))


def _roles(titles: Sequence[str], column: str | None, place: str) -> dict[str, int] | None:
    """The position of each field of `Row`. None if no title names the clip."""
    keys, known = list(map(title_key, titles)), find_columns(titles)

    def titled(words: str) -> list[int]:
        return [at for at, key in enumerate(keys) if key in words.split()]

    names = [known["path"]] if "path" in known else titled(_ID_TITLES)
    # A corpus's own titles, such as `sentence`, may stand for either text.
    texts = [at for at, key in enumerate(keys) if find_columns([key]).keys() & {"text", "label"}]
    texts = [at for at in texts if keys[at] not in ("words", "label")] or texts
    if column:
        hypotheses = [at for at, key in enumerate(keys) if key == title_key(column)]
    else:
        hypotheses = titled(_HYPOTHESIS_TITLES) or texts
    if not names:
        return None
    if not hypotheses and not column and len(titles) == 2:
        hypotheses = [1 - names[0]]
    if len(hypotheses) != 1:
        raise UserError(
            f"It is not clear which column of {place} holds the system's transcripts: "
            f"{', '.join(titles[:20])}. Title it `hypothesis`, or name it with --column."
        )
    roles = {"name": names[0], "hypothesis": hypotheses[0]}
    references = titled(_REFERENCE_TITLES) or [at for at in texts if at != hypotheses[0]]
    optional = {
        "reference": references[0] if len(references) == 1 else None,
        "start": known.get("start", known.get("offset")),
        "speaker": known.get("speaker"),
    }
    return roles | {role: at for role, at in optional.items() if at is not None}


def _other_texts(table: Table) -> tuple[str, ...]:
    unknown = {title: at for at, title in enumerate(table.titles) if not _is_known_title(title)}
    unknown.pop(table.title_of("hypothesis"), None)
    return tuple(
        title
        for rows in islice(table.read(unknown), 1)
        for title, cells in rows.cells.items()
        if len(set(cells)) > 1 and 2 * sum(map(_may_be_words, cells)) > len(cells)
    )


def _may_be_words(cell: str) -> bool:
    return " " in cell or cell.isalpha() or not cell.isascii()


def _table_rows(table: Table) -> Iterator[Row]:
    for numbers, cells, faults in table:
        for at, number in enumerate(numbers):
            place = f"{table.place}, line {number}"
            row = {role: _without_formula_guard(column[at]) for role, column in cells.items()}
            if fault := faults.get(at) or (not row["name"] and "it names no clip"):
                raise UserError(f"{place}: {fault}. Mend that row.")
            start = _start_of(row, place)
            speaker = row.get("speaker", "")
            yield Row(row["name"], row["hypothesis"], place, start, row.get("reference"), speaker)


def _start_of(row: Mapping[str, str], place: str) -> float | None:
    try:
        return parse_seconds(row["start"]) if row.get("start") else None
    except ValueError as error:
        raise UserError(f"{place}: {error}. Mend that row.") from error


def _without_formula_guard(cell: str) -> str:
    """Undo `spreadsheet_cell`."""
    return cell[1:] if cell[:1] == "'" and cell[1:2] in tuple('=+-@"') else cell


def _untitled_rows(tree: Folder, name: str) -> Iterator[Row]:
    """Lines of a name and a text, as `transcribe` prints them, or with a space as in Kaldi's."""
    lines = [line for _, line in _first_lines(tree, name)]
    separator = next((one for one in SEPARATORS if _follows_names(one, lines)), " ")
    split = CellSplitter(separator, 2)
    # Sentences differ in their commas, so the same count in each line means further columns.
    has_columns = separator in "\t|" or len({len(split(line)) for line in lines}) == 1 < len(lines)
    for number, line in read_lines(tree, name):
        place = f"{tree.describe(name)}, line {number}"
        if not line.strip(f" {separator}"):
            continue
        cells = line.split(maxsplit=1) if separator == " " else split(line.rstrip(separator))
        if len(cells) > 2 and has_columns:
            raise UserError(
                f"{place} has {len(cells)} cells, so it is not clear which is the transcript. "
                "Add a first line with titles, among them `path` and `hypothesis`."
            )
        yield Row(cells[0].strip(), f"{separator} ".join(cells[1:]).strip(), place)


def _follows_names(separator: str, lines: Sequence[str]) -> bool:
    """Whether it ends the first cell. A comma within a sentence has several words before it."""
    firsts = [line.partition(separator)[0].strip('" ') for line in lines if separator in line]
    names = [first for first in firsts if separator == "\t" or is_audio(first) or " " not in first]
    return 2 * len(names) > len(lines)


def _first_lines(tree: Folder, name: str) -> list[tuple[int, str]]:
    lines = (line for line in read_lines(tree, name, quiet=True) if line[1].strip())
    return list(islice(lines, HEADER_SEARCH_LINES))


def _folder_rows(tree: Folder, name: str) -> Iterator[Row]:
    """A file of JSON has its transcript under `text`, as `transcribe` writes it."""
    for file in sorted(Path(name).rglob("[!.]*.txt")) or sorted(Path(name).rglob("[!.]*.json")):
        text, place = " ".join(line for _, line in read_lines(tree, str(file))), str(file)
        if file.suffix == ".json":
            record = parsed_json(text)
            if not (isinstance(record, dict) and isinstance(record.get("text"), str)):
                raise UserError(f"{tree.describe(place)} has no `text`. Move it out of the folder.")
            text = record["text"]
        yield Row(file.relative_to(name).with_suffix("").as_posix(), text, tree.describe(place))
