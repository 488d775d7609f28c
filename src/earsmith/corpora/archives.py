"""Zip and tar archives as file trees.

Nothing is unpacked, so a member's name is never used as a path to write to.
"""

import io
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, cast

from earsmith.console import ProgressBar, size
from earsmith.corpora.compression import (
    EXPANSION_ALLOWANCE_BYTES,
    MAX_EXPANSION,
    decompressed,
    max_expanded_bytes,
    reporting_damage,
    without_compression_suffix,
)
from earsmith.corpora.labels import NOISE_FOLDER
from earsmith.corpora.trees import Children, FileStat, FileTree, is_audio
from earsmith.errors import UserError
from earsmith.remote.places import Place

MAX_MEMBERS = 20_000_000
_MAX_HEADER_BYTES = 1 << 20
# A compressed tar keeps these at hand whatever their size, and other files if they are small.
_KEPT_SUFFIXES = (
    *(".tsv", ".csv", ".psv", ".txt", ".json", ".jsonl", ".scp", ".parquet", ".lab", ".stm"),
    *(".arrow", ".tar"),
    ".tgz",
)
_SMALL_FILE_BYTES = 4_000_000


def open_archive(path: Place, byte_count: int, scratch: Path) -> FileTree | None:
    """Open a zip or tar file, or return None for any other file.

    The tables of a compressed tar are copied to a temporary file in the folder `scratch`.
    """
    with _reporting_damage(path):
        with _open_file(path, byte_count) as file:
            content = decompressed(file)
            head, is_compressed = content.read(tarfile.BLOCKSIZE), content is not file
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_compressed:
            return _ZipTree(path, byte_count)
        is_named_tar = without_compression_suffix(path.name).endswith((".tar", ".tgz"))
        if head[257:262] == b"ustar" or is_named_tar:
            return _TarTree(path, byte_count, is_compressed, scratch)
    return None


def _open_file(path: Place, byte_count: int) -> IO[bytes]:
    return path.open("rb") if isinstance(path, Path) else path.open(byte_count)


def _reporting_damage(path: Place) -> AbstractContextManager[None]:
    return reporting_damage(
        f"{path} is cut short, damaged, or not a tar or zip archive",
        "Download it again, or name the folder that holds the corpus.",
    )


class _ArchiveTree(FileTree):
    is_archive = True

    def __init__(self, path: Place, byte_count: int) -> None:
        super().__init__(path)
        self._archive_bytes = byte_count
        self._sizes: dict[str, int] = {}
        self._folders: dict[str, Children] = {"/": Children([], [])}
        self._bytes_allowed = max_expanded_bytes(byte_count)

    def _open_archive(self) -> IO[bytes]:
        return _open_file(self.path, self._archive_bytes)

    def _add(self, member: str, byte_count: int) -> str:
        """Record a member, check the expansion limits, and return its absolute name."""
        name = _absolute_name(member)
        self._bytes_allowed -= byte_count
        if self._bytes_allowed < 0 or len(self._sizes) >= MAX_MEMBERS or name.count("/") > 100:
            raise UserError(
                f"{self.path} expands to more than {MAX_EXPANSION} times its size, "
                f"{MAX_MEMBERS:,} files or 100 levels, at {member[:200]} ({size(byte_count)}). "
                "No speech corpus does. If you trust it, unpack it and name the folder."
            )
        if name not in self._sizes:
            folder, base = posixpath.split(name)
            self._folder(folder).files.append(base)
        self._sizes[name] = byte_count
        return name

    def _folder(self, name: str) -> Children:
        if name not in self._folders:
            parent, base = posixpath.split(name)
            self._folder(parent).folders.append(base)
            self._folders[name] = Children([], [])
        return self._folders[name]

    def _list(self, folder: str) -> Children:
        return self._folders.get(folder, Children([], []))

    def stat(self, name: str) -> FileStat | None:
        return FileStat(self._sizes[name]) if name in self._sizes else None


class _ZipTree(_ArchiveTree):
    def __init__(self, path: Place, byte_count: int) -> None:
        super().__init__(path, byte_count)
        self._zip = zipfile.ZipFile(path if isinstance(path, Path) else self._open_archive())
        self._members = {
            self._add(_zip_name(member), member.file_size): member
            for member in self._zip.infolist()
            if not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16)
        }

    def open(self, name: str) -> IO[bytes]:
        member = self._members[name]
        with _reporting_damage(self.path):
            try:
                if member.file_size > EXPANSION_ALLOWANCE_BYTES:
                    return self._zip.open(member)
                return io.BytesIO(self._zip.read(member))
            except (RuntimeError, NotImplementedError) as error:
                raise UserError(
                    f"{self.describe(name)} is encrypted, or compressed in a way that Python "
                    "cannot read. Unpack the archive and name the folder."
                ) from error

    def close(self) -> None:
        self._zip.close()


