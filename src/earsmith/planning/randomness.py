"""Random numbers as pure functions of where they are used, so that no random state is stored."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Stream(IntEnum):
    """One independent sequence per purpose. The values are part of the run format."""

    SPEED = 1
    JITTER = 2
    ORDER = 3
    AUGMENT = 4
    DROPOUT = 5
    LAYERDROP = 6
    WEIGHTS = 7
    JOIN = 8
    TARGET = 9
    MIX = 16
    ACOUSTICS = 20
    PAUSES = 21


def seed_of(stream: Stream, *position: int) -> int:
    """A 63-bit seed for a position such as (seed, step, rank)."""
    state = np.random.SeedSequence([stream, len(position), *position]).generate_state(1, np.uint64)
    return int(state[0]) >> 1


def uniform(seed: int, keys: NDArray[np.int64]) -> NDArray[np.float64]:
    """A number in [0, 1) for each key, whichever other keys are asked for (SplitMix64).

    NumPy's generators do not promise the same numbers in later releases; this does.
    """
    bits = (keys.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)).astype(np.float64) * 2.0**-53


def shuffled(seed: int, count: int) -> NDArray[np.int64]:
    return np.argsort(uniform(seed, np.arange(count)))
