"""Audio that a program passes as an array."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from earsmith.audio.blocks import BLOCK_VALUES, AudioError, Block, DecodeReport
from earsmith.audio.channels import mono_blocks
from earsmith.audio.decode import resampled

MAX_CHANNELS = 32
RATES = range(1_000, 768_001)


def blocks_of_array(audio: ArrayLike, sample_rate: int) -> Iterator[NDArray[np.float32]]:
    """Mono at 16 kHz, from floats or PCM integers, with or without an axis of channels."""
    array = np.asarray(audio)
    check_rate(sample_rate)
    samples = float_samples(array)
    if not array.size:
        raise AudioError("it holds no samples")
    if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MAX_CHANNELS):
        raise AudioError(f"its shape, {array.shape}, is not samples, or samples by channels")
    is_by_channels = array.ndim == 2 and array.shape[1] < array.shape[0]
    channels = samples.T if is_by_channels else np.atleast_2d(samples)

    def blocks() -> Generator[Block, None, None]:
        step = BLOCK_VALUES // len(channels)
        for start in range(0, channels.shape[1], step):
            yield Block(channels[:, start : start + step], int(sample_rate))

    return resampled(mono_blocks(blocks, None, DecodeReport()))


def check_rate(sample_rate: int) -> None:
    if sample_rate not in RATES:
        raise AudioError(f"its sample rate, {sample_rate}, is not one in hertz")


def float_samples(array: NDArray[Any]) -> NDArray[np.float32]:
    """PCM integers are scaled to lie between -1 and 1."""
    is_pcm = array.dtype.kind in "iu" and array.dtype.itemsize <= 4
    if not (is_pcm or array.dtype.kind == "f"):
        raise AudioError(f"it holds {array.dtype}, and not floats or 8, 16 or 32-bit integers")
    samples = array.astype(np.float32)
    if is_pcm:
        samples = samples / 2 ** (8 * array.dtype.itemsize - 1) - (array.dtype.kind == "u")
    return samples
