"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), in NumPy.

The text is one array of word ids. Its positions are kept sorted by the n-gram that starts at each,
so every order only refines the previous order's sorting, block by block. An n-gram of any order is
then identified by one position where it occurs. Counted orders are kept on disk, so memory is about
35 bytes per word.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.decoding.ngrams import END, START

Int32Array = NDArray[np.int32]

BLOCK_ROWS = 1 << 20
# These are used when the text is too small or too repetitive to estimate discounts from.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
IMPOSSIBLE_LOG10 = -99.0


class _NgramCounts(NamedTuple):
    """The distinct n-grams of one order, sorted by their words."""

    position: Int32Array
    # These are rows of the order below: the n-gram without its last word, and without its first.
    parent: Int32Array
    shorter: Int32Array
    # These are raw counts at the highest order and for n-grams that begin with <s>. Otherwise they
    # are continuation counts: the number of distinct words that precede the n-gram.
    counts: Int32Array
    kept: NDArray[np.bool_]


@dataclass(frozen=True)
class EstimatedOrder:
    """The estimates of one order.

    Row r is the n-gram `tokens[position[r]:][:order]`, or word r at order 1. `kept` is false for
    pruned n-grams, and `backoff` is None at the highest order.
    """

    order: int
    position: Int32Array
    parent: Int32Array
    kept: NDArray[np.bool_]
    log10: NDArray[np.float32]
    backoff: NDArray[np.float32] | None


class KneserNeyEstimator:
    """Counts the n-grams on construction. `orders` then estimates them, lowest order first.

    `tokens` holds each sentence as START, its words, END. `scratch` is an empty temporary file. An
    n-gram of order k is kept if it occurs more than `prune[k - 1]` times. These thresholds must not
    decrease, and the first must be 0.
    """

    def __init__(
        self, tokens: Int32Array, vocabulary_size: int, prune: Sequence[int], scratch: IO[bytes]
    ) -> None:
        self.sizes: list[int] = []
        self._scratch = scratch
        for ngrams in _count_orders(tokens, vocabulary_size, prune):
            size = int(np.count_nonzero(ngrams.kept))
            # Other tools refuse a model of order 1, and some refuse an empty order.
            if size or len(self.sizes) < 2:
                self.sizes.append(size)
                for array in ngrams:
                    np.save(scratch, array)
            del ngrams

    def orders(self) -> Iterator[EstimatedOrder]:
        self._scratch.seek(0)
        ngrams = self._load()
        discounted = ngrams.counts - _discounts(ngrams.counts)[np.minimum(ngrams.counts, 3)]
        shares = discounted / ngrams.counts.sum(dtype=np.int64)
        # The mass that discounting frees is spread evenly over every word but <s>.
        probability = (shares + (1 - shares.sum()) / (len(shares) - 1)).astype(np.float32)
        for order in range(1, len(self.sizes) + 1):
            current, position, parent, kept = (
                probability,
                ngrams.position,
                ngrams.parent,
                ngrams.kept,
            )
            backoff = None
            if order < len(self.sizes):
                del ngrams
                ngrams = self._load()
                probability, backoff = _interpolate(ngrams, current)
                np.log10(backoff, out=backoff)
            np.log10(current, out=current)
            if order == 1:
                current[START] = IMPOSSIBLE_LOG10
            yield EstimatedOrder(order, position, parent, kept, current, backoff)

    def _load(self) -> _NgramCounts:
        return _NgramCounts(*(np.load(self._scratch) for _ in _NgramCounts._fields))


def _count_orders(
    tokens: Int32Array, vocabulary_size: int, prune: Sequence[int]
) -> Iterator[_NgramCounts]:
    occurrences = _bincount(tokens, vocabulary_size)
    unused = np.zeros(vocabulary_size, np.int32)
    ngrams = _NgramCounts(unused, unused, unused, occurrences, np.ones(vocabulary_size, bool))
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
            tokens, positions, row_at, ngrams.counts, order, threshold
        )
        if not len(longer.counts):
            break
        continuation_counts = _bincount(longer.shorter, len(ngrams.counts))
        if order > 2:
            # Nothing precedes <s>, so the n-grams that begin a sentence keep their raw counts.
            np.copyto(continuation_counts, ngrams.counts, where=continuation_counts == 0)
        yield ngrams._replace(counts=continuation_counts)
        ngrams = longer
        del continuation_counts
    del positions, row_at
    yield ngrams


