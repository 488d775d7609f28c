"""Whisper's log-mel features, in NumPy, so that an export needs no PyTorch.

The audio is padded with silence to 30 seconds, and not the features with zeros: a feature of zero
stands for a fairly loud noise.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE

WINDOW_SAMPLES, FFT, HOP = 30 * SAMPLE_RATE, 400, 160
FRAME_SAMPLES = 2 * HOP
"""The step between the encoder's outputs, and between two time tokens."""
LEAST_ENERGY, DECADES = 1e-10, 8.0
"""Energies are raised to this, and to this many powers of ten below the window's highest."""
# Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
_KNEE_HERTZ, _KNEE_MEL, _MELS_PER_LOG = 1_000.0, 15.0, 27 / np.log(6.4)


@cache
def mel_filters(bins: int, fft: int = FFT) -> NDArray[np.float32]:
    """(bins, fft // 2 + 1): triangles of equal area."""
    top = _KNEE_MEL + _MELS_PER_LOG * np.log(SAMPLE_RATE / 2 / _KNEE_HERTZ)
    mels = np.linspace(0, top, bins + 2)
    edges = _KNEE_HERTZ * np.where(
        mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp((mels - _KNEE_MEL) / _MELS_PER_LOG)
    )
    hertz = np.fft.rfftfreq(fft, 1 / SAMPLE_RATE)
    triangles = np.array([np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(bins)])
    return np.asarray(triangles * 2 / (edges[2:] - edges[:-2])[:, None], np.float32)


def whisper_features(audio: NDArray[np.float32], bins: int) -> NDArray[np.float32]:
    """Up to 30 seconds of samples to (bins, 3000)."""
    padded = np.pad(np.pad(audio, (0, WINDOW_SAMPLES - len(audio))), FFT // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, FFT)[:-1:HOP]
    spectra = np.fft.rfft(frames * np.hanning(FFT + 1)[:-1].astype(np.float32))
    energies = mel_filters(bins) @ (spectra.real**2 + spectra.imag**2).T
    decades = np.log10(np.maximum(energies, LEAST_ENERGY))
    return np.asarray(np.maximum(decades, decades.max() - DECADES) / 4 + 1, np.float32)
