"""Rows of a CSV, TSV or JSON Lines file, as people and spreadsheets save them.

The csv module is not used. One unbalanced quote, which Common Voice has in plenty, makes it swallow
the rows that follow. Here a quote counts only if it closes, and a row never takes in another row.
"""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from earsmith.corpora.lines import read_lines
from earsmith.corpora.trees import Tree, is_audio
from earsmith.errors import UserError

# The names that each column goes by, the likeliest first.
_NAMES = {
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
_HEADER_LINES = 30
_CELL_LINES = 50
_MAX_JSON_CHARACTERS = 200_000_000
JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".manifest")

Lines = Iterator[tuple[int, str]]


class Row(NamedTuple):
    place: str
    cells: dict[str, str]
    """By the keys of `_NAMES`."""
    fault: str = ""


@dataclass(frozen=True)
class Table:
    tree: Tree
    name: str
    columns: frozenset[str]
    header: "_Header | None"
    """None for JSON."""

    def __iter__(self) -> Iterator[Row]:
        if self.header is None:
            return _json_rows(self.tree, self.name)
        return self.header.rows(read_lines(self.tree, self.name), self.tree.place(self.name))


def open_table(tree: Tree, name: str) -> Table | None:
    """None unless the file has a column of paths and one of transcripts or labels."""
    if name.lower().endswith(JSON_SUFFIXES):
        for row in islice(_json_rows(tree, name, quiet=True), _HEADER_LINES):
            if is_usable(list(row.cells)):
                return Table(tree, name, frozenset(row.cells), None)
        return None
    filled = (line for line in read_lines(tree, name, quiet=True) if line[1].strip())
    header = _find_header(list(islice(filled, _HEADER_LINES)), tree.place(name))
    return Table(tree, name, frozenset(header.places), header) if header else None


def is_usable(columns: Sequence[str]) -> bool:
    return "path" in columns and ("text" in columns or "label" in columns)


def find_columns(titles: Sequence[str]) -> dict[str, int]:
    keys = [_key(title) for title in titles]
    found = {
        column: next((keys.index(key) for key in map(_key, names.split()) if key in keys), -1)
        for column, names in _NAMES.items()
    }
    return {column: place for column, place in found.items() if place >= 0}


def _key(title: str) -> str:
    """`Wav Filename`, `wav_filename*` and `wavFilename:` are one name."""
    return re.sub(r"[\W_]+", "", title.lower())


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    titles: tuple[str, ...]
    places: dict[str, int]

    def rows(self, lines: Lines, file: str) -> Iterator[Row]:
        ahead: deque[tuple[int, str]] = deque()
        while line := ahead.popleft() if ahead else next(lines, None):
            number, text = line
            if number <= self.line or not text.strip(f'{self.separator}" \t\u00a0'):
                continue
            cells, unclosed = self._split(text)
            if unclosed:
                ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
                cells = self._with_line_breaks(text, ahead) or cells
            if tuple(cell.strip() for cell in cells[: len(self.titles)]) != self.titles:
                yield self._row(cells, f"{file}, line {number}")

    def _split(self, text: str) -> tuple[list[str], bool]:
        plain = text.split(self.separator)
        if '"' not in text:
            return plain, False
        if self.separator == "\t" and len(plain) == len(self.titles):
            parts = [_split_quoted(cell, "\t") for cell in plain]
            return [cells[0] for cells, _ in parts], parts[-1][1]
        return _split_quoted(text, self.separator)

    def _with_line_breaks(self, text: str, ahead: deque[tuple[int, str]]) -> list[str] | None:
        """The row's cells, if its open quote closes before the next row begins."""
        for count, (_, more) in enumerate(ahead, 1):
            if self._is_row(more):
                break
            text = f"{text}\n{more}"
            cells, unclosed = _split_quoted(text, self.separator)
            if not unclosed and len(cells) == len(self.titles):
                for _ in range(count):
                    ahead.popleft()
                return cells
        return None

    def _is_row(self, text: str) -> bool:
        cells, at = _split_quoted(text, self.separator)[0], self.places["path"]
        if len(cells) < len(self.titles) or re.fullmatch(r'[^"]+"', cells[0]):
            return False
        return is_audio(cells[at].strip()) or bool(re.fullmatch(r"[\w/-]*\d[\w/-]*", cells[at]))

    def _row(self, cells: list[str], place: str) -> Row:
        width, fault = len(self.titles), ""
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) > width and self.places.get("text") == width - 1 and self.separator != "\t":
            cells[width - 1 :] = [self.separator.join(cells[width - 1 :])]
        elif len(cells) > width:
            fault = f"{len(cells)} cells under {width} titles: put quotes round the one that is cut"
        values = {
            column: cells[at].strip() for column, at in self.places.items() if at < len(cells)
        }
        return Row(place, values, fault)


