"""Which of a system's rows is which clip. Systems name a file in their own ways."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from earsmith.comparing.transcripts import Row
from earsmith.corpora.trees import is_audio, loose_key
from earsmith.corpora.utterance import split_of_folder
from earsmith.errors import UserError
from earsmith.store.blocklist import clip_name

# Tables round a segment's start, often to hundredths.
_START_TOLERANCE_SECONDS = 0.011


class Matches(NamedTuple):
    rows: list[Row | None]
    """For each clip."""
    surplus: list[Row]


class _Name(NamedTuple):
    stem: str
    folders: tuple[str, ...]
    """The innermost first."""
    file: str
    start: float

    @classmethod
    def of(cls, path: str, start: float | None) -> "_Name":
        if start is None and (found := re.fullmatch(r"(.+)@(\d+\.?\d*)", path)):
            path, start = found[1], float(found[2])
        parts = path.replace("\\", "/").split("/")
        file, folders = parts[-1], [loose_key(p) for p in parts[-2::-1] if p not in ("", ".", "..")]
        stem = file.rpartition(".")[0] if is_audio(file) else file
        return cls(loose_key(stem), tuple(folders), file, start or 0.0)


def match_rows(
    rows: Sequence[Row], paths: Sequence[str], starts: Sequence[float | None]
) -> Matches:
    """A row names a clip by its path, by a longer or shorter one, or with another suffix or none.

    Other folders may stand before a file's name if no other row or clip has that name.
    """
    clips = list(map(_Name.of, paths, starts))
    names = [_Name.of(row.name, row.start) for row in rows]
    index = _Index(clips)
    row_folders = Counter(stem for stem, _ in {(name.stem, name.folders) for name in names})
    claims: dict[tuple[int, ...], list[tuple[int, Row]]] = defaultdict(list)
    surplus = []
    for row, name in zip(rows, names, strict=True):
        depth, found = index.find(name, may_move=row_folders[name.stem] == 1)
        if len({clips[clip] for clip in found}) > 1:
            first, second = sorted({clip_name(paths[at], starts[at]) for at in found})[:2]
            raise UserError(
                f"{row.place}: {row.name} could be {first} or {second}. Give its whole path."
            )
        if found:
            claims[tuple(found)].append((depth, row))
        else:
            surplus.append(row)
    matched: list[Row | None] = [None] * len(clips)
    for alike, claimants in claims.items():
        deepest = max(depth for depth, _ in claimants)
        surplus += [row for depth, row in claimants if depth < deepest]
        own = [row for depth, row in claimants if depth == deepest]
        for clip, row in zip(alike, _one_for_each(own, len(alike)), strict=True):
            matched[clip] = row
    return Matches(matched, surplus)


def _one_for_each(rows: list[Row], clips: int) -> list[Row]:
    """Clips of one name, such as a call's two channels, take its rows in order."""
    if len(rows) == clips:
        return rows
    if other := next((row for row in rows if row.text != rows[0].text), None):
        raise UserError(
            f"{other.place}: {other.name} has another transcript already, at {rows[0].place}. "
            "Keep one row for each clip. A segment's row needs its start, as in talk.wav@12.5."
        )
    return [rows[0]] * clips


class _Index:
    """Clips by the ends of their paths, so that many files of one name cost no more than few."""

    def __init__(self, clips: Sequence[_Name]) -> None:
        self._clips = clips
        self._by_ending: dict[tuple[str, tuple[str, ...], int], list[int]] = defaultdict(list)
        self._by_path: dict[tuple[str, tuple[str, ...], int], list[int]] = defaultdict(list)
        for at, clip in enumerate(clips):
            seconds = {int(clip.start + side * _START_TOLERANCE_SECONDS) for side in (-1, 1)}
            for second in seconds:
                self._by_path[clip.stem, clip.folders, second].append(at)
                for depth in range(len(clip.folders) + 1):
                    self._by_ending[clip.stem, clip.folders[:depth], second].append(at)

    def find(self, name: _Name, *, may_move: bool) -> tuple[int, list[int]]:
        """The clips that fit best, and how many folders they share with the name."""
        whole = len(name.folders)
        tries = [(self._by_path, whole), (self._by_ending, whole)]
        tries += [(self._by_path, depth) for depth in reversed(range(whole))]
        for table, depth in tries:
            if found := self._look_up(table, name, depth):
                return depth, found
        for depth in reversed(range(whole)):
            if len(found := self._look_up(self._by_ending, name, depth)) == 1:
                ours, theirs = self._clips[found[0]].folders[depth:], name.folders[depth:]
                splits = {split_of_folder(one[0]) for one in (ours, theirs) if one} - {None}
                return depth, found if (depth or may_move) and len(splits) < 2 else []
        return 0, []

    def _look_up(
        self, table: dict[tuple[str, tuple[str, ...], int], list[int]], name: _Name, depth: int
    ) -> list[int]:
        near = [
            at
            for at in table.get((name.stem, name.folders[:depth], int(name.start)), ())
            if abs(self._clips[at].start - name.start) <= _START_TOLERANCE_SECONDS
        ]
        return [at for at in near if self._clips[at].file == name.file] or near
