"""Which clips are in which step: a pure function of the lengths, the settings and the seed.

Clips are first joined into examples, most often of one clip each. The examples are sorted by their
length after speed perturbation and cut into buckets, and the buckets are shuffled. A little noise
on the sort key gives an example new neighbours each epoch, and costs about 1% of padding. The
number of ranks plays no part.

With `batch.buckets`, as a run on GPUs has, a bucket is one of the passes of `shapes.py` instead: as
many examples as fit when they are padded to the grid. Every step then has that many buckets.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.planning.randomness import Stream, seed_of, shuffled, uniform
from earsmith.planning.shapes import grid_lengths

LENGTH_JITTER = 0.02
# A larger step takes several buckets, so that no step holds only short or only long examples.
BUCKET_SECONDS = 400.0


class Grouping(NamedTuple):
    """Which clips make up each example: the first `counts[0]` of `rows`, and so on."""

    rows: NDArray[np.int64]
    counts: NDArray[np.int64]


Joiner = Callable[[NDArray[np.int64], int], Grouping]
"""Groups every clip once, given the clips' lengths and a seed. It must depend on nothing else."""


@dataclass(frozen=True)
class Examples:
    """Some examples of an epoch: a step, a rank's share of it, or a micro-batch.

    Example i is the clips `epoch_rows[starts[i] : starts[i] + counts[i]]`, played end to end.
    """

    epoch_rows: NDArray[np.int64]
    starts: NDArray[np.int64]
    counts: NDArray[np.int64]
    speeds: NDArray[np.float64]
    samples: NDArray[np.int64]
    """Lengths after speed perturbation."""
    window_samples: int = 0
    """The length that the model pads every example to, if it has one."""
    buckets: NDArray[np.int64] | None = None
    """In a step: the bucket of each example, counted from 0."""
    epoch_keys: NDArray[np.int64] | None = None
    """A distinct number for each entry of `epoch_rows`, if a clip may come more than once."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, part: slice | NDArray[np.int64]) -> "Examples":
        return replace(
            self,
            starts=self.starts[part],
            counts=self.counts[part],
            speeds=self.speeds[part],
            samples=self.samples[part],
            buckets=None if self.buckets is None else self.buckets[part],
        )

    @property
    def padded_samples(self) -> NDArray[np.int64]:
        """The lengths that decide what each example costs."""
        return np.maximum(self.samples, self.window_samples)

    @property
    def first_rows(self) -> NDArray[np.int64]:
        """Each example's first clip."""
        return self.epoch_rows[self.starts]

    @property
    def keys(self) -> NDArray[np.int64]:
        """What identifies each example within an epoch, and seeds its augmentation."""
        return self.first_rows if self.epoch_keys is None else self.epoch_keys[self.starts]

    def clip_keys(self, example: int) -> NDArray[np.int64]:
        """The same for each clip of one example."""
        keys = self.epoch_rows if self.epoch_keys is None else self.epoch_keys
        return keys[self.starts[example] :][: self.counts[example]]

    @property
    def rows(self) -> list[list[int]]:
        """The clips of each example."""
        spans = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        return [self.epoch_rows[start : start + count].tolist() for start, count in spans]

    @property
    def seconds(self) -> float:
        return int(self.samples.sum()) / SAMPLE_RATE


@dataclass(frozen=True)
class EpochPlan:
    examples: Examples
    """All of the epoch's, in buckets of similar length."""
    bucket_bounds: NDArray[np.int64]
    bucket_order: NDArray[np.int64]
    buckets_per_step: int

    def __len__(self) -> int:
        return math.ceil(len(self.bucket_order) / self.buckets_per_step)

    def step(self, index: int) -> Examples:
        """Its examples, longest first."""
        buckets = self.bucket_order[index * self.buckets_per_step :][: self.buckets_per_step]
        spans = [np.arange(self.bucket_bounds[b], self.bucket_bounds[b + 1]) for b in buckets]
        examples = self.examples[np.concatenate(spans)]
        if not examples.window_samples:
            numbers = np.repeat(np.arange(len(spans)), list(map(len, spans)))
            examples = replace(examples, buckets=numbers)
        return examples[np.argsort(-examples.samples, kind="stable")]


def perturbed(samples: NDArray[np.int64], speeds: NDArray[np.float64] | float) -> NDArray[np.int64]:
    """Lengths of clips that are played at these speeds."""
    return np.maximum(samples / speeds, 1).astype(np.int64)


