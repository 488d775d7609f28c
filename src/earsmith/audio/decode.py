"""Any audio file to mono samples at 16 kHz. The format is recognised by content, never by name."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from earsmith.audio.sources import AudioError, Block, blocks_of_bytes, blocks_of_file

__all__ = [
    "SAMPLE_RATE",
    "AudioError",
    "Recording",
    "TooLongError",
    "decode",
    "decode_native",
    "read_audio",
    "resampled",
    "stream_audio",
]

SAMPLE_RATE = 16_000
_EMPTY = "it holds no samples"


class TooLongError(AudioError):
    """The audio goes on past the limit that the caller set."""


@dataclass(frozen=True)
class Recording:
    """Decoded audio before resampling, which a caller that only measures it can skip."""

    samples: NDArray[np.float32]
    rate: int
    codec: str
    peak: float

    @property
    def length(self) -> int:
        """How many samples it has at 16 kHz."""
        return _resampled_length(len(self.samples), self.rate)

    def at_16k(self) -> NDArray[np.float32]:
        if self.rate == SAMPLE_RATE:
            return self.samples
        return _fitted(soxr.resample(self.samples, self.rate, SAMPLE_RATE), self.length)


def decode_native(data: bytes, *, max_seconds: float = float("inf")) -> Recording:
    parts, count = [], 0
    with closing(blocks_of_bytes(data)) as blocks:
        for block in blocks:
            parts.append(block.samples)
            count += len(block.samples)
            if count > max_seconds * block.rate:
                raise TooLongError(f"it is longer than {max_seconds / 60:g} minutes")
    if not count or not _resampled_length(count, block.rate):
        raise AudioError(_EMPTY)
    # A lone block is a view of a larger buffer, which a copy lets go of.
    samples = np.concatenate(parts)
    return Recording(samples, block.rate, block.codec, _peak(samples))


def decode(data: bytes) -> NDArray[np.float32]:
    """Mono samples at 16 kHz. Safe in threads, and it releases the GIL while it works."""
    return decode_native(data).at_16k()


def read_audio(path: Path) -> NDArray[np.float32]:
    return np.concatenate(list(stream_audio(path)))


def stream_audio(path: Path) -> Iterator[NDArray[np.float32]]:
    """The samples of `read_audio` in blocks of any size, in flat memory."""
    try:
        file = path.open("rb", buffering=0)
    except OSError as error:
        raise AudioError((error.strerror or "it cannot be opened").lower()) from error
    with file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            blocks = blocks_of_file(file.fileno())
        elif stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            blocks = blocks_of_bytes(file.readall())  # Decoders seek, and a pipe cannot.
        else:
            raise AudioError("it is not a file")
        with closing(blocks):
            yield from resampled(blocks)


def resampled(blocks: Iterable[Block]) -> Iterator[NDArray[np.float32]]:
    stream, rate, taken, given = None, SAMPLE_RATE, 0, 0
    for samples, rate, _ in blocks:
        _peak(samples)
        taken += len(samples)
        if rate != SAMPLE_RATE:
            stream = stream or soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32")
            samples = stream.resample_chunk(samples)
        given += len(samples)
        if len(samples):
            yield samples
    total = _resampled_length(taken, rate)
    if not total:
        raise AudioError(_EMPTY)
    if stream and total > given:
        yield _fitted(stream.resample_chunk(np.zeros(0, np.float32), last=True), total - given)


def _peak(samples: NDArray[np.float32]) -> float:
    peak = float(np.maximum(samples.max(), -samples.min()))
    if not np.isfinite(peak):
        raise AudioError("it holds samples that are not finite numbers")
    return peak


def _resampled_length(count: int, rate: int) -> int:
    return (count * SAMPLE_RATE + rate // 2) // rate


def _fitted(samples: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    if len(samples) >= length:
        return samples[:length]
    return np.pad(samples, (0, length - len(samples)))
