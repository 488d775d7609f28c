"""From a table's rows to utterances."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, repeat

from earsmith.corpora.columns import TIME_COLUMNS, text_column_of, title_key
from earsmith.corpora.parts import split_among_siblings, split_of_place
from earsmith.corpora.paths import PROBED_PATHS, AudioLocator
from earsmith.corpora.segments import SegmentTimes, channel_numbers, check_no_part_is_meant
from earsmith.corpora.table import Rows, Table
from earsmith.corpora.utterance import (
    Extra,
    Locator,
    Rereadable,
    Task,
    Utterance,
    split_in_path,
    split_named,
)

# This skips the keyword handling of a named tuple, which would double the cost of a row.
_new_utterance = partial(tuple.__new__, Utterance)
# These are how spreadsheets, R and pandas write a cell that is empty or false.
_NO_MODEL = {"", "0", "0.0", "false", "no", "none", "null", "na", "n/a", "nan", "<na>", "-"}
_SOME_MODEL = {"1", "1.0", "true", "yes"}
# An id says nothing about a clip, and `align` and `label` have already applied the confidence.
_UNREMARKED_TITLES = ("", "id", "confidence")


@lru_cache(maxsize=1024)
def model_named(cell: str) -> str:
    """The model that a cell of `labelled_by_model` names, or "" if it marks nothing."""
    if cell.lower() in _SOME_MODEL:
        return "an unnamed model"
    return "" if cell.lower() in _NO_MODEL else cell


def task_of(roles: Collection[str]) -> Task:
    """A table's task. Transcripts take precedence over labels if it has both."""
    return "transcription" if "text" in roles else "classification"


def utterances_of(
    table: Table, split: str | None, locate: Locator | None = None
) -> Iterator[Utterance]:
    """`split` is the one that the table's name gives. A split column comes before it."""
    return chain.from_iterable(_batches(table, split, locate))


def _batches(
    table: Table, split: str | None, locate: Locator | None
) -> Iterator[Iterable[Utterance]]:
    times: SegmentTimes | None = None
    channels: dict[str, int | None] | None = None
    is_first = True
    for rows in table:
        if not rows.numbers:
            continue
        cells, paths = rows.cells, rows.cells["path"]
        if is_first:
            check_no_part_is_meant(table, rows)
            is_first = False
        locate = locate or AudioLocator(table.tree, table.name, paths[:PROBED_PATHS])
        fields: dict[str, Iterable[object]] = {
            "path": paths,
            "audio": repeat(locate),
            "text": cells[text_column_of(table.columns)],
            "split": _splits(table, rows, split, locate),
        }
        for role in ("speaker", "age", "gender", "accent", "locale"):
            fields[role] = cells.get(role) or repeat("")
        fields["labelled_by_model"] = (
            map(model_named, cells["labelled_by_model"]) if "labelled_by_model" in cells else ()
        )
        if cells.keys() & TIME_COLUMNS:
            times = times or SegmentTimes(table, rows, locate)
            fields["start"], fields["end"] = zip(*times(rows), strict=True)
        if "channel" in cells:
            channels = channel_numbers(table, rows, locate) if channels is None else channels
            fields["channel"] = map(channels.get, cells["channel"])
            for at, cell in enumerate(cells["channel"] if channels else ()):
                if cell not in channels:
                    rows.faults.setdefault(at, f"{cell[:40]!r} is not a channel, such as 0 or B")
        fields["fault"] = _faults(table, rows)
        defaults = Utterance._field_defaults
        columns = [fields.get(name) or repeat(defaults[name]) for name in Utterance._fields]
        yield map(_new_utterance, zip(*columns, strict=False))


def _splits(table: Table, rows: Rows, split: str | None, locate: Locator) -> Iterable[str | None]:
    splits: Iterable[str | None] = repeat(split)
    paths, tree = rows.cells["path"], table.tree
    # A survey of a large corpus cannot look for every clip.
    probed = map(
        locate, (paths[0], paths[len(paths) // 2], paths[-1]) if tree.is_sampled else paths
    )
    if not split and "split" not in tree.column_titles:
        # In a Hugging Face audio folder, one metadata file may cover a folder for each split.
        if posixpath.basename(table.name).lower().startswith("metadata.") and "/" in paths[0]:
            splits = (_split_of_folder(path.rpartition("/")[0]) for path in paths)
        elif "split" not in rows.cells and (root := _root_of_split_folders(table, probed)):
            folders = ((locate(path) or "").rpartition("/")[0] for path in paths)
            splits = [split_of_place(tree, root, folder) for folder in folders]
    if cells := rows.cells.get("split"):
        return [
            _split_named(cell) or otherwise or cell.lower()
            for cell, otherwise in zip(cells, splits, strict=False)
        ]
    return splits


def _root_of_split_folders(table: Table, audio: Iterable[str | None]) -> str | None:
    """The folder that has a folder per split, if this audio lies in one and the table in none."""
    tree = table.tree
    root = posixpath.dirname(tree.root) if tree.stat(tree.root) else tree.root
    for folder in dict.fromkeys(map(posixpath.dirname, filter(None, audio))):
        while folder.startswith(f"{root.rstrip('/')}/") and folder != root:
            if not table.name.startswith(f"{folder}/") and split_among_siblings(tree, folder):
                return posixpath.dirname(folder)
            folder = posixpath.dirname(folder)
    return None


_split_named = lru_cache(maxsize=1024)(split_named)


@lru_cache(maxsize=1024)
def _split_of_folder(folder: str) -> str | None:
    return split_in_path("/", f"/{folder}")


def _faults(table: Table, rows: Rows) -> list[str]:
    faults, paths = [""] * len(rows.numbers), rows.cells["path"]
    nameless = [at for at, path in enumerate(paths) if not path] if "" in paths else []
    for at, fault in (dict.fromkeys(nameless, "it names no audio file") | rows.faults).items():
        faults[at] = f"{table.place}, {table.row_word} {rows.numbers[at]}: {fault}"
    return faults


def extra_of(table: Table, locate: Locator | None = None) -> Extra:
    """A table as a part of its corpus that --include takes, by its name without the suffix."""
    name = posixpath.basename(table.name)
    return Extra(
        name.partition(".")[0].lower(),
        name,
        Rereadable(partial(utterances_of, table, None, locate)),
        table.count_rows,
    )


def unused_columns(tables: Sequence[Table]) -> list[str]:
    """A sentence for each set of tables with the same columns, on those that are not read."""
    names_of: dict[tuple[str, str], list[str]] = {}
    for table in tables:
        ignored = "label" if "text" in table.columns else ""
        used = {at for role, at in table.columns.items() if role != ignored}
        titles = [
            title
            for at, title in enumerate(table.titles)
            if at not in used and title_key(title) not in _UNREMARKED_TITLES
        ]
        if titles:
            role = text_column_of(table.columns)
            key = (f"The {role} is column {table.title_of(role)}", ", ".join(titles[:20]))
            names_of.setdefault(key, []).append(posixpath.basename(table.name))
    return [
        f"{text} of {', '.join(list(dict.fromkeys(names))[:3])}. Columns not used: {titles}."
        for (text, titles), names in names_of.items()
    ]
