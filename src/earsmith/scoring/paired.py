"""Whether two systems differ on the same clips by more than chance.

A speaker's clips go wrong together, and one system may simply suit a voice, so speakers are what is
drawn. Each draw keeps each speaker with a chance of one half: the half-sample bootstrap. For equal
systems its error rate is exact, whereas drawing with replacement about doubles it at ten speakers.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

DRAWS = 19_999
LEVEL = 0.05
# With fewer groups than this, clips are drawn instead.
LEAST_GROUPS = 3
# Fewer units have too few halves to reach LEVEL, and are given Student's t.
_LEAST_FOR_HALVES = 7
_CHUNK_CELLS = 1 << 22

Floats = NDArray[np.float64]


class PairedDifference(NamedTuple):
    difference: float
    interval: list[float]
    p_value: float
    units: int
    """How many groups, or else clips, were drawn from."""
    is_by_group: bool


def paired_difference(
    changes: ArrayLike, sizes: ArrayLike, groups: Sequence[str]
) -> PairedDifference:
    """sum(changes) / sum(sizes), with its 95% interval. Each has an entry for each of 2+ clips."""
    clips = np.array([changes, sizes], np.float64).T
    names, group_of = np.unique(groups, return_inverse=True)
    is_by_group = len(names) >= LEAST_GROUPS
    sums = np.array([np.bincount(group_of, one) for one in clips.T], np.float64).T
    units = sums if is_by_group else clips
    if not clips[:, 0].any():
        return PairedDifference(0.0, [0.0, 0.0], 1.0, len(units), is_by_group)
    random = np.random.default_rng(0)
    if len(units) >= _LEAST_FOR_HALVES:
        halves = np.concatenate(list(_half_sums(units, random)))
        # An empty half counts against a difference in either direction.
        is_empty = ~halves.any(1)
        lows, highs = (np.where(is_empty, bound, _ratio(halves)) for bound in (-np.inf, np.inf))
    else:
        # A few speakers may agree by luck more closely than their own clips do.
        least = max(_jackknife_error(clips), 1 / max(clips[:, 1].sum(), 1)) / 2
        error = max(_jackknife_error(units), least)
        spread = error * random.standard_t(len(units) - 1, DRAWS)
        lows, highs = _ratio(clips.sum(0)) - spread, _ratio(clips.sum(0)) + spread
    # The bounds exclude zero exactly when the p-value is at most LEVEL.
    tail = round(LEVEL / 2 * (DRAWS + 1))
    interval = np.array([np.sort(lows)[tail - 1], np.sort(highs)[-tail]])
    against = min(np.count_nonzero(lows <= 0), np.count_nonzero(highs >= 0))
    return PairedDifference(
        difference=float(_ratio(clips.sum(0))),
        interval=np.nan_to_num(interval, neginf=-1, posinf=1).tolist(),
        p_value=min(2 * (int(against) + 1) / (DRAWS + 1), 1.0),
        units=len(units),
        is_by_group=is_by_group,
    )


def _ratio(sums: Floats) -> Floats:
    """From (..., 2), a change and a size, to (...)."""
    return sums[..., 0] / np.maximum(sums[..., 1], 1)


def _half_sums(units: Floats, random: np.random.Generator) -> Iterator[Floats]:
    """(draws, 2) in chunks: the sums over random halves of the units."""
    step = max(_CHUNK_CELLS // len(units), 1)
    for start in range(0, DRAWS, step):
        yield random.integers(2, size=(min(step, DRAWS - start), len(units)), dtype=bool) @ units


def _jackknife_error(units: Floats) -> float:
    return float(_ratio(units.sum(0) - units).std() * np.sqrt(len(units) - 1))
