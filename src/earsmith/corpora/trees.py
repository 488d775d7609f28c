"""One interface to a corpus's files, whether they are in a folder, an archive or a bucket.

File names are absolute POSIX paths. In an archive, `/` is the archive's root.
"""

import os
import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import filterfalse
from pathlib import Path
from stat import S_ISREG
from typing import IO, Any, NamedTuple

from earsmith.checksums import bytes_checksum
from earsmith.lock import LOCK_FILE
from earsmith.remote.places import Place
from earsmith.remote.url import ObjectStat

_SOUND_KINDS = """
    wav wave bwf rf64 w64 flac mp3 mp2 mp1 mpa mpga ogg oga opus spx sph nist m4a m4b m4r aac adts
    aif aiff aifc au snd wma amr awb 3ga caf ac3 eac3 ec3 dts mka weba wv ape tta tak shn mpc ra
    dss qcp dsf gsm ul ulaw al alaw g722 g729
"""
_VIDEO_KINDS = """
    mp4 m4v mov qt webm mkv avi ts m2ts mts m2t mpg mpeg vob flv f4v 3gp 3gpp 3g2 wmv asf ogv rm
    rmvb mxf dv nut wtv
"""
_VIDEO_SUFFIXES = tuple(f".{kind}" for kind in _VIDEO_KINDS.split())
AUDIO_SUFFIXES = frozenset([*(f".{kind}" for kind in _SOUND_KINDS.split()), *_VIDEO_SUFFIXES])
_JUNK_NAME = re.compile(r"\.|~\$|__MACOSX$|__pycache__$|Thumbs\.db$")


class Children(NamedTuple):
    folders: list[str]
    files: list[str]


class FileStat(NamedTuple):
    size: int
    modified_ns: int = 0
    stamp: int = 0
    """Changes whenever the file is written or another takes its name. 0 if that is unknown."""


def local_stat(found: os.stat_result) -> FileStat:
    # Renaming and `cp -p` keep the date of modification, but not the inode's date of change.
    stamp = hash((found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino))
    return FileStat(found.st_size, found.st_mtime_ns, stamp)


def remote_stat(found: ObjectStat) -> FileStat:
    is_known = found.modified_ns or found.tag
    stamp = bytes_checksum(repr(tuple(found)).encode()) >> 1 if is_known else 0
    return FileStat(found.size, found.modified_ns, stamp)


