"""Setting the least confidence that a label needs, from the model's errors on dev clips.

A student gains more from many labels with a few errors than from a few perfect ones. So the aim
is not the lowest error rate among the kept clips. A clip is dropped only if clips of its
confidence are much worse than the teacher's usual, or too bad to learn from at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DEFAULT_CONFIDENCE, KEEP_NOTHING = 0.7, 1.01
# A clip is worth nothing at this many times the teacher's own CER, within these bounds.
_TIMES_USUAL, LEAST_CER_LIMIT, MOST_CER_LIMIT = 2, 0.10, 0.25


class ScoredClip(NamedTuple):
    confidence: float
    errors: int
    characters: int


def cer_of(clips: Sequence[ScoredClip]) -> float:
    return sum(clip.errors for clip in clips) / max(sum(clip.characters for clip in clips), 1)


def choose_threshold(clips: Sequence[ScoredClip]) -> float:
    """The threshold at which the kept clips are worth most. Above 1 if none are worth keeping."""
    limit = min(max(_TIMES_USUAL * cer_of(clips), LEAST_CER_LIMIT), MOST_CER_LIMIT)
    if not clips:
        return KEEP_NOTHING
    confidence, errors, characters = np.array(sorted(clips, reverse=True), float).T
    worth = np.cumsum(limit * characters - np.minimum(errors, characters))
    # A threshold cannot part clips of equal confidence.
    worth[:-1][confidence[:-1] == confidence[1:]] = -np.inf
    last = int(worth.argmax())
    if worth[last] <= 0:
        return KEEP_NOTHING
    if last + 1 < len(clips):
        return round(float(confidence[last] + confidence[last + 1]) / 2, 5)
    # Every dev clip is worth keeping, and they say nothing of lower confidences. The errors are
    # taken to grow in line with the doubt, as far as the default.
    errors_per_doubt = errors.sum() / max((1 - confidence) @ characters, 1e-9)
    extrapolated = 1 - limit / max(errors_per_doubt, limit)
    return round(float(min(confidence[-1], max(extrapolated, DEFAULT_CONFIDENCE))), 5)
