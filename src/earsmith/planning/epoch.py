"""Which clips are in which step: a pure function of the lengths, the settings and the seed.

Clips are sorted by their length after speed perturbation, cut into groups, and the groups are
shuffled. A little noise on the sort key gives a clip new neighbours each epoch, and costs about
1% of padding. The number of ranks plays no part. Two clips that are joined count as one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.planning.randomness import Stream, seed_of, shuffled, uniform

ALONE = -1
LENGTH_JITTER = 0.02
# A larger step joins several groups, so that no step holds only short or only long clips.
GROUP_SECONDS = 400.0


@dataclass(frozen=True)
class Selection:
    """Some clips of a split, each at its speed: a step, a rank's share of it, or a micro-batch."""

    rows: NDArray[np.int64]
    speeds: NDArray[np.float64]
    samples: NDArray[np.int64]
    """Lengths after speed perturbation, longest first."""
    followers: NDArray[np.int64]
    """The row that is joined to the end of each, and counted in its length; or ALONE."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice | NDArray[np.int64]) -> "Selection":
        return Selection(
            self.rows[part], self.speeds[part], self.samples[part], self.followers[part]
        )

    @property
    def all_rows(self) -> NDArray[np.int64]:
        return np.concatenate([self.rows, self.followers[self.followers != ALONE]])

    @property
    def seconds(self) -> float:
        return int(self.samples.sum()) / SAMPLE_RATE

    def longest_first(self) -> "Selection":
        return self[np.argsort(-self.samples, kind="stable")]


@dataclass(frozen=True)
class EpochPlan:
    clips: Selection
    """Every clip once, in groups of similar length."""
    group_bounds: NDArray[np.int64]
    group_order: NDArray[np.int64]
    groups_per_step: int

    def __len__(self) -> int:
        return math.ceil(len(self.group_order) / self.groups_per_step)

    def step(self, index: int) -> Selection:
        groups = self.group_order[index * self.groups_per_step :][: self.groups_per_step]
        places = [np.arange(self.group_bounds[g], self.group_bounds[g + 1]) for g in groups]
        return self.clips[np.concatenate(places)].longest_first()


def perturbed(samples: NDArray[np.int64], speeds: NDArray[np.float64] | float) -> NDArray[np.int64]:
    """Lengths of clips that are played at these speeds."""
    return np.maximum(samples / speeds, 1).astype(np.int64)


def unperturbed(samples: NDArray[np.int64]) -> Selection:
    """All clips at their own speed, as evaluation takes them."""
    rows = np.arange(len(samples))
    return Selection(rows, np.ones(len(rows)), samples, np.full_like(rows, ALONE)).longest_first()


def plan_epoch(
    samples: NDArray[np.int64],
    batch_seconds: float,
    speed_range: float,
    seed: int,
    epoch: int,
    join: float | NDArray[np.float64] = 0.0,
) -> EpochPlan:
    """Plan steps of at most `batch_seconds` of audio. A longer clip is a step of its own.

    `join` is the chance, for all clips or for each, that it is offered a partner.
    """
    rows, followers = _pairs(samples, join, seed_of(Stream.JOIN, seed, epoch))
    samples = samples[rows] + np.where(followers == ALONE, 0, samples[followers])
    speeds = 1 + speed_range * (2 * uniform(seed_of(Stream.SPEED, seed, epoch), rows) - 1)
    lengths = perturbed(samples, speeds)
    keys = lengths * (1 + LENGTH_JITTER * uniform(seed_of(Stream.JITTER, seed, epoch), rows))
    clips = Selection(rows, speeds, lengths, followers)[np.argsort(-keys)]

    budget = int(batch_seconds * SAMPLE_RATE)
    group_samples = max(GROUP_SECONDS * SAMPLE_RATE, 2 * int(lengths.max(initial=0)))
    groups_per_step = max(1, int(budget // group_samples))
    bounds = _cut(clips.samples, budget // groups_per_step)
    order = shuffled(seed_of(Stream.ORDER, seed, epoch), len(bounds) - 1)
    return EpochPlan(clips, bounds, order, groups_per_step)


def _pairs(
    samples: NDArray[np.int64], chance: float | NDArray[np.float64], seed: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows that follow no other, and their followers. No pair outgrows the longest clip."""
    draws, followers = uniform(seed, np.arange(len(samples))), np.full(len(samples), ALONE)
    offered = np.flatnonzero(draws < chance)
    pairs = offered[np.argsort(draws[offered])][: len(offered) // 2 * 2].reshape(-1, 2)
    first, second = pairs[samples[pairs].sum(1) <= samples.max(initial=0)].T
    followers[first] = second
    rows = np.delete(np.arange(len(samples)), second)
    return rows, followers[rows]


def _cut(lengths: NDArray[np.int64], budget: int) -> NDArray[np.int64]:
    """Bounds of consecutive groups that each fit the budget.

    Sizes are rounded down to a multiple of 2, 4 or 8, which usual numbers of ranks divide evenly:
    seven clips of one length would leave one of two ranks idle for a quarter of the step.
    """
    ends = np.cumsum(lengths)
    fitting = np.searchsorted(ends, ends - lengths + budget, side="right") - np.arange(len(ends))
    multiple = np.select([fitting >= 64, fitting >= 24, fitting >= 2], [8, 4, 2], 1)
    sizes = np.maximum(fitting - fitting % multiple, 1).tolist()
    bounds = [0]
    while bounds[-1] < len(sizes):
        bounds.append(bounds[-1] + sizes[bounds[-1]])
    return np.array(bounds)
