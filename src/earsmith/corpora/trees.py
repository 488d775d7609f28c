"""A corpus's files, whether they lie in a folder or in an archive.

Names are absolute POSIX paths. In an archive, `/` is the archive itself.
"""

import os
import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import IO, NamedTuple

from earsmith.lock import LOCK_FILE

AUDIO_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "wav flac mp3 ogg oga opus sph m4a mp4 webm aac aif aiff au wma amr caf".split()  # noqa: SIM905
)
_CLUTTER = re.compile(r"\.|~\$|__MACOSX$|__pycache__$|Thumbs\.db$")


class Children(NamedTuple):
    folders: list[str]
    files: list[str]


class Facts(NamedTuple):
    size: int
    modified_ns: int = 0


class Tree(ABC):
    seekable = True
    """False for a compressed tar, whose members are only reached in their own order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.children = lru_cache(maxsize=256)(self._children)
        self._loose_names = lru_cache(maxsize=256)(self._index_loosely)

    @abstractmethod
    def _list(self, folder: str) -> Children: ...

    @abstractmethod
    def facts(self, name: str) -> Facts | None:
        """None unless `name` is a regular file."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    def close(self) -> None:  # noqa: B027
        """Release the archive, if there is one."""

    def place(self, name: str) -> str:
        """The name as a message gives it."""
        return f"{self.path}:{name[1:]}".removesuffix(":")

    def local_path(self, name: str) -> Path | None:
        return None

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """The content of these files, in whatever order is quickest."""
        for name in names:
            with self.open(name) as file:
                yield name, file.read()

    def _children(self, folder: str) -> Children:
        """Sorted, and without what operating systems and editors leave lying about."""
        return Children(
            *(sorted(n for n in names if not _CLUTTER.match(n)) for names in self._list(folder))
        )

    def walk(self, folder: str, depth: int = 8) -> Iterator[tuple[str, list[str]]]:
        folders, files = self.children(folder)
        yield folder, files
        for child in folders if depth else ():
            yield from self.walk(posixpath.join(folder, child), depth - 1)

    def find(self, name: str) -> str | None:
        """The file of that name, or the only one that differs in case, Unicode form or suffix."""
        if self.facts(name):
            return name
        return self._find_loosely(name, is_file=True)

    def _find_loosely(self, name: str, is_file: bool) -> str | None:
        folder, base = posixpath.split(name)
        if not base:
            return name
        if not self._loose_names(folder):
            folder = self._find_loosely(folder, is_file=False) or folder
        found = self._loose_names(folder).get((is_file, _loose(base)))
        return posixpath.join(folder, found) if found else None

    def _index_loosely(self, folder: str) -> dict[tuple[bool, str], str | None]:
        index: dict[tuple[bool, str], str | None] = {}
        for is_file, names in zip((False, True), self.children(folder), strict=True):
            for name in names:
                keys = [_loose(name)]
                if is_file and is_audio(name):
                    keys.append(keys[0].rpartition(".")[0])
                for key in keys:
                    index[is_file, key] = None if (is_file, key) in index else name
        return index


class Folder(Tree):
    def _list(self, folder: str) -> Children:
        children = Children([], [])
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.is_dir():
                        children.files.append(entry.name)
                    elif not self.facts(f"{entry.path}/{LOCK_FILE}"):  # A store or a run of ours.
                        children.folders.append(entry.name)
        except (OSError, ValueError):
            if folder == os.path.abspath(self.path):  # noqa: PTH100
                raise
        return children

    def facts(self, name: str) -> Facts | None:
        try:
            found = os.stat(name)  # noqa: PTH116 (pathlib is five times as slow)
        except (OSError, ValueError):
            return None
        return Facts(found.st_size, found.st_mtime_ns) if S_ISREG(found.st_mode) else None

    def open(self, name: str) -> IO[bytes]:
        return open(name, "rb")  # noqa: PTH123

    def place(self, name: str) -> str:
        relative = os.path.relpath(name)
        return name if self.path.is_absolute() or len(name) < len(relative) else relative

    def local_path(self, name: str) -> Path:
        return Path(name)


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
