"""What a user may give as a recording: a path, a file's bytes, a file object or an array."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from earsmith.audio.arrays import MAX_CHANNELS, blocks_of_array
from earsmith.audio.decode import stream_audio
from earsmith.console import warn

Source = str | Path | bytes | BinaryIO | ArrayLike


def blocks_of(source: Source, sample_rate: int, name: str) -> Iterator[NDArray[np.float32]]:
    """Mono at 16 kHz. Only an array needs `sample_rate`. `name` is for messages."""
    given: Any = source
    if isinstance(given, str | Path):
        return stream_audio(Path(given))
    if _is_bytes(given):
        return stream_audio(io.BytesIO(given), name)
    if hasattr(given, "read"):
        return stream_audio(given, name)
    return blocks_of_array(given, sample_rate)


def name_of(source: Source) -> str | None:
    """A path as it was given, or the name of a file object that has one."""
    name = source if isinstance(source, str | Path) else None
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
    return str(name) if isinstance(name, str | Path) else None


def is_collection(given: Any) -> bool:
    """Whether this holds recordings, and is not one recording or a list of samples."""
    if isinstance(given, str | bytes | bytearray | memoryview):
        return False
    if isinstance(given, Sequence):
        return not (len(given) and isinstance(given[0], int | float | np.number))
    is_one = hasattr(given, "read") or hasattr(given, "__array__")
    return isinstance(given, Iterable) and not is_one


def several_recordings(given: Any) -> Iterable[Source] | None:
    """None for one recording, which a list also is if it forms an array with channels."""
    if isinstance(given, list | tuple) and all(map(_is_row, given)):
        lengths = set(map(len, given))
        if len(lengths) <= 1 and min([len(given), *lengths]) <= MAX_CHANNELS:
            if 1 < len(given) <= MAX_CHANNELS:
                warn(
                    f"The {len(given)} arrays of equal length are taken as the channels of one "
                    "recording. For separate recordings, pass iter(arrays)."
                )
            return None
    return given if is_collection(given) else None


def _is_row(row: Any) -> bool:
    if isinstance(row, list | tuple):
        return not is_collection(row)
    return getattr(row, "ndim", 0) == 1 and not _is_bytes(row)


def _is_bytes(given: object) -> bool:
    is_view_of_bytes = isinstance(given, memoryview) and given.format == "B"
    return is_view_of_bytes or isinstance(given, bytes | bytearray)