class FileTree(ABC):
    """Read-only access to the files of a folder or an archive."""

    seekable = True
    """False for a compressed tar, whose members are only read efficiently in archive order."""
    is_archive = False
    """Whether `path` is one file that holds the whole corpus."""

    def __init__(self, path: Place, language: str | None = None) -> None:
        self.path = path
        self.language = language
        """The language of its text files, if it is known. It decides a legacy code page."""
        self.root = "/"
        """The name of the folder, or of the one table, that the user named."""
        self.column_titles: Mapping[str, str] = {}
        """The user's `data.columns`."""
        self.is_sampled = False
        """Whether only a few of its many files are wanted, so that a large folder is not listed."""
        self.cache: dict[str, Any] = {}
        """What several readers need, and only the first should compute."""
        self.children = lru_cache(maxsize=256)(self._children)
        self.non_audio = lru_cache(maxsize=256)(self._non_audio)
        self._loose_index = lru_cache(maxsize=256)(self._build_loose_index)

    @abstractmethod
    def _list(self, folder: str) -> Children: ...

    @abstractmethod
    def stat(self, name: str) -> FileStat | None:
        """The file's size in bytes and modification time, or None if it is not a regular file."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    def close(self) -> None:  # noqa: B027
        """Release the archive, if there is one."""

    def describe(self, name: str) -> str:
        """The file's name as it should appear in a message."""
        return f"{self.path}:{name[1:]}".removesuffix(":")

    def local_path(self, name: str) -> Path | None:
        """The file's path on disk, or None if it is remote or inside an archive."""
        return None

    def name_of(self, path: str) -> str:
        """The name in this tree of a path that a table gives as a URL. Others stay as they are."""
        return path

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """The content of these files, in whatever order is quickest."""
        for name in names:
            with self.open(name) as file:
                yield name, file.read()

    def _children(self, folder: str) -> Children:
        """A folder's entries, sorted, without hidden files or the junk of systems and editors."""
        return Children(
            *(sorted(n for n in names if not _JUNK_NAME.match(n)) for names in self._list(folder))
        )

    def _non_audio(self, folder: str) -> list[str]:
        """A folder's other files. Every layout looks for its own among them, so they are kept."""
        return list(filterfalse(is_audio, self.children(folder).files))

    def walk(self, folder: str, depth: int = 8) -> Iterator[tuple[str, list[str]]]:
        """Yield each folder with the names of its files, down to `depth` levels."""
        folders, files = self.children(folder)
        yield folder, files
        for child in folders if depth else ():
            yield from self.walk(posixpath.join(folder, child), depth - 1)

    def find(self, name: str) -> str | None:
        """The file of that name, or the only one that differs in case, Unicode form or suffix."""
        if self.stat(name):
            return name
        return self._find_loosely(name, is_file=True)

    def _find_loosely(self, name: str, is_file: bool) -> str | None:
        folder, base = posixpath.split(name)
        if not base:
            return name
        if not self._loose_index(folder):
            folder = self._find_loosely(folder, is_file=False) or folder
        found = self._loose_index(folder).get((is_file, loose_key(base)))
        return posixpath.join(folder, found) if found else None

    def _build_loose_index(self, folder: str) -> dict[tuple[bool, str], str | None]:
        """Map (is_file, loose key) to an entry's name, or to None if several entries match."""
        index: dict[tuple[bool, str], str | None] = {}
        for is_file, names in zip((False, True), self.children(folder), strict=True):
            for name in without_video_copies(names) if is_file else ():
                stem = loose_key(name).rpartition(".")[0]
                index[True, stem] = None if (True, stem) in index else name
            for name in names:
                key = loose_key(name)
                index[is_file, key] = None if (is_file, key) in index else name
        return index


class Folder(FileTree):
    """The file system itself. Names may lie outside `path`, the corpus that the user named."""

    path: Path

    def __init__(self, path: Path, language: str | None = None) -> None:
        super().__init__(path, language)
        self.root = os.path.abspath(path)  # noqa: PTH100

    def _list(self, folder: str) -> Children:
        children = Children([], [])
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.is_dir():
                        children.files.append(entry.name)
                    # A folder with a lock file is a store or a run, and not part of the corpus.
                    elif not self.stat(f"{entry.path}/{LOCK_FILE}"):
                        children.folders.append(entry.name)
        except (OSError, ValueError):
            if folder == os.path.abspath(self.path):  # noqa: PTH100
                raise
        return children

    def stat(self, name: str) -> FileStat | None:
        try:
            found = os.stat(name)  # noqa: PTH116 (pathlib is five times as slow)
        except (OSError, ValueError):
            return None
        return local_stat(found) if S_ISREG(found.st_mode) else None

    def open(self, name: str) -> IO[bytes]:
        return open(name, "rb")  # noqa: PTH123

    def describe(self, name: str) -> str:
        relative = os.path.relpath(name)
        return name if self.path.is_absolute() or len(name) < len(relative) else relative

    def local_path(self, name: str) -> Path:
        return Path(name)


def is_audio(name: str) -> bool:
    """Whether a file of this name holds sound, as a video does too."""
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


def without_video_copies(names: Iterable[str]) -> list[str]:
    """The audio among a folder's files, less each video whose sound also lies there by itself."""
    audio = list(filter(is_audio, names))
    if not (videos := {name for name in audio if name.lower().endswith(_VIDEO_SUFFIXES)}):
        return audio
    stems = {name.rpartition(".")[0] for name in audio if name not in videos}
    return [name for name in audio if name not in videos or name.rpartition(".")[0] not in stems]


def loose_key(name: str) -> str:
    """A name without its case and its Unicode form."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()
