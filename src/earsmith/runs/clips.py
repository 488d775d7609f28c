"""`clips.npz`: the rows of its store's index that a run trains and evaluates on."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from earsmith.checksums import bytes_checksum
from earsmith.errors import UserError
from earsmith.files import replacing
from earsmith.runs.folder import Run

ClipRows = dict[str, Any]
"""The arrays `train`, `dev` and `joinable`, and for a model with a window `tokens`."""


def clips_checksum(rows: ClipRows) -> str:
    """Of the values, and so the same with any version of NumPy."""
    parts = (name.encode() + rows[name].astype("<i8").tobytes() for name in sorted(rows))
    return f"{bytes_checksum(b''.join(parts)):016x}"


def write_clips(run: Run, rows: ClipRows) -> None:
    with replacing(run.clips_file) as partial, partial.open("wb") as file:
        np.savez(file, **rows)


def read_clips(run: Run) -> ClipRows:
    try:
        rows = _load(run.clips_file)
        if run.state_if_sound().get("clips") not in (None, clips_checksum(rows)):
            raise ValueError("its checksum is wrong")
    except ValueError as error:
        raise UserError(
            f"{run.clips_file} is damaged ({error}). Restore it from a copy, or {run.train_again}."
        ) from error
    return rows


def _load(path: Path) -> ClipRows:
    if not path.exists():
        raise ValueError("it is missing")
    data = io.BytesIO(path.read_bytes())
    try:
        # A member's CRC is checked only if it is read to its end, which NumPy may not do.
        with zipfile.ZipFile(data) as archive:
            rows = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
    except Exception as error:  # Each field of a damaged archive gives another kind of error.
        raise ValueError("it is cut short or changed") from error
    if not rows.keys() >= {"train", "dev", "joinable"}:
        raise ValueError("an array is missing")
    return rows
