"""Leaving clips out: a seeded part of a corpus, and a user's blocklist."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earsmith.corpora.tables import find_columns
from earsmith.corpora.text_files import read_lines
from earsmith.corpora.trees import Folder, is_audio
from earsmith.errors import UserError
from earsmith.settings.data import Limit


def within_limit(
    limit: Limit,
    splits: Sequence[NDArray[np.bool_]],
    keys: NDArray[np.uint64],
    seconds: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """The same share of each split, and at least a clip. A larger limit keeps a smaller one's.

    `splits` holds a mask for each, train first. `seconds` may be an estimate.
    """
    weights = seconds if limit.unit == "seconds" else np.ones(len(keys))
    total = sum(weights[split].sum() for split in splits)
    left = limit.amount * total if limit.unit == "fraction" else limit.amount
    share, kept = left / max(total, 1e-9), np.zeros(len(keys), bool)
    for place, split in reversed(list(enumerate(splits))):
        rows = np.flatnonzero(split)
        rows = rows[np.argsort(keys[rows], kind="stable")]
        quota = share * weights[rows].sum() if place else left
        count = np.searchsorted(np.cumsum(weights[rows]) - weights[rows] / 2, quota, "right")
        room = limit.unit != "clips" or not place or left > 1
        taken = rows[: max(count, 1) if room else 0]
        kept[taken] = True
        left -= weights[taken].sum()
    return kept


def read_blocklist(path: Path) -> frozenset[str]:
    """One clip a line. A table serves too, by its path column or else its first."""
    if not path.is_file():
        raise UserError(f"The blocklist {path} is not a file. Check the path after --exclude.")
    entries, column = set(), 0
    for _, line in read_lines(Folder(path), os.path.abspath(path)):  # noqa: PTH100
        if not (line := line.strip()) or line.startswith("#"):
            continue
        separator = next((mark for mark in "\t;," if mark in line), "\t")
        cells = [cell.strip().strip('"').removeprefix("'") for cell in line.split(separator)]
        if "path" in (titles := find_columns(cells)):
            column = titles["path"]
        else:
            whole = is_audio(line) and not any(map(is_audio, cells[:-1])) and column == 0
            entries.add(_plain(line if whole else cells[min(column, len(cells) - 1)]))
    return frozenset(entries - {"."})


def blocked(
    blocklist: frozenset[str], paths: Iterable[str], starts: Iterable[float | None]
) -> tuple[NDArray[np.bool_], list[str]]:
    """A mask of the clips that the list names, and the entries that name none.

    An entry is a path, or its last parts, or a longer path that ends with it. `path@12.5` names the
    segment that starts at that second.
    """
    by_name: dict[str, list[str]] = {}
    for entry in blocklist:
        by_name.setdefault(posixpath.basename(entry), []).append(entry)
    mask, used = [], set()
    for path, start in zip(paths, starts, strict=True):
        path = _plain(path)
        names = [
            path,
            path.rpartition(".")[0],
            *([] if start is None else [clip_name(path, start)]),
        ]
        hits = {
            entry
            for name in names
            for entry in by_name.get(posixpath.basename(name), ())
            if f"/{name}".endswith(f"/{entry}") or entry.endswith(f"/{name}")
        }
        used |= hits
        mask.append(bool(hits))
    return np.array(mask, bool), sorted(blocklist - used)


def clip_name(path: str, start: float | None) -> str:
    return path if start is None else f"{path}@{round(start, 3):.10g}"


def _plain(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))
