"""A folder or bucket whose archives can be entered like folders: `audio/train.tar.gz/1.wav`."""

import os
import posixpath
import re
import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from earsmith.corpora.archives import open_archive
from earsmith.corpora.trees import Children, FileStat, FileTree, is_audio
from earsmith.errors import UserError
from earsmith.remote.url import Url

ARCHIVE_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|zip)(?=/|\Z)", re.IGNORECASE)
# An open archive costs a descriptor and about 400 bytes per member. One that is needed again after
# it was closed is listed again, which is rare, because clips are read in the order of their names.
MAX_OPEN_ARCHIVES = 32
# With this many loose clips, a corpus counts as unpacked, and the search for archives stops.
_UNPACKED_CLIPS = 100


def is_archive(name: str) -> bool:
    return bool(ARCHIVE_SUFFIX.search(posixpath.basename(name)))


class _OpenArchive:
    """Closes its archive once neither the cache nor a reader in any thread refers to it."""

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        weakref.finalize(self, tree.close)


class _Members:
    """An archive's names and sizes, in arrays, which stay in memory after it is closed."""

    def __init__(self, tree: FileTree, archive: FileStat) -> None:
        names = (posixpath.join(f, name) for f, files in tree.walk("/", 100) for name in files)
        sizes = sorted((os.fsencode(name), (tree.stat(name) or FileStat(0)).size) for name in names)
        self._names = np.array([name for name, _ in sizes], np.bytes_)
        self._sizes = np.array([size for _, size in sizes], np.int64)
        self._archive = archive

    def _position(self, name: bytes) -> int:
        # NumPy would widen every name to compare it with a longer one.
        return int(self._names.searchsorted(name[: self._names.itemsize]))

    def stat(self, name: str) -> FileStat | None:
        position = self._position(encoded := os.fsencode(name))
        if position == len(self._names) or self._names[position] != encoded:
            return None
        return self._archive._replace(size=int(self._sizes[position]))

    def children(self, folder: str) -> Children:
        prefix = os.fsencode(f"{folder.rstrip('/')}/")
        folders, files = set(), []
        for name in self._names[self._position(prefix) : self._position(prefix + b"\xff")].tolist():
            base, is_deeper, _ = os.fsdecode(name[len(prefix) :]).partition("/")
            if is_deeper:
                folders.add(base)
            else:
                files.append(base)
        return Children(sorted(folders), files)


class _Member(NamedTuple):
    archive: str
    name: str


class ArchiveFolders(FileTree):
    """`outer`, with a name such as `a.tar/1.wav` leading into that archive.

    An archive is listed on first use. Only with `shows_archives` does it count among its parent's
    folders, since a corpus often lies unpacked beside the archive that it came in.
    """

    def __init__(self, outer: FileTree, scratch: Path, *, shows_archives: bool) -> None:
        super().__init__(outer.path, outer.language)
        self.root, self.column_titles = outer.root, outer.column_titles
        self._outer, self._scratch, self._shows_archives = outer, scratch, shows_archives
        self._members: dict[str, _Members] = {}
        self._open_archives = lru_cache(MAX_OPEN_ARCHIVES)(self._open_archive)
        self._lock = threading.Lock()

    def _member(self, name: str) -> _Member | None:
        for suffix in ARCHIVE_SUFFIX.finditer(name):
            archive = name[: suffix.end()]
            if archive in self._members or self._outer.stat(archive):
                return _Member(archive, name[suffix.end() :] or "/")
        return None

    def _open_archive(self, name: str) -> _OpenArchive:
        stat = self._outer.stat(name) or FileStat(0)
        place = self.path / name if isinstance(self.path, Url) else Path(self._outer.describe(name))
        if not (tree := open_archive(place, stat.size, self._scratch)):
            raise UserError(f"{place} is not an archive. Download it again, or move it away.")
        if name not in self._members:
            self._members[name] = _Members(tree, stat)
            self.seekable &= tree.seekable
        return _OpenArchive(tree)

    def _opened(self, archive: str) -> _OpenArchive:
        with self._lock:
            return self._open_archives(archive)

    def _members_of(self, archive: str) -> _Members:
        if archive not in self._members:
            self._opened(archive)
        return self._members[archive]

    def _list(self, folder: str) -> Children:
        if member := self._member(folder):
            return self._members_of(member.archive).children(member.name)
        folders, files = self._outer._list(folder)
        if not self._shows_archives:
            return Children(folders, files)
        return Children(
            [*folders, *filter(is_archive, files)], [name for name in files if not is_archive(name)]
        )

    def stat(self, name: str) -> FileStat | None:
        if (stat := self._outer.stat(name)) or not (member := self._member(name)):
            return stat
        return self._members_of(member.archive).stat(member.name)

    def open(self, name: str) -> IO[bytes]:
        if not (member := self._member(name)) or member.name == "/":
            return self._outer.open(name)
        opened = self._opened(member.archive)
        file = opened.tree.open(member.name)
        # The file may read through the archive's descriptor, so it keeps the archive open.
        weakref.finalize(file, id, opened)
        return file

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        by_archive: dict[str, list[str]] = {}
        for name in names:
            if (member := self._member(name)) and member.name != "/":
                by_archive.setdefault(member.archive, []).append(member.name)
            else:
                yield from self._outer.stream([name])
        for archive, members in by_archive.items():
            opened = self._opened(archive)
            for name, data in opened.tree.stream(members):
                yield archive + name, data

    def close(self) -> None:
        self._open_archives.cache_clear()
        self._outer.close()

    def describe(self, name: str) -> str:
        if member := self._member(name):
            return f"{self._outer.describe(member.archive)}:{member.name[1:]}".removesuffix(":")
        return self._outer.describe(name)

    def local_path(self, name: str) -> Path | None:
        return None if self._member(name) else self._outer.local_path(name)

    def name_of(self, path: str) -> str:
        return self._outer.name_of(path)


class ArchiveSearch(NamedTuple):
    archives: list[str]
    is_unpacked: bool
    """Whether many clips lie loose. The search then stopped, and may have missed archives."""


def find_archives(tree: FileTree, root: str, max_folders: int) -> ArchiveSearch:
    """Look for archives in the folders that are nearest to `root`."""
    archives: list[str] = []
    queue, clips = deque([root]), 0
    for _ in range(max_folders):
        if not queue:
            break
        folder = queue.popleft()
        # A folder of millions of clips takes seconds to list, and its first names tell enough.
        if (path := tree.local_path(folder)) and _first_clips(path) >= _UNPACKED_CLIPS:
            return ArchiveSearch(archives, True)
        folders, files = tree.children(folder)
        archives += [posixpath.join(folder, name) for name in files if is_archive(name)]
        if (clips := clips + sum(map(is_audio, files))) >= _UNPACKED_CLIPS:
            return ArchiveSearch(archives, True)
        queue.extend(posixpath.join(folder, name) for name in folders)
    return ArchiveSearch(archives, False)


def _first_clips(folder: Path) -> int:
    with suppress(OSError), os.scandir(folder) as entries:
        return sum(is_audio(entry.name) for entry in islice(entries, 10 * _UNPACKED_CLIPS))
    return 0
