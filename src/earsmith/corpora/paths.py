"""Finding the audio that a table names, wherever the corpus was when the table was written."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from earsmith.corpora.trees import Tree

PROBED_PATHS = 40
_AUDIO_FOLDERS = ("clips", "audio", "wavs", "wav", "data")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Locator:
    """Works out from a few paths where they all start from.

    One rule then serves the whole table. Trying every place for every row would let a missing clip
    be taken for another of the same name.
    """

    def __init__(self, tree: Tree, table: str, some_paths: Iterable[str]) -> None:
        self._tree = tree
        folder = posixpath.dirname(table)
        above = posixpath.dirname(folder)
        below = [*_AUDIO_FOLDERS, posixpath.basename(table).rpartition(".")[0]]
        self._starts = [folder, *(posixpath.join(folder, name) for name in below)]
        self._starts += [above, posixpath.dirname(above)]
        if tree.local_path(table):
            self._starts.append(str(Path.cwd()))
        self._some = [_slashed(path) for path in some_paths if path]
        self._rules: dict[bool, tuple[str, int]] = {}

    def __call__(self, path: str) -> str | None:
        path = _slashed(path)
        absolute = bool(_ABSOLUTE.match(path))
        if absolute and self._tree.facts(path):
            return path
        if absolute not in self._rules:
            alike = [some for some in self._some if bool(_ABSOLUTE.match(some)) == absolute]
            if not (rule := self._best_rule([*alike, path], absolute)):
                self._some = [some for some in self._some if some not in alike]
                return None
            self._rules[absolute] = rule
        return self._apply(path, *self._rules[absolute])

    def _best_rule(self, paths: list[str], absolute: bool) -> tuple[str, int] | None:
        """Where to start, and how many leading folders of a path to drop."""
        best, most = None, 0
        depth = max(path.count("/") for path in paths)
        for dropped in range(min(depth, 16) + 1 if absolute else 1):
            for start in self._starts if dropped or not absolute else ["/"]:
                found = sum(bool(self._apply(path, start, dropped)) for path in paths)
                if found > most:
                    best, most = (start, dropped), found
                if 2 * found > len(paths):
                    return best
        return best

    def _apply(self, path: str, start: str, dropped: int) -> str | None:
        rest = path.split("/", dropped)[-1] if dropped else path
        return self._tree.find(posixpath.normpath(posixpath.join(start, rest))) if rest else None


def _slashed(path: str) -> str:
    if path.startswith("file://"):
        path = unquote(path.removeprefix("file://"))
    return path.replace("\\", "/")
