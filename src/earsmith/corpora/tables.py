"""Reading the rows of a CSV, TSV or JSON Lines file, as people and spreadsheets save them.

The csv module is not used, because one unbalanced quote, of which Common Voice has many, makes it
swallow the rows that follow. Here a quote counts only if it is closed before the next row begins.
"""

import json
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from earsmith.corpora.text_files import read_lines
from earsmith.corpora.trees import FileTree, is_audio
from earsmith.errors import UserError

# The titles that each column may have, in order of preference.
_COLUMN_TITLES = {
    "path": "audio_filepath wav_filename path file_name filename file_path filepath audio_path "
    "audio_file audio_filename wav_path wav_file audio wav file clip",
    "text": "sentence transcript transcription text normalized_text raw_transcription raw_text wrd",
    "label": "label class keyword",
    "speaker": "client_id speaker speaker_id spk_id spk",
    "split": "split set subset",
    "offset": "offset",
    "start": "start start_time begin",
    "end": "end end_time stop",
    "duration": "duration",
    "age": "age",
    "gender": "gender sex",
    "accent": "accents accent",
    "locale": "locale language lang",
}
_SEPARATORS = "\t,;|"
_HEADER_SEARCH_LINES = 30
_MAX_CELL_LINES = 50
_MAX_JSON_CHARACTERS = 200_000_000
JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".manifest")

NumberedLines = Iterator[tuple[int, str]]


class Row(NamedTuple):
    location: str
    """The file and line, for messages."""
    cells: dict[str, str]
    """Keyed by our column names, the keys of `_COLUMN_TITLES`."""
    fault: str = ""


@dataclass(frozen=True)
class Table:
    tree: FileTree
    name: str
    columns: frozenset[str]
    header: "_Header | None"
    """None for JSON."""

    def __iter__(self) -> Iterator[Row]:
        if self.header is None:
            return _json_rows(self.tree, self.name)
        return self.header.rows(read_lines(self.tree, self.name), self.tree.describe(self.name))


def open_table(tree: FileTree, name: str) -> Table | None:
    """Open a table. Returns None unless it has a path column, and a text or label column."""
    if name.lower().endswith(JSON_SUFFIXES):
        for row in islice(_json_rows(tree, name, quiet=True), _HEADER_SEARCH_LINES):
            if has_required_columns(row.cells):
                return Table(tree, name, frozenset(row.cells), None)
        return None
    non_blank = (line for line in read_lines(tree, name, quiet=True) if line[1].strip())
    header = _find_header(list(islice(non_blank, _HEADER_SEARCH_LINES)), tree.describe(name))
    return Table(tree, name, frozenset(header.column_indexes), header) if header else None


def has_required_columns(columns: Collection[str]) -> bool:
    return "path" in columns and ("text" in columns or "label" in columns)


def text_column_of(columns: Collection[str]) -> str:
    """The column that holds a clip's text: its transcript if there is one, or else its label."""
    return "text" if "text" in columns else "label"


def find_columns(titles: Sequence[str]) -> dict[str, int]:
    """Map our column names to their positions among `titles`."""
    keys = [_title_key(title) for title in titles]
    indexes = {
        column: next((keys.index(key) for key in map(_title_key, names.split()) if key in keys), -1)
        for column, names in _COLUMN_TITLES.items()
    }
    return {column: index for column, index in indexes.items() if index >= 0}


def _title_key(title: str) -> str:
    """Reduce a title so that `Wav Filename`, `wav_filename*` and `wavFilename:` are equal."""
    return re.sub(r"[\W_]+", "", title.lower())


@dataclass(frozen=True)
class _Header:
    """The header line of a CSV or TSV file, and the parser for the rows below it."""

    line: int
    separator: str
    titles: tuple[str, ...]
    column_indexes: dict[str, int]

    def rows(self, lines: NumberedLines, file: str) -> Iterator[Row]:
        lookahead: deque[tuple[int, str]] = deque()
        while line := lookahead.popleft() if lookahead else next(lines, None):
            number, text = line
            if number <= self.line or not text.strip(f'{self.separator}" \t\u00a0'):
                continue
            cells, unclosed = self._split(text)
            if unclosed:
                lookahead.extend(islice(lines, _MAX_CELL_LINES - len(lookahead)))
                cells = self._multiline_cells(text, lookahead) or cells
            if tuple(cell.strip() for cell in cells[: len(self.titles)]) != self.titles:
                yield self._row(cells, f"{file}, line {number}")

    def _split(self, text: str) -> tuple[list[str], bool]:
        """A line's cells, and whether it leaves a quote open."""
        plain = text.split(self.separator)
        if '"' not in text:
            return plain, False
        if self.separator == "\t" and len(plain) == len(self.titles):
            parts = [_split_quoted(cell, "\t") for cell in plain]
            return [cells[0] for cells, _ in parts], parts[-1][1]
        return _split_quoted(text, self.separator)

    def _multiline_cells(self, text: str, lookahead: deque[tuple[int, str]]) -> list[str] | None:
        """The cells of a row that spans lines, or None if its quote is open at the next row."""
        for count, (_, next_line) in enumerate(lookahead, 1):
            if self._starts_row(next_line):
                break
            text = f"{text}\n{next_line}"
            cells, unclosed = _split_quoted(text, self.separator)
            if not unclosed and len(cells) == len(self.titles):
                for _ in range(count):
                    lookahead.popleft()
                return cells
        return None

    def _starts_row(self, text: str) -> bool:
        """Whether a line looks like a new row, and not like the rest of a quoted cell."""
        cells, path_index = _split_quoted(text, self.separator)[0], self.column_indexes["path"]
        if len(cells) < len(self.titles) or re.fullmatch(r'[^"]+"', cells[0]):
            return False
        return is_audio(cells[path_index].strip()) or bool(
            re.fullmatch(r"[\w/-]*\d[\w/-]*", cells[path_index])
        )

    def _row(self, cells: list[str], location: str) -> Row:
        width, fault = len(self.titles), ""
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if (
            len(cells) > width
            and self.column_indexes.get("text") == width - 1
            and self.separator != "\t"
        ):
            cells[width - 1 :] = [self.separator.join(cells[width - 1 :])]
        elif len(cells) > width:
            fault = f"{len(cells)} cells under {width} titles: put quotes round the one that is cut"
        values = {
            column: cells[index].strip()
            for column, index in self.column_indexes.items()
            if index < len(cells)
        }
        return Row(location, values, fault)