def _extend(
    tokens: Int32Array,
    positions: Int32Array,
    row_at: Int32Array,
    occurrences: Int32Array,
    order: int,
    threshold: int,
) -> tuple[_NgramCounts, Int32Array, Int32Array]:
    """Count the n-grams of `order` from those of the order below.

    Also returns the positions sorted by the new n-grams, and the new row for each position.
    """
    # These are sized for the worst case, because pages that are never written take no memory.
    position, parent, shorter, count = (np.empty(len(positions), np.int32) for _ in range(4))
    longer_row_at = np.empty_like(tokens)
    rows = filled = 0
    ends = np.cumsum(occurrences, dtype=np.int32)
    cuts = ends[np.searchsorted(ends, np.arange(0, len(positions), BLOCK_ROWS, dtype=np.int32))]
    del ends
    for start, end in pairwise(np.unique([0, *cuts, len(positions)])):
        block = positions[start:end]
        block = block[tokens[block + (order - 2)] != END]
        keys = row_at[block].astype(np.int64) << 32 | tokens[block + (order - 1)]
        by_key = np.argsort(keys)
        block, keys = block[by_key], keys[by_key]
        is_new = np.diff(keys, prepend=-1) != 0
        starts = np.flatnonzero(is_new)
        longer_row_at[block] = np.cumsum(is_new, dtype=np.int32) + (rows - 1)
        span = slice(rows, rows + len(starts))
        position[span], parent[span] = block[starts], keys[starts] >> 32
        shorter[span], count[span] = row_at[position[span] + 1], np.diff(starts, append=len(keys))
        positions[filled : filled + len(block)] = block
        rows, filled = span.stop, filled + len(block)
    count = count[:rows]
    ngrams = _NgramCounts(position[:rows], parent[:rows], shorter[:rows], count, count > threshold)
    return ngrams, positions[:filled], longer_row_at


def _bincount(values: Int32Array, size: int) -> Int32Array:
    """`np.bincount`, without its two 64-bit copies."""
    counts = np.zeros(size, np.int32)
    for start in range(0, len(values), BLOCK_ROWS):
        np.add.at(counts, values[start : start + BLOCK_ROWS], np.int32(1))
    return counts


def _discounts(count: Int32Array) -> NDArray[np.float64]:
    """The discounts for counts of 0, 1, 2, and 3 or more."""
    n1, n2, n3, n4 = (int(np.count_nonzero(count == value)) for value in (1, 2, 3, 4))
    if n1 and n2 and n3 and n4:
        y = n1 / (n1 + 2 * n2)
        discounts = (1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3)
        if min(discounts) > 0:
            return np.array([0, *discounts])
    return np.array([0, *FALLBACK_DISCOUNTS])


def _interpolate(
    ngrams: _NgramCounts, lower_order: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each n-gram's probability, and each context's back-off weight."""
    discounts = _discounts(ngrams.counts)
    probability, backoff = (
        np.empty(len(ngrams.counts), np.float32),
        np.ones(len(lower_order), np.float32),
    )
    cuts = np.searchsorted(ngrams.parent, ngrams.parent[::BLOCK_ROWS])
    for start, end in pairwise(np.unique([*cuts, len(ngrams.parent)])):
        parent, count = ngrams.parent[start:end], ngrams.counts[start:end]
        starts = np.flatnonzero(np.diff(parent, prepend=-1))
        # A pruned n-gram gives up its whole count, so the context still sums to 1.
        discounted: NDArray[Any] = np.where(
            ngrams.kept[start:end], discounts[np.minimum(count, 3)], count
        )
        totals = np.add.reduceat(count, starts, dtype=np.int64)
        backoff[parent[starts]] = np.add.reduceat(discounted, starts) / totals
        direct = (count - discounted) / np.repeat(totals, np.diff(starts, append=len(parent)))
        probability[start:end] = direct + backoff[parent] * lower_order[ngrams.shorter[start:end]]
    return np.minimum(probability, 1, out=probability), backoff
