"""`metrics.jsonl`: one line per step and one per evaluation, none of them twice."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from earsmith.fence import AppendedFile

MetricsLine = Mapping[str, Any]
"""A step's line has a `loss`. The other keys depend on the model; docs/formats.md lists them."""


class MetricsLog:
    """Opening it drops the lines after `length` bytes: their steps are about to be taken again."""

    def __init__(self, path: Path, length: int) -> None:
        self._path = path
        self._file = AppendedFile(path)
        self._file.truncate(min(length, path.stat().st_size))

    def write(self, line: MetricsLine) -> None:
        plain = {key: None if _is_not_finite(value) else value for key, value in line.items()}
        data = (json.dumps(plain, ensure_ascii=False) + "\n").encode()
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
    """A line that a live job is still writing is passed over."""
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):
                    yield dict(json.loads(line))


def _is_not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)