class _BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        # tarfile reads a long name or a PAX header into memory, whatever size it claims.
        if self.type not in tarfile.REGULAR_TYPES and self.size > _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header is too large")
        return super()._proc_member(tar)  # type: ignore[misc]


class _TarTree(_ArchiveTree):
    """A tar, indexed in one pass.

    A compressed tar cannot be read at random, so that pass also copies its tables to a temporary
    file.
    """

    def __init__(self, path: Place, byte_count: int, is_compressed: bool, scratch: Path) -> None:
        super().__init__(path, byte_count)
        self.seekable = not is_compressed
        self._file: IO[bytes] = (
            tempfile.TemporaryFile(dir=scratch) if is_compressed else self._open_archive()  # noqa: SIM115
        )
        # Where each member's data starts in the uncompressed tar, for `stream`.
        self._offsets: dict[str, int] = {}
        # Where members start in `_file`, for those that can be read directly.
        self._direct_offsets: dict[str, int] = {} if is_compressed else self._offsets
        try:
            self._index()
        except BaseException:
            self.close()
            raise

    def _index(self) -> None:
        megabytes = 0
        with (
            self._open_archive() as raw,
            ProgressBar(f"Listing {self.path.name}", self._archive_bytes // 10**6, "MB") as bar,
        ):
            uncompressed = decompressed(raw)
            tar = tarfile.TarFile(
                fileobj=uncompressed, tarinfo=_BoundedTarInfo, errors="backslashreplace"
            )
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                if member.isreg() and not member.issparse():
                    name = self._add(member.name, member.size)
                    self._offsets[name] = member.offset_data
                    if not self.seekable and _needs_random_access(name, member.size):
                        self._direct_offsets[name] = self._file.tell()
                        shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), self._file)
                elif member.islnk() or member.issym():
                    self._add_link(member)
                else:
                    self._bytes_allowed -= member.size
                bar.advance(raw.tell() // 10**6 - megabytes)
                megabytes = raw.tell() // 10**6
            # tarfile mistakes a cut between two members for the end of the archive. A whole tar
            # ends in two empty blocks.
            rest = uncompressed.read(_MAX_HEADER_BYTES)
            if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
                raise tarfile.ReadError("it does not end as a tar does")
        self._file.flush()

    def _add_link(self, member: tarfile.TarInfo) -> None:
        """A link is followed only to an earlier member, never out of the archive."""
        start = posixpath.dirname(member.name) if member.issym() else ""
        target = _absolute_name(posixpath.join(start, member.linkname))
        if target in self._offsets:
            name = self._add(member.name, self._sizes[target])
            for offsets in (self._offsets, self._direct_offsets):
                if target in offsets:
                    offsets[name] = offsets[target]

    def open(self, name: str) -> IO[bytes]:
        if name not in self._direct_offsets:
            return io.BytesIO(next(self.stream([name]))[1])
        start, length = self._direct_offsets[name], self._sizes[name]
        if not self.seekable or isinstance(self.path, Path):
            return io.BufferedReader(_FileSlice(self._file, start, length))
        return self.path.open(length, start)

    def stream(self, names: Collection[str]) -> Iterator[tuple[str, bytes]]:
        with _reporting_damage(self.path), self._open_archive() as raw:
            uncompressed = decompressed(raw)
            offset, data = -1, b""
            for name in sorted(names, key=self._offsets.__getitem__):
                if self._offsets[name] != offset:
                    offset = uncompressed.seek(self._offsets[name])
                    data = uncompressed.read(self._sizes[name])
                yield name, data

    def close(self) -> None:
        self._file.close()


class _FileSlice(io.RawIOBase):
    """A byte range of a file. Several slices of one file may be read at once, from any thread."""

    def __init__(self, file: IO[bytes], start: int, length: int) -> None:
        self._descriptor, self._start, self._length, self._position = (
            file.fileno(),
            start,
            length,
            0,
        )

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max((0, self._position, self._length)[whence] + offset, 0)
        return self._position

    def readall(self) -> bytes:
        return self._read(self._length)

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _read(self, count: int) -> bytes:
        count = max(min(count, self._length - self._position), 0)
        data = os.pread(self._descriptor, count, self._start + self._position)
        self._position += len(data)
        return data


def _absolute_name(member: str) -> str:
    return posixpath.normpath("/" + member.replace("\\", "/").lstrip("/"))


def _needs_random_access(name: str, byte_count: int) -> bool:
    """True for tables, and for the few noise files, which would otherwise need another pass."""
    if f"/{NOISE_FOLDER}/" in name:
        return True
    base = without_compression_suffix(posixpath.basename(name).lower())
    return not is_audio(base) and (
        byte_count <= _SMALL_FILE_BYTES or base.endswith(_KEPT_SUFFIXES) or "." not in base
    )


def _zip_name(member: zipfile.ZipInfo) -> str:
    """The member's name. macOS and Linux write UTF-8 names without setting the UTF-8 flag."""
    try:
        return (
            member.filename
            if member.flag_bits & 0x800
            else member.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return member.filename
