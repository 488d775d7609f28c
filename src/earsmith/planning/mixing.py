"""Which clips an epoch takes from several corpora: a pure function of the weights and the seed.

An epoch holds as much audio as the corpora do together, divided by the weights. Each corpus is an
endless series of passes over its clips, each pass in its own order, and each epoch takes the next
stretch of that series. So no clip comes again until all the others of its corpus have come.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from earsmith.planning.epoch import EpochPlan
from earsmith.planning.randomness import Stream, seed_of, shuffled


def draw_clips(
    samples: NDArray[np.int64],
    corpora: NDArray[np.int64],
    weights: Sequence[float],
    seed: int,
    epoch: int,
) -> NDArray[np.int64]:
    """The epoch's clips, with repeats. `corpora` is each clip's place in `weights`."""
    total, drawn = int(samples.sum()), []
    for corpus, weight in enumerate(weights):
        clips, quota = np.flatnonzero(corpora == corpus), math.ceil(weight / sum(weights) * total)
        if not (quota and len(clips)):
            continue
        length = int(samples[clips].sum())
        first_pass, begin = divmod(epoch * quota, length)
        passes, end = divmod(begin + quota, length)
        drawn.append(np.tile(clips, max(passes - 1, 0)))
        # The order matters only in the first and the last pass, of which the epoch takes a part.
        for number in sorted({0, passes}):
            pass_seed = seed_of(Stream.MIX, seed, corpus, first_pass + number)
            order = clips[shuffled(pass_seed, len(clips))]
            starts = np.cumsum(samples[order]) - samples[order]
            is_due = (starts >= begin) | (number > 0)
            drawn.append(order[is_due & ((starts < end) | (number < passes))])
    return np.sort(np.concatenate(drawn))


def of_drawn_clips(plan: EpochPlan, drawn: NDArray[np.int64]) -> EpochPlan:
    """Turn a plan of the entries of `drawn` into one of the clips that they stand for."""
    entries = plan.examples.epoch_rows
    return replace(
        plan, examples=replace(plan.examples, epoch_rows=drawn[entries], epoch_keys=entries)
    )
