"""Pauses around clips, for `augment.pauses`: a pure function of the clip, the seed and the epoch.

A corpus is cut close to its speech, and a live microphone is mostly silent. A model that has never
heard a pause makes words up in one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.planning.randomness import Stream, seed_of, uniform

MOST_SECONDS = 1.6
# A pause is whole frames of a teacher's targets.
UNIT_SAMPLES = 640
# So many pauses are digital silence. The others are noise, so far below the clip's level.
SILENT_SHARE, NOISE_DB = 0.25, (15.0, 55.0)
_MOST_SMOOTHING = 24


class Pauses(NamedTuple):
    chance: float
    longest: int
    """No clip grows past so many samples, so that no pass needs more memory."""
    seed: int

    @classmethod
    def of(cls, chance: float, longest: int, seed: int, epoch: int) -> "Pauses":
        return cls(chance, longest, seed_of(Stream.PAUSES, seed, epoch))

    def lengths(self, rows: NDArray[np.int64], samples: NDArray[np.int64]) -> NDArray[np.int64]:
        """(clips, 2): the samples before and after these clips, whose own lengths are given."""
        draws = uniform(self.seed, 3 * rows[:, None] + np.arange(3))
        most = np.minimum(MOST_SECONDS * SAMPLE_RATE, (self.longest - samples) / 2)
        units = draws[:, 1:] * (most * (draws[:, 0] < self.chance))[:, None] // UNIT_SAMPLES
        lengths: NDArray[np.int64] = units.astype(np.int64) * UNIT_SAMPLES
        return lengths

    def around(
        self, audio: NDArray[np.float32], row: int, before: int, after: int
    ) -> NDArray[np.float32]:
        if not before + after:
            return audio
        draws = uniform(self.seed + 1 + row, np.arange(3 + before + after))
        is_silent, level, colour = draws[0] < SILENT_SHARE, draws[1], draws[2]
        # A longer mean leaves lower frequencies, as a room's noise has.
        noise = np.convolve(draws[3:] - 0.5, np.ones(round(_MOST_SMOOTHING**colour)), "same")
        gain = 0 if is_silent else 10 ** (-np.interp(level, (0, 1), NOISE_DB) / 20)
        noise = (noise * (gain * audio.std() / noise.std())).astype(np.float32)
        return np.concatenate([noise[:before], audio, noise[before:]])
