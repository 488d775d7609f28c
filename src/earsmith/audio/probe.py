"""A made-up sound, on which an export is compared with the model that it came from."""

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE


def voice_like(seconds: float, seed: int) -> NDArray[np.float32]:
    """Harmonics that glide and swell as a voice does, over a little noise."""
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE + seed
    phase = 2 * np.pi * (140 * time + 6 * np.sin(5 * time))
    voice = sum(np.sin(k * phase) * np.cos(k * time + k) ** 2 / k for k in range(1, 24))
    noise = np.random.default_rng(seed).standard_normal(len(time))
    return np.array(0.1 * voice * np.sin(9 * time) ** 2 + 0.003 * noise, np.float32)
