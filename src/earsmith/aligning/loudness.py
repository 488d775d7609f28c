"""A recording's loudness over time, which tells a pause from a sound that the model missed."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.recogniser import Audio

FRAME_SAMPLES = 320
FRAMES_PER_SECOND = SAMPLE_RATE // FRAME_SAMPLES
# A frame is quiet if it is this far from the speech around it to the noise, within these limits.
_QUIET_SHARE_OF_RANGE, _QUIET_DECIBELS = 0.6, (4.0, 20.0)
_LEAST_QUIET_FRAMES = 3
_SURROUNDING_FRAMES = 10 * FRAMES_PER_SECOND
# Between two tokens, all that exceeds this is a pause, however loud: it may be music.
_LONGEST_SOUND_SECONDS = 0.6
_SMOOTHING = np.hanning(7) / np.hanning(7).sum()

Seconds = NDArray[np.float64]


class LoudnessMeter:
    """Passes a recording's blocks on, and measures them."""

    def __init__(self, blocks: Iterable[Audio]) -> None:
        self._blocks, self._samples = blocks, 0
        self._decibels = [np.zeros(0, np.float16)]

    def __iter__(self) -> Iterator[Audio]:
        rest = np.zeros(0, np.float32)
        for block in self._blocks:
            self._samples += len(block)
            joined = np.concatenate([rest, block])
            frames, rest = np.split(joined, [len(joined) - len(joined) % FRAME_SAMPLES])
            power = frames.reshape(-1, FRAME_SAMPLES).var(1)
            self._decibels.append((10 * np.log10(power + 1e-10)).astype(np.float16))
            yield block

    def result(self) -> "Loudness":
        return Loudness(np.concatenate(self._decibels), self._samples / SAMPLE_RATE)


class Loudness:
    def __init__(self, decibels: NDArray[np.float16], seconds: float) -> None:
        self.seconds, self.decibels = seconds, decibels
        is_quiet = np.zeros(len(decibels) + 1, bool)
        for start in range(0, len(decibels), _SURROUNDING_FRAMES // 2):
            first = max(start - _SURROUNDING_FRAMES // 4, 0)
            around = decibels[first : first + _SURROUNDING_FRAMES].astype(np.float32)
            noise, speech = np.percentile(around, (5, 90))
            level = speech - np.clip(_QUIET_SHARE_OF_RANGE * (speech - noise), *_QUIET_DECIBELS)
            own = decibels[start : start + _SURROUNDING_FRAMES // 2]
            is_quiet[start + 1 : start + 1 + len(own)] = own <= level
        self._quiet_frames_before = np.cumsum(is_quiet, dtype=np.int32)

    def pauses(self, starts: Seconds, ends: Seconds) -> Seconds:
        """How much of each stretch between two tokens is a pause."""
        first, last = (
            self._quiet_frames_before.take(
                np.rint(times * FRAMES_PER_SECOND).astype(int), mode="clip"
            )
            for times in (starts, ends)
        )
        quiet = np.maximum(last - first, 0) / FRAMES_PER_SECOND
        return np.asarray(np.maximum(quiet, ends - starts - _LONGEST_SOUND_SECONDS))

    def has_quiet(self, start: float, end: float) -> bool:
        first, last = self._quiet_frames_before.take(
            [round(start * FRAMES_PER_SECOND), round(end * FRAMES_PER_SECOND)], mode="clip"
        )
        return bool(last - first >= _LEAST_QUIET_FRAMES)

    def quietest(self, start: float, end: float) -> float:
        """The time between these at which to cut."""
        first, last = int(np.ceil(start * FRAMES_PER_SECOND)), int(end * FRAMES_PER_SECOND)
        if last <= first or not len(self.decibels):
            return (start + end) / 2
        reach = len(_SMOOTHING) // 2
        around = self.decibels.take(range(first - reach, last + reach), mode="clip")
        quietest = first + int(np.convolve(around, _SMOOTHING, "valid").argmin())
        return (quietest + 0.5) / FRAMES_PER_SECOND
