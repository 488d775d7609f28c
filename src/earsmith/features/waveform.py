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
    """Shift a clip and mix in noise, keeping its length. `draws` is its row of random numbers."""
    shift_draw, mix_draw, file_draw, start_draw, snr_draw = draws[WAVEFORM_DRAWS].tolist()
    max_shift_samples = min(settings.shift_seconds * SAMPLE_RATE, len(audio) / 4)
    if shift := round(max_shift_samples * (2 * shift_draw - 1)):
        silence = np.zeros(abs(shift), audio.dtype)
        audio = np.concatenate(
            (silence, audio[:-shift]) if shift > 0 else (audio[-shift:], silence)
        )
    if noises and mix_draw < settings.noise:
        noise = noises[int(file_draw * len(noises)) % len(noises)]
        start = int(start_draw * max(len(noise) - len(audio), 0))
        noise = noise[start : start + len(audio)]
        if len(noise) < len(audio):
            noise = np.resize(noise, len(audio))
        lowest_db, highest_db = settings.noise_snr
        snr_db = lowest_db + snr_draw * (highest_db - lowest_db)
        power_ratio = float(audio @ audio) / (float(noise @ noise) + 1e-9)
        audio = audio + noise * (power_ratio / 10 ** (snr_db / 10)) ** 0.5
    return audio
