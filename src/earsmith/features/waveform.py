"""Augmentation of one clip's samples: a shift in time, and background noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.features.augment import WAVEFORM_DRAWS
from earsmith.settings.recipe import AugmentSettings

Audio = NDArray[np.float32]


def disturbed(
    audio: Audio, draws: NDArray[np.float32], settings: AugmentSettings, noises: Sequence[Audio]
) -> Audio:
    """The length stays the same. `draws` is the clip's row of random numbers."""
    shift_draw, chance, which, where, level = draws[WAVEFORM_DRAWS].tolist()
    most = min(settings.shift_seconds * SAMPLE_RATE, len(audio) / 4)
    if shift := round(most * (2 * shift_draw - 1)):
        audio = np.roll(audio, shift)
        audio[slice(0, shift) if shift > 0 else slice(shift, None)] = 0
    if noises and chance < settings.noise:
        noise = noises[int(which * len(noises)) % len(noises)]
        start = int(where * max(len(noise) - len(audio), 0))
        noise = np.resize(noise[start : start + len(audio)], len(audio))
        lowest, highest = settings.noise_snr
        power = float(audio @ audio) / (float(noise @ noise) + 1e-9)
        audio = audio + noise * (power / 10 ** ((lowest + level * (highest - lowest)) / 10)) ** 0.5
    return audio
