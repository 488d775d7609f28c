"""The folder that a model is shipped in. Whenever it is read, it holds the old one or the new."""

import ctypes
import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path

from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, link_or_copy
from earsmith.release.card import files_listed
from earsmith.release.scratch import scratch_for
from earsmith.runs.model import CARD, EXPORTED_LM, FACTS, HEADER, INCOMING, ModelHeader

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LEFT_BY_EDITORS = re.compile(
    r"\.DS_Store|README\.md~|\.README\.md\.sw.|\.ipynb_checkpoints/README.*"
)


def check_destination(folder: Path) -> None:
    """The folder must be new or empty, or hold a shipped model and nothing else."""
    if (folder / INCOMING).is_dir():  # It was checked before the killed command began to fill it.
        return
    known: set[str] = set()
    if (folder / FACTS).is_file():
        known = files_listed((folder / FACTS).read_bytes())
    if known or (folder / CARD).is_file():  # A damaged card.json must not prevent its repair.
        with suppress(UserError):
            known |= {HEADER, CARD, FACTS, *ModelHeader.read(folder).checksums}
    others = set(_files_in(folder)) - known - {f"{EXPORTED_LM}.earsmith"}
    if other := min(filterfalse(_LEFT_BY_EDITORS.fullmatch, others), default=None):
        raise UserError(
            f"{folder} holds other files, such as {other}. Move them, or name another folder."
        )
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a new or empty folder.")


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files replace those of `folder` if all goes well."""
    folder = folder.resolve()
    with scratch_for(folder) as scratch:
        try:
            _take_incoming(folder)
            (new := scratch / "new").mkdir()
            yield new
            check_destination(folder)
            for name in _files_in(new):
                with (new / name).open("rb") as file:
                    os.fsync(file.fileno())
            _replace(folder, new)
        finally:
            _take_incoming(folder)


def _replace(folder: Path, new: Path) -> None:
    if not folder.exists():
        new.rename(folder)
        return
    try:
        _exchange(new, folder)
    except OSError:  # This is a mount point, or a file system that cannot, such as NFS.
        arriving = folder / f"{INCOMING}{PARTIAL_SUFFIX}"
        shutil.rmtree(arriving, ignore_errors=True)
        shutil.move(new, arriving)
        arriving.rename(folder / INCOMING)
        return
    # The user's own folder is filled out of sight and put back, since a shell may stand in it.
    _fill(new, folder)
    _exchange(new, folder)


def _take_incoming(folder: Path) -> None:
    """Replace the files one by one. Until that is done, earsmith reads the model in `INCOMING`."""
    if (incoming := folder / INCOMING).is_dir():
        _fill(folder, incoming)
        shutil.rmtree(incoming.rename(folder / f"{INCOMING}{PARTIAL_SUFFIX}"), ignore_errors=True)


def _fill(folder: Path, source: Path) -> None:
    """Give `folder` just the files of `source`. Those by which a model is known come last."""
    for old in sorted(folder.iterdir(), key=lambda path: path.name != HEADER):
        if old == source or old.name in (PARTIAL_SUFFIX, "lost+found"):
            continue
        shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
    for name in sorted(_files_in(source), key=lambda name: name in (HEADER, "config.json")):
        link_or_copy(source / name, folder / name)


def _files_in(folder: Path) -> list[str]:
    """At any depth, but not in a scratch folder."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [path.as_posix() for path in paths if not path.parts[0].endswith(PARTIAL_SUFFIX)]


def _exchange(one: Path, other: Path) -> None:
    """Swap two names in one step. Python has no call for that."""
    if not (rename := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if rename(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
