"""Scoring held-out text order by order during estimation, so the whole model is never in memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from earsmith.decoding.kneser_ney import EstimatedOrder, Int32Array
from earsmith.decoding.ngrams import END, START, UNKNOWN


class HeldOutScorer:
    """`held_out` and the training text `tokens` are sentences, encoded with the same word ids."""

    def __init__(self, held_out: Int32Array, tokens: Int32Array) -> None:
        self._held_out, self._tokens = held_out, tokens
        self._log10 = np.zeros(len(held_out))

    def observe(self, orders: Iterable[EstimatedOrder]) -> Iterator[EstimatedOrder]:
        """Update the score from each order, and yield that order unchanged."""
        # For each word, this is the row of the current order's n-gram that ends there, or -1.
        rows = self._held_out
        for ngrams in orders:
            if ngrams.order > 1:
                rows = self._find(ngrams, np.roll(rows, 1))
            found = rows >= 0
            self._log10[found] = ngrams.log10[rows[found]]
            if ngrams.backoff is not None:
                # The back-off weight is added to the next word. If the next order has an n-gram
                # that ends in that word, its probability overwrites the sum.
                self._log10[1:][found[:-1]] += ngrams.backoff[rows[:-1][found[:-1]]]
            yield ngrams
            del ngrams

    def _find(self, ngrams: EstimatedOrder, parents: Int32Array) -> Int32Array:
        """The row of each parent's child for the held-out word, or -1 if there is none."""
        low = np.searchsorted(ngrams.parent, parents)
        end = np.searchsorted(ngrams.parent, parents, side="right")
        high = end.copy()

        def last_word(rows: Int32Array) -> Int32Array:
            return self._tokens[ngrams.position[rows] + (ngrams.order - 1)]

        while len(searching := np.flatnonzero(low < high)):
            middle = (low[searching] + high[searching]) // 2
            before = last_word(middle.astype(np.int32)) < self._held_out[searching]
            low[searching[before]], high[searching[~before]] = middle[before] + 1, middle[~before]
        rows = np.where(low < end, low, -1).astype(np.int32)
        inside = np.flatnonzero(rows >= 0)
        same = (last_word(rows[inside]) == self._held_out[inside]) & ngrams.kept[rows[inside]]
        rows[inside[~same]] = -1
        return rows

    @property
    def perplexity(self) -> float:
        """Perplexity over known words and sentence ends. `unknown_rate` covers the other words."""
        scored = (self._held_out != START) & (self._held_out != UNKNOWN)
        return float(10 ** -self._log10[scored].mean())

    @property
    def unknown_rate(self) -> float:
        words = self._held_out[(self._held_out != START) & (self._held_out != END)]
        return float((words == UNKNOWN).mean())
