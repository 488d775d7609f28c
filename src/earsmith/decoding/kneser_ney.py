"""Interpolated modified Kneser-Ney estimates (Chen and Goodman, 1998), in NumPy.

The text is one array of word ids. Its positions are kept sorted by the n-gram that starts there,
and each order only refines the last one's sorting, in blocks. An n-gram is then known by one of its
positions, whatever its order. Finished orders wait on disk, so memory is about 35 bytes a word.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.decoding.ngrams import END, START

Ids = NDArray[np.int32]

BLOCK = 1 << 20
# For a text too small, or too repetitive, to estimate them from.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
NEVER = -99.0


class _Grams(NamedTuple):
    """The distinct n-grams of one order, sorted by their words."""

    position: Ids
    # Rows in the order below: the n-gram without its last word, and without its first.
    parent: Ids
    shorter: Ids
    # What Kneser-Ney counts: occurrences at the highest order and after <s>, else distinct
    # words that come before.
    times: Ids
    kept: NDArray[np.bool_]


@dataclass(frozen=True)
class Level:
    """One order of the model. Row r is `tokens[position[r]:][:order]`; at order 1, word r."""

    order: int
    position: Ids
    parent: Ids
    kept: NDArray[np.bool_]
    log10: NDArray[np.float32]
    backoff: NDArray[np.float32] | None


class Estimate:
    """`tokens` holds sentences as START, words, END. `scratch` is an empty temporary file.

    An n-gram of order k is kept if it occurs more than `prune[k - 1]` times. The thresholds must
    not fall, and the first must be 0.
    """

    def __init__(
        self, tokens: Ids, vocabulary_size: int, prune: Sequence[int], scratch: IO[bytes]
    ) -> None:
        self.sizes: list[int] = []
        self._scratch = scratch
        for grams in _count(tokens, vocabulary_size, prune):
            size = int(np.count_nonzero(grams.kept))
            # Other tools refuse a model of order 1, and some an empty order.
            if size or len(self.sizes) < 2:
                self.sizes.append(size)
                for array in grams:
                    np.save(scratch, array)
            del grams

    def levels(self) -> Iterator[Level]:
        self._scratch.seek(0)
        grams = self._load()
        discounted = grams.times - _discounts(grams.times)[np.minimum(grams.times, 3)]
        shares = discounted / grams.times.sum(dtype=np.int64)
        # What the discounts free is spread evenly over every word but <s>.
        probability = (shares + (1 - shares.sum()) / (len(shares) - 1)).astype(np.float32)
        for order in range(1, len(self.sizes) + 1):
            below, position, parent, kept = probability, grams.position, grams.parent, grams.kept
            backoff = None
            if order < len(self.sizes):
                del grams
                grams = self._load()
                probability, backoff = _interpolate(grams, below)
                np.log10(backoff, out=backoff)
            np.log10(below, out=below)
            if order == 1:
                below[START] = NEVER
            yield Level(order, position, parent, kept, below, backoff)

    def _load(self) -> _Grams:
        return _Grams(*(np.load(self._scratch) for _ in _Grams._fields))


def _count(tokens: Ids, vocabulary_size: int, prune: Sequence[int]) -> Iterator[_Grams]:
    occurrences = _tally(tokens, vocabulary_size)
    nowhere = np.zeros(vocabulary_size, np.int32)
    grams = _Grams(nowhere, nowhere, nowhere, occurrences, np.ones(vocabulary_size, bool))
    # Sorting (word, position) pairs as single numbers is several times as fast as an argsort.
    pairs = tokens.astype(np.int64)
    pairs <<= 32
    pairs |= np.arange(len(tokens), dtype=np.int32)
    pairs.sort()
    positions = pairs.astype(np.int32)
    del pairs
    row_at = tokens
    for order, threshold in enumerate(prune[1:], start=2):
        longer, positions, row_at = _extend(
            tokens, positions, row_at, grams.times, order, threshold
        )
        if not len(longer.times):
            break
        count = _tally(longer.shorter, len(grams.times))
        if order > 2:
            # Nothing comes before <s>, so these are the n-grams that begin a sentence.
            np.copyto(count, grams.times, where=count == 0)
        yield grams._replace(times=count)
        grams = longer
        del count
    del positions, row_at
    yield grams


def _extend(
    tokens: Ids, positions: Ids, row_at: Ids, occurrences: Ids, order: int, threshold: int
) -> tuple[_Grams, Ids, Ids]:
    """The n-grams one word longer, their sorted positions, and the row that starts at each."""
    # Pages that are never written to take no memory.
    first, parent, shorter, count = (np.empty(len(positions), np.int32) for _ in range(4))
    longer_at = np.empty_like(tokens)
    rows = filled = 0
    ends = np.cumsum(occurrences, dtype=np.int32)
    cuts = ends[np.searchsorted(ends, np.arange(0, len(positions), BLOCK, dtype=np.int32))]
    del ends
    for start, end in pairwise(np.unique([0, *cuts, len(positions)])):
        block = positions[start:end]
        block = block[tokens[block + (order - 2)] != END]
        keys = row_at[block].astype(np.int64) << 32 | tokens[block + (order - 1)]
        by_key = np.argsort(keys)
        block, keys = block[by_key], keys[by_key]
        new = np.diff(keys, prepend=-1) != 0
        starts = np.flatnonzero(new)
        longer_at[block] = np.cumsum(new, dtype=np.int32) + (rows - 1)
        span = slice(rows, rows + len(starts))
        first[span], parent[span] = block[starts], keys[starts] >> 32
        shorter[span], count[span] = row_at[first[span] + 1], np.diff(starts, append=len(keys))
        positions[filled : filled + len(block)] = block
        rows, filled = span.stop, filled + len(block)
    count = count[:rows]
    grams = _Grams(first[:rows], parent[:rows], shorter[:rows], count, count > threshold)
    return grams, positions[:filled], longer_at


def _tally(values: Ids, size: int) -> Ids:
    """`np.bincount`, without its two 64-bit copies."""
    counts = np.zeros(size, np.int32)
    for start in range(0, len(values), BLOCK):
        np.add.at(counts, values[start : start + BLOCK], np.int32(1))
    return counts


def _discounts(count: Ids) -> NDArray[np.float64]:
    """What to take from a count of 0, 1, 2, and 3 or more."""
    n1, n2, n3, n4 = (int(np.count_nonzero(count == value)) for value in (1, 2, 3, 4))
    if n1 and n2 and n3 and n4:
        y = n1 / (n1 + 2 * n2)
        discounts = (1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3)
        if min(discounts) > 0:
            return np.array([0, *discounts])
    return np.array([0, *FALLBACK_DISCOUNTS])


def _interpolate(
    grams: _Grams, below: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each n-gram's probability, and the share that each context leaves to the order below."""
    discounts = _discounts(grams.times)
    probability, left = np.empty(len(grams.times), np.float32), np.ones(len(below), np.float32)
    cuts = np.searchsorted(grams.parent, grams.parent[::BLOCK])
    for start, end in pairwise(np.unique([*cuts, len(grams.parent)])):
        parent, count = grams.parent[start:end], grams.times[start:end]
        starts = np.flatnonzero(np.diff(parent, prepend=-1))
        # A pruned n-gram gives up its whole count, so the context still sums to 1.
        taken: NDArray[Any] = np.where(
            grams.kept[start:end], discounts[np.minimum(count, 3)], count
        )
        totals = np.add.reduceat(count, starts, dtype=np.int64)
        left[parent[starts]] = np.add.reduceat(taken, starts) / totals
        own = (count - taken) / np.repeat(totals, np.diff(starts, append=len(parent)))
        probability[start:end] = own + left[parent] * below[grams.shorter[start:end]]
    return np.minimum(probability, 1, out=probability), left
