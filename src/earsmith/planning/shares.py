"""Dividing a step among ranks and micro-batches. Neither changes which clips the step holds."""

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.planning.epoch import Examples

# Padding that costs about as much as one more forward pass's fixed overhead.
_SPARE_SECONDS = 2.0
_SPARE_FRACTION = 0.05
# Where only attention and convolutions see the padding, large matrix products are worth more of it.
_PACKED_SPARE_FRACTION = 0.3


def share_of(step: Examples, rank: int, ranks: int) -> Examples:
    """This rank's examples: neighbours in length, with an equal part of the audio, or none."""
    samples = step.padded_samples
    middles = np.cumsum(samples) - samples / 2
    owners = (middles * ranks / samples.sum()).astype(np.int64)
    if len(step) <= ranks:
        owners = np.arange(len(step))
    return step[np.flatnonzero(owners == rank)]


def micro_batches(
    samples: NDArray[np.int64], padded_seconds: float, *, packed: bool = False
) -> list[slice]:
    """Cut lengths, longest first, into batches that fit `padded_seconds` with little padding.

    `packed` says that the model's linear layers skip the padding.
    """
    spare_fraction = _PACKED_SPARE_FRACTION if packed else _SPARE_FRACTION
    lengths = samples.tolist()
    budget = padded_seconds * SAMPLE_RATE
    batches, start, padding = [], 0, 0
    for end, length in enumerate(lengths):
        padded = lengths[start] * (end - start + 1)
        padding += lengths[start] - length
        wasteful = padding > _SPARE_SECONDS * SAMPLE_RATE + spare_fraction * padded
        if end > start and (padded > budget or wasteful):
            batches.append(slice(start, end))
            start, padding = end, 0
    return [*batches, slice(start, len(lengths))] if lengths else []