def _split_quoted(text: str, separator: str) -> tuple[list[str], bool]:
    """The cells, and whether one of them opens a quote that the text does not close."""
    cell = re.compile(rf' *"((?:[^"]|"")*+)" *(?:([{separator}])|\Z)|([^{separator}]*)(.)?', re.S)
    cells, at, unclosed = [], 0, False
    while found := cell.match(text, at):
        if found[1] is not None:
            cells.append(found[1].replace('""', '"'))
        else:
            cells.append(found[3])
            unclosed |= found[3].lstrip().startswith('"') and found[3].count('"') % 2 == 1
        if not (found[2] or found[4]):
            break
        at = found.end()
    return cells, unclosed


def _find_header(lines: list[tuple[int, str]], file: str) -> _Header | None:
    for number, text in lines:
        for separator in _SEPARATORS:
            titles = [cell.strip() for cell in _split_quoted(text, separator)[0]]
            while titles and not titles[-1]:
                titles.pop()
            places = find_columns(titles)
            if not is_usable(list(places)):
                continue
            for column in ("path", "text" if "text" in places else "label"):
                title = titles[places[column]]
                if [_key(other) for other in titles].count(_key(title)) > 1:
                    raise UserError(
                        f"{file}, line {number}, has two columns named {title!r}. Rename one."
                    )
            return _Header(number, separator, tuple(titles), places)
    for separator in _SEPARATORS:  # Without titles, only a path and a text are beyond doubt.
        rows = [_split_quoted(text, separator)[0] for _, text in lines]
        if rows and len(rows[0]) == 2 and all(is_audio(row[0].strip()) for row in rows):
            return _Header(0, separator, ("path", "text"), {"path": 0, "text": 1})
    return None


def _json_rows(tree: Tree, name: str, quiet: bool = False) -> Iterator[Row]:
    file = tree.place(name)
    with tree.open(name) as start:
        is_array = start.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"[")
    lines = read_lines(
        tree, name, quiet=quiet, **({"limit": _MAX_JSON_CHARACTERS} if is_array else {})
    )
    filled = ((number, text) for number, text in lines if text.strip())
    columns: dict[tuple[str, ...], dict[str, int]] = {}
    for number, value in _json_values(filled):
        place = f"{file}, line {number}"
        if not isinstance(value, dict):
            yield Row(place, {}, "it is not a JSON object")
            continue
        keys, values = tuple(value), list(value.values())
        places = columns.get(keys) or columns.setdefault(keys, find_columns(keys))
        yield Row(place, {column: cell_text(values[at]) for column, at in places.items()})


def _json_values(lines: Lines) -> Iterator[tuple[int, object]]:
    """One value a line, or else the items of an array or of objects spread over many lines."""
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
    at, number = 0, first[0]
    while (found := gap.match(whole, at)) and found.end() < len(whole):
        number += whole.count("\n", at, found.end())
        try:
            value, at = decoder.raw_decode(whole, found.end())
        except (ValueError, RecursionError):
            following = whole.find("{", found.end() + 1)
            value, at = None, following if following > 0 else len(whole)
        yield number, value
        number += whole.count("\n", found.end(), at)


def cell_text(value: object) -> str:
    if isinstance(value, dict):  # Hugging Face wraps a clip's path in an object.
        value = value.get("path")
    text = "" if value is None else str(value).strip()
    return text if text.isascii() else text.encode(errors="replace").decode()