def _split_quoted(text: str, separator: str) -> tuple[list[str], bool]:
    """The cells, and whether one of them opens a quote that the text does not close."""
    cell = re.compile(rf' *"((?:[^"]|"")*+)" *(?:([{separator}])|\Z)|([^{separator}]*)(.)?', re.S)
    cells, position, unclosed = [], 0, False
    while match := cell.match(text, position):
        if match[1] is not None:
            cells.append(match[1].replace('""', '"'))
        else:
            cells.append(match[3])
            unclosed |= match[3].lstrip().startswith('"') and match[3].count('"') % 2 == 1
        if not (match[2] or match[4]):
            break
        position = match.end()
    return cells, unclosed


def _find_header(lines: list[tuple[int, str]], file: str) -> _Header | None:
    for number, text in lines:
        for separator in _SEPARATORS:
            titles = [cell.strip() for cell in _split_quoted(text, separator)[0]]
            while titles and not titles[-1]:
                titles.pop()
            column_indexes = find_columns(titles)
            if not has_required_columns(column_indexes):
                continue
            for column in ("path", text_column_of(column_indexes)):
                title = titles[column_indexes[column]]
                if [_title_key(other) for other in titles].count(_title_key(title)) > 1:
                    raise UserError(
                        f"{file}, line {number}, has two columns named {title!r}. Rename one."
                    )
            return _Header(number, separator, tuple(titles), column_indexes)
    # With no header, only a table of exactly a path and a text is unambiguous.
    for separator in _SEPARATORS:
        rows = [_split_quoted(text, separator)[0] for _, text in lines]
        if rows and len(rows[0]) == 2 and all(is_audio(row[0].strip()) for row in rows):
            return _Header(0, separator, ("path", "text"), {"path": 0, "text": 1})
    return None


def _json_rows(tree: FileTree, name: str, quiet: bool = False) -> Iterator[Row]:
    file = tree.describe(name)
    with tree.open(name) as start:
        is_array = start.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"[")
    lines = read_lines(
        tree, name, quiet=quiet, **({"max_characters": _MAX_JSON_CHARACTERS} if is_array else {})
    )
    non_blank = ((number, text) for number, text in lines if text.strip())
    columns: dict[tuple[str, ...], dict[str, int]] = {}
    for number, value in _json_values(non_blank):
        location = f"{file}, line {number}"
        if not isinstance(value, dict):
            yield Row(location, {}, "it is not a JSON object")
            continue
        keys, values = tuple(value), list(value.values())
        column_indexes = columns.get(keys) or columns.setdefault(keys, find_columns(keys))
        yield Row(
            location, {column: cell_text(values[index]) for column, index in column_indexes.items()}
        )


def _json_values(lines: NumberedLines) -> Iterator[tuple[int, object]]:
    """Yield (line number, value) from JSON Lines, an array, or objects that span lines.

    A value that cannot be parsed is yielded as None.
    """
    first = next(lines, None)
    if first is None:
        return
    if not first[1].lstrip().startswith("[") and first[1].strip() != "{":
        for number, text in chain([first], lines):
            try:
                yield number, json.loads(text.strip().rstrip(","), strict=False)
            except (ValueError, RecursionError):
                yield number, None
        return
    whole = "\n".join(text for _, text in chain([first], lines))
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"[\s\[\],]*")
    position, number = 0, first[0]
    while (match := gap.match(whole, position)) and match.end() < len(whole):
        number += whole.count("\n", position, match.end())
        try:
            value, position = decoder.raw_decode(whole, match.end())
        except (ValueError, RecursionError):
            following = whole.find("{", match.end() + 1)
            value, position = None, following if following > 0 else len(whole)
        yield number, value
        number += whole.count("\n", match.end(), position)


def cell_text(value: object) -> str:
    if isinstance(value, dict):  # Hugging Face wraps a clip's path in an object.
        value = value.get("path")
    text = "" if value is None else str(value).strip()
    return text if text.isascii() else text.encode(errors="replace").decode()
