"""`metrics.jsonl`: one line per step and one per evaluation, none of them twice."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from earsmith.fence import AppendedFile
from earsmith.runs.records import decode_line, encode_line, has_type, line_checksum

MetricsLine = Mapping[str, Any]
"""A step's line has a `loss`. The other keys depend on the model; docs/formats.md lists them."""

# What is needed of the latest lines is looked for this far back.
TAIL_BYTES = 2_000_000
_NUMBERS = {"epoch", "fraction", "job"} | {
    f"{name}seconds" for name in ("", "audio_", "wait_", "elapsed_")
}


class RawLine(NamedTuple):
    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    @property
    def is_whole(self) -> bool:
        """The last line is not, while a job writes it or after one was killed."""
        return self.data.endswith(b"\n")

    def figures(self) -> MetricsLine | None:
        """None if the line is damaged, or not whole."""
        with suppress(ValueError):
            figures = decode_line(self.data)
            if self.is_whole and (line_checksum(self.data) or _is_plausible(figures)):
                return figures
        return None


class MetricsLog:
    """Opening it drops the lines after `length` bytes: their steps are about to be taken again."""

    def __init__(self, path: Path, length: int) -> None:
        self._path = path
        self._file = AppendedFile(path)
        self._file.truncate(min(length, path.stat().st_size))

    def write(self, line: MetricsLine) -> None:
        data = encode_line({key: None if _is_not_finite(one) else one for key, one in line.items()})
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            error.filename = self._path
            raise

    def sync(self) -> int:
        """Flush the file to disk, and return its length."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


def read_metrics(path: Path) -> Iterator[MetricsLine]:
    """The sound lines. `check_metrics` tells whether there are others."""
    return filter(None, map(RawLine.figures, raw_lines(path)))


def raw_lines(path: Path, near: int | None = 0) -> Iterator[RawLine]:
    """The lines from `TAIL_BYTES` before the byte `near`, or before the end if that is None."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if start := file.seek(max(min(size, size if near is None else near) - TAIL_BYTES, 0)):
            start += len(file.readline())
        for data in file:
            yield (line := RawLine(start, data))
            if not line.is_whole:  # Its rest, if it came now, would look like a damaged line.
                return
            start = line.end


def last_checksum(path: Path) -> int | None:
    """That of the last whole line, if it has one."""
    whole = [line.data for line in raw_lines(path, None) if line.is_whole]
    with suppress(IndexError, ValueError):
        return line_checksum(whole[-1])
    return None


def length_to_keep(path: Path, recorded: int, is_kept: Callable[[MetricsLine], bool]) -> int:
    """Where a checkpoint's lines end. That was `recorded`, until lines were lost or added."""
    length = None
    for line in raw_lines(path, recorded):
        if length is None:
            length = line.start
        if figures := line.figures():
            length = line.end if is_kept(figures) else length
        elif line.is_whole and line.start == length < recorded:
            length = line.end  # A damaged line stays, for the report to name.
    return length or 0


def _is_plausible(figures: MetricsLine) -> bool:
    """For a line without a checksum: whether what is read of it has the right types."""
    scores = {key for key in figures if key == "loss" or key.startswith("dev_")}
    numbers = {key for key in scores if figures[key] is not None or not key.endswith("loss")}
    return (
        bool(scores)
        and has_type(figures.get("step"), int)
        and all(has_type(figures[key], float) for key in numbers | (_NUMBERS & figures.keys()))
    )


def _is_not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
