"""The folder that a model is shipped in. It takes its name only when whole and checked."""

import gzip
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from earsmith.decoding.weights import LmWeights
from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX
from earsmith.release.card import read_facts
from earsmith.runs.model import EXPORTED_LM
from earsmith.runs.records import LM_WEIGHTS, ResultCache

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def check_place(folder: Path) -> None:
    """It may be new or empty, or hold a shipped model and nothing else."""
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
        check_place(folder)
        if not folder.exists():
            scratch.rename(folder)
            return
        for old in folder.iterdir():  # The folder itself stays: a shell may be standing in it.
            shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
        for new in scratch.iterdir():
            shutil.move(new, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def add_lm(folder: Path, lm: Path, weights: LmWeights) -> None:
    """Beside a model.json, which must be there already."""
    with lm.open("rb") as source, (folder / EXPORTED_LM).open("wb") as file:
        if source.peek(8).startswith(_COMPRESSED):
            shutil.copyfileobj(source, file)
        else:
            with gzip.GzipFile("", "wb", 3, file, 0) as packed:
                shutil.copyfileobj(source, packed)
    with (folder / EXPORTED_LM).open("rb") as written:
        digest = hashlib.file_digest(written, "sha256").hexdigest()
    if not ResultCache.of(folder / LM_WEIGHTS, folder).add(digest, asdict(weights)):
        raise UserError(f"{folder / LM_WEIGHTS} cannot be written. Free some space.")
