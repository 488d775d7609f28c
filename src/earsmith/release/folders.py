"""The folder that a model is shipped in. It takes its name only when whole and checked."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX
from earsmith.release.card import read_facts
from earsmith.runs.model import EXPORTED_LM


def check_destination(folder: Path) -> None:
    """The folder must be new or empty, or hold a shipped model and nothing else."""
    known: set[str] = set()
    with suppress(UserError, KeyError, TypeError):
        known = {*read_facts(folder)["files"], f"{EXPORTED_LM}.earsmith"}
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if folder.is_file() or present - known:
        raise UserError(f"{folder} holds other files. Name a new or empty folder.")


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files replace those of `folder` if all goes well."""
    folder = folder.resolve()
    scratch = folder.with_name(f".{folder.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        check_destination(folder)
        if not folder.exists():
            scratch.rename(folder)
            return
        for old in folder.iterdir():  # The folder itself stays: a shell may be standing in it.
            shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
        for new in scratch.iterdir():
            shutil.move(new, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
