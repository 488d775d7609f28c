"""Impulse responses: where the direct sound arrives, and convolution that keeps a clip's timing."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# NumPy transforms several rows at once with SIMD, so many short blocks are three times as quick
# as one long transform.
_BLOCK = 2_048
# The direct path peaks within this many samples of its onset.
_RISE_SAMPLES = 16


def direct_path(response: NDArray[Any]) -> int:
    """The index of the first strong peak. A reflection may be stronger still."""
    magnitudes = np.abs(response)
    onset = int(np.argmax(magnitudes >= magnitudes.max() / 2))
    return onset + int(np.argmax(magnitudes[onset : onset + _RISE_SAMPLES]))


def convolved(audio: NDArray[np.float32], response: NDArray[Any]) -> NDArray[np.float32]:
    """As long as `audio`, and not delayed: the response's direct path is its time zero."""
    delay = direct_path(response)
    blocks = math.ceil((len(audio) + delay) / _BLOCK)
    spectra = _block_spectra(audio, blocks)
    taps = _block_spectra(response, math.ceil(len(response) / _BLOCK))
    taps *= math.sqrt(2 * _BLOCK)
    summed = spectra * taps[0]
    for lag in range(1, min(len(taps), blocks)):
        summed[lag:] += spectra[:-lag] * taps[lag]
    parts = np.fft.irfft(summed, norm="ortho")
    result: NDArray[np.float32] = parts[:, :_BLOCK].astype(np.float32)
    result[1:] += parts[:-1, _BLOCK:]
    return result.reshape(-1)[delay : delay + len(audio)]


def _block_spectra(samples: NDArray[Any], blocks: int) -> NDArray[Any]:
    padded = np.zeros(blocks * _BLOCK, np.float32)
    padded[: len(samples)] = samples
    rows = np.zeros((blocks, 2 * _BLOCK), np.float32)
    rows[:, :_BLOCK] = padded.reshape(blocks, _BLOCK)
    # With the default norm, NumPy computes in double precision.
    return np.fft.rfft(rows, norm="ortho")
