"""Impulse responses that need no files: a simulated room, and the band of a telephone line."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.features.noise import equalise
from earsmith.planning.randomness import uniform

# How much stronger the direct sound is than the reverberation: from across a room to arm's length.
DIRECT_DB = (-6.0, 10.0)
# The reflections reach their full density this long after the direct sound.
DIFFUSE_SECONDS = 0.04
# The treble's reverberation time is this share of the room's, since walls and air absorb it.
TREBLE_HERTZ, TREBLE_SHARE = 2_000.0, (0.4, 1.0)
ROOM_DRAWS = 4
TELEPHONE_HERTZ = (300.0, 3_400.0)
_TELEPHONE_TAPS, _KAISER_BETA = 401, 8.0


def simulated_room(rt60_range: tuple[float, float], draws: Sequence[float]) -> NDArray[np.float32]:
    """A direct path, and then random reflections that grow denser as they decay.

    This is the statistical model of a room, which needs no geometry. The response ends where it has
    fallen by 40 dB. `draws` are `ROOM_DRAWS` numbers in [0, 1).
    """
    rt60, direct_db, treble_share = map(between, (rt60_range, DIRECT_DB, TREBLE_SHARE), draws)
    count = math.ceil(rt60 * SAMPLE_RATE * 40 / 60)
    amplitudes, chances = uniform(int(draws[3] * 2**53), np.arange(2 * count)).reshape(2, count)
    seconds = np.arange(count, dtype=np.float32) / SAMPLE_RATE
    is_reflection = chances < (seconds / DIFFUSE_SECONDS) ** 2
    reflections = (amplitudes - 0.5).astype(np.float32) * is_reflection
    bass = reflections.copy()
    equalise(bass, TREBLE_HERTZ, 1, 0.5, 0)
    decay = -math.log(1_000) / rt60 * seconds
    response: NDArray[np.float32] = bass * np.exp(decay)
    response += (reflections - bass) * np.exp(decay / treble_share)
    direct = math.sqrt(float(np.square(response).sum()) * 10 ** (direct_db / 10))
    # It is never weaker than a reflection, so it is found again as the direct path.
    response[0] = max(direct, float(np.abs(response).max()), 1e-6)
    return response


def telephone_band() -> NDArray[np.float32]:
    """A band-pass filter of linear phase, which is 80 dB down from 200 Hz outside the band."""
    positions = np.arange(_TELEPHONE_TAPS) - _TELEPHONE_TAPS // 2
    low, high = (2 * hertz / SAMPLE_RATE for hertz in TELEPHONE_HERTZ)
    ideal = high * np.sinc(high * positions) - low * np.sinc(low * positions)
    return np.array(ideal * np.kaiser(_TELEPHONE_TAPS, _KAISER_BETA), np.float32)


def between(bounds: tuple[float, float], draw: float) -> float:
    return bounds[0] + draw * (bounds[1] - bounds[0])
