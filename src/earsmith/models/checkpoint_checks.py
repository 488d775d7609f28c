"""Checking a checkpoint, whole or sharded, before it is loaded or published."""

import zlib
from pathlib import Path
from typing import Any

from earsmith.errors import UserError
from earsmith.models.tensors import DamagedError, check_tensors
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run

CHECKPOINT_VERSION = 1
MANIFEST = "manifest"


def check(path: Path) -> Any:
    """Its metadata. Raises `DamagedError` unless it is as it was written."""
    metadata = check_tensors(path / MANIFEST if path.is_dir() else path)
    if metadata is None:
        raise DamagedError("it has no checksum")
    if metadata["version"] > CHECKPOINT_VERSION:
        raise UserError(f"{path} was written by a newer earsmith. Upgrade earsmith.")
    try:
        found = {file.name: file_crc(file) for file in path.glob("*.safetensors")}
    except FileNotFoundError as error:  # A job has just deleted this checkpoint.
        raise DamagedError(str(error)) from error
    if changed := found.items() ^ metadata.get("files", {}).items():
        raise DamagedError(f"{min(changed)[0]} is lost or changed")
    return metadata


def check_before_publishing(run: Run, checkpoint: Path) -> None:
    """Refuse a checkpoint that is damaged, or whose frozen weights are."""
    base = run.base_file if read_settings(run).model.tune != "full" else None
    for path, check_file in ((checkpoint, check), (base, check_tensors)):
        try:
            if path:
                check_file(path)
        except DamagedError as error:
            raise UserError(
                f"{path} is damaged ({error}). Restore it from a copy, or leave out --checkpoint."
            ) from error


def file_crc(file: Path) -> int:
    crc = 0
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            crc = zlib.crc32(chunk, crc)
    return crc
