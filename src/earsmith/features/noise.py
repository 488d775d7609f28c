"""New noise from a few recordings: a stretch of one or two, at another speed and in another colour.

A model that hears only the recordings as they are learns to ignore those very sounds.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.compiled import compiled
from earsmith.runs.sounds import Sound

# A recording plays up to this many times faster or slower.
SPEED_RATIO = 2.0
SECOND_SOUND_CHANCE = 0.3
# The equaliser turns at a frequency in this range. It has one gain below, one there and one above.
TURNING_HERTZ, GAIN_DB = (150.0, 3_000.0), 15.0
NOISE_DRAWS = 11
_FRACTION_BITS = 16


def varied_noise(
    sounds: Sequence[Sound], samples: int, draws: Sequence[float]
) -> NDArray[np.float32]:
    """Noise at an arbitrary level. `draws` are `NOISE_DRAWS` numbers in [0, 1)."""
    noise = np.zeros(samples, np.float32)
    _add_stretch(noise, sounds, *draws[0:3])
    if draws[3] < SECOND_SOUND_CHANCE:
        _add_stretch(noise, sounds, *draws[4:7])
    lowest, highest = TURNING_HERTZ
    gains = (10 ** (GAIN_DB / 20 * (2 * draw - 1)) for draw in draws[8:11])
    equalise(noise, lowest * (highest / lowest) ** draws[7], *gains)
    return noise


def equalise(audio: NDArray[np.float32], hertz: float, *gains: float) -> None:
    """Filter in place, with gains for the frequencies below `hertz`, around it and above it."""
    low, middle, high = gains
    # The bilinear transform of (high s² + middle s + low) / (s² + s + 1).
    k = math.tan(math.pi * hertz / SAMPLE_RATE)
    numerator = (
        high + middle * k + low * k**2,
        2 * (low * k**2 - high),
        high - middle * k + low * k**2,
    )
    denominator = 2 * (k**2 - 1), 1 - k + k**2
    _biquad(audio, np.array([*numerator, *denominator]) / (1 + k + k**2))


def _add_stretch(
    noise: NDArray[np.float32], sounds: Sequence[Sound], choice: float, start: float, speed: float
) -> None:
    sound, one = sounds[int(choice * len(sounds))], 1 << _FRACTION_BITS
    step = round(one * SPEED_RATIO ** (2 * speed - 1))
    _add_looped(noise, sound, int(start * len(sound)) * one, step)


@compiled
def _add_looped(noise: NDArray[Any], sound: NDArray[Any], position: int, step: int) -> None:
    """Positions are in fixed point. The aliases of linear interpolation are only more noise."""
    end, one = (len(sound) - 1) << _FRACTION_BITS, 1 << _FRACTION_BITS
    for i in range(len(noise) if end else 0):
        if position >= end:
            position %= end
        at, fraction = np.uintp(position >> _FRACTION_BITS), position & (one - 1)
        noise[i] += np.float32(sound[at] * (one - fraction) + sound[at + np.uintp(1)] * fraction)
        position += step


@compiled
def _biquad(audio: NDArray[Any], coefficients: NDArray[Any]) -> None:
    b0, b1, b2, a1, a2 = coefficients
    x1 = x2 = y1 = y2 = 0.0
    for i in range(len(audio)):
        # The tiny offset keeps silence from decaying to denormal numbers, which are slow.
        x = audio[i] + 1e-20
        y = b0 * x + b1 * x1 + b2 * x2 - a2 * y2 - a1 * y1
        x2, x1, y2, y1 = x1, x, y1, y
        audio[i] = y