def plan_epoch(
    samples: NDArray[np.int64],
    batch_seconds: float,
    speed_range: float,
    seed: int,
    epoch: int,
    join: Joiner | None = None,
    buckets: int | None = None,
) -> EpochPlan:
    """Plan steps of at most `batch_seconds` of audio. A longer example is a bucket of its own."""
    if join:
        rows, counts = join(samples, seed_of(Stream.JOIN, seed, epoch))
    else:
        rows, counts = np.arange(len(samples)), np.ones_like(samples)
    starts = np.cumsum(counts) - counts
    speeds = 1 + speed_range * (2 * uniform(seed_of(Stream.SPEED, seed, epoch), rows[starts]) - 1)
    lengths = perturbed(np.add.reduceat(samples[rows], starts), speeds)
    jitter = LENGTH_JITTER * uniform(seed_of(Stream.JITTER, seed, epoch), rows[starts])
    # The jitter is finer than the grid, so there it shuffles all that are padded to one length.
    sorted_by = (grid_lengths(lengths) if buckets else lengths) * (1 + jitter)
    examples = Examples(rows, starts, counts, speeds, lengths)[np.argsort(-sorted_by)]

    per_step = buckets or usual_buckets(batch_seconds, int(lengths.max(initial=0)))
    budget = int(batch_seconds * SAMPLE_RATE) // per_step
    if buckets:
        sizes = np.maximum(budget // grid_lengths(examples.samples), 1)
        bounds = _in_whole_steps(_bounds_of(sizes), buckets)
    else:
        bounds = _bounds_of(_fitting_sizes(examples.samples, budget))
    order = shuffled(seed_of(Stream.ORDER, seed, epoch), len(bounds) - 1)
    return EpochPlan(examples, bounds, order, per_step)


def usual_buckets(batch_seconds: float, longest: int) -> int:
    """The buckets of a step without `batch.buckets`, given the samples of the longest example."""
    bucket_samples = max(BUCKET_SECONDS * SAMPLE_RATE, 2 * longest)
    return max(1, int(int(batch_seconds * SAMPLE_RATE) // bucket_samples))


def join_pairs(
    samples: NDArray[np.int64], seed: int, chance: float | NDArray[np.float64]
) -> Grouping:
    """Pair clips at random, but never into an example that is longer than the longest clip.

    `chance` is the probability that a clip is offered a partner: one for all, or one per clip.
    """
    every_row = np.arange(len(samples))
    draws = uniform(seed, every_row)
    offered = np.flatnonzero(draws < chance)
    pairs = offered[np.argsort(draws[offered])][: len(offered) // 2 * 2].reshape(-1, 2)
    first, second = pairs[samples[pairs].sum(1) <= samples.max(initial=0)].T
    partners = np.full(len(samples), -1)
    partners[first] = second
    table = np.delete(np.stack([every_row, partners], 1), second, axis=0)
    return Grouping(table[table >= 0], (table >= 0).sum(1))


def _fitting_sizes(lengths: NDArray[np.int64], budget: int) -> NDArray[np.int64]:
    """For each example, the size of a bucket that begins with it and fits the budget.

    Sizes are rounded down to a multiple of 2, 4 or 8, which usual numbers of ranks divide evenly:
    seven examples of one length would leave one of two ranks idle for a quarter of the step.
    """
    ends = np.cumsum(lengths)
    fitting = np.searchsorted(ends, ends - lengths + budget, side="right") - np.arange(len(ends))
    multiple = np.select([fitting >= 64, fitting >= 24, fitting >= 2], [8, 4, 2], 1)
    sizes: NDArray[np.int64] = np.maximum(fitting - fitting % multiple, 1)
    return sizes


def _bounds_of(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Bounds of consecutive buckets, each of the size that is given for its first example."""
    bounds = [0]
    while bounds[-1] < len(sizes):
        bounds.append(min(bounds[-1] + int(sizes[bounds[-1]]), len(sizes)))
    return np.array(bounds)


def _in_whole_steps(bounds: NDArray[np.int64], per_step: int) -> NDArray[np.int64]:
    """Halve the buckets with the most examples, until the last step is short of none."""
    largest = list(zip((-np.diff(bounds)).tolist(), bounds[:-1].tolist(), strict=True))
    heapq.heapify(largest)
    while len(largest) % per_step and largest[0][0] < -1:
        negative_size, start = heapq.heappop(largest)
        half = -negative_size // 2
        heapq.heappush(largest, (-half, start))
        heapq.heappush(largest, (negative_size + half, start + half))
    return np.array([*sorted(start for _, start in largest), bounds[-1]])
