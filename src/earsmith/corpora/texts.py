"""Large text files, plain or compressed: sentences for a language model, and ARPA files."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from earsmith.corpora.lines import MAX_LINE_CHARACTERS, as_text, read_lines
from earsmith.corpora.trees import Folder
from earsmith.errors import UserError

_BLOCK_CHARACTERS = 8_000_000
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")


class _Unpacking(Folder):
    def open(self, name: str) -> IO[bytes]:
        with super().open(name) as file:
            start = file.read(10)
        if start.startswith(b"\x1f\x8b"):
            return cast(IO[bytes], gzip.open(name))
        if start.startswith(b"BZh") and start.endswith(b"1AY&SY"):
            return bz2.open(name)
        if start.startswith(b"\xfd7zXZ"):
            return lzma.open(name)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(name) as archive:
                if len(members := _members(archive)) == 1:
                    return archive.open(members[0])
        if start.startswith((b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"%PDF-")):
            raise UserError(f"{name} is not plain text. Unpack it, or save its text as a file.")
        return super().open(name)


def text_files_in(path: Path) -> list[Path]:
    """The path, or the files of a folder that holds only text. Empty for a speech corpus."""
    if path.is_dir():
        folders, names = Folder(path).children(str(path.absolute()))
        is_text = not folders and all(".txt" in name.lower() for name in names)
        return [path / name for name in names if is_text]
    if not path.is_file():
        raise UserError(f"{path} does not exist. Name a text file, a store or a corpus.")
    name = path.name.lower()
    if zipfile.is_zipfile(path) and name.endswith(".zip"):
        with zipfile.ZipFile(path) as archive:
            return [path] * (len(_members(archive)) == 1)
    return [] if name.endswith((*_TABLES, ".tar", ".tgz")) or ".tar." in name else [path]


def text_lines(path: Path) -> Iterator[str]:
    with _reading(path):
        for number, line in read_lines(_Unpacking(path), str(path.absolute())):
            if "\0" in line:
                raise UserError(f"{path}, line {number}, is not text. Name a file of sentences.")
            yield line


def text_blocks(path: Path) -> Iterator[str]:
    """Many whole lines at a time."""
    with _reading(path), _Unpacking(path).open(str(path)) as file:
        text = as_text(file, str(path))
        while block := text.read(_BLOCK_CHARACTERS):
            yield (block + text.readline(MAX_LINE_CHARACTERS)).lstrip("\ufeff")


def _members(archive: zipfile.ZipFile) -> list[str]:
    return [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error
