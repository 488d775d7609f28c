"""A file with a place for one tensor per clip, which all ranks share.

Each clip's size is known beforehand, and with that its place. A checksum follows it. A clip that is
unwritten, half written or damaged fails that check, and reads as missing.
"""

import math
import os
import zlib
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# No two clips share a page, which two nodes could then overwrite for each other.
PAGE_BYTES, CHECKSUM_BYTES = 4_096, 4


class ClipCache:
    def __init__(
        self,
        path: Path,
        frames: NDArray[np.int64],
        width: int,
        dtype: torch.dtype,
        most_bytes: float = math.inf,
    ) -> None:
        """Clip c is a tensor of (frames[c], width). Clips past `most_bytes` are not kept."""
        self._width, self._dtype = width, dtype
        self._sizes = frames * width * dtype.itemsize + CHECKSUM_BYTES
        spans = self._sizes + -self._sizes % PAGE_BYTES
        self._offsets, self.fits = np.cumsum(spans) - spans, np.cumsum(spans) <= most_bytes
        self.bytes = int(spans[self.fits].sum())
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def close(self) -> None:
        os.close(self._file)

    def read(self, clip: int) -> Tensor | None:
        if not self.fits[clip]:
            return None
        size = int(self._sizes[clip])
        data = bytearray(os.pread(self._file, size, int(self._offsets[clip])))
        values = data[:-CHECKSUM_BYTES]
        if len(data) != size or data[-CHECKSUM_BYTES:] != _checksum(values, clip):
            return None
        return torch.frombuffer(values, dtype=self._dtype).view(-1, self._width)

    def write(self, clip: int, tensor: Tensor) -> None:
        if self.fits[clip]:
            values = tensor.view(torch.uint8).numpy().tobytes()
            os.pwrite(self._file, values + _checksum(values, clip), int(self._offsets[clip]))


def _checksum(values: bytes | bytearray, clip: int) -> bytes:
    """Never zero, as an unwritten part of the file is."""
    return (zlib.crc32(values, clip) or 1).to_bytes(CHECKSUM_BYTES)
