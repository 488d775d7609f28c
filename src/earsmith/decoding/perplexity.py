"""Scoring held-out text as the orders of an estimate go by, so the model is never held whole."""

from collections.abc import Iterable, Iterator

import numpy as np

from earsmith.decoding.kneser_ney import Ids, Level
from earsmith.decoding.ngrams import END, START, UNKNOWN


class HeldOutScore:
    """`held_out` and `tokens`, the training text, are both sentences of the same word ids."""

    def __init__(self, held_out: Ids, tokens: Ids) -> None:
        self._held_out, self._tokens = held_out, tokens
        self._log10 = np.zeros(len(held_out))

    def watch(self, levels: Iterable[Level]) -> Iterator[Level]:
        """Pass the levels on unchanged."""
        # The row, in the last level, of the n-gram that ends at each word, or -1.
        rows = self._held_out
        for level in levels:
            if level.order > 1:
                rows = self._find(level, np.roll(rows, 1))
            found = rows >= 0
            self._log10[found] = level.log10[rows[found]]
            if level.backoff is not None:
                # Charged to the next word, and overwritten if a longer n-gram holds that word.
                self._log10[1:][found[:-1]] += level.backoff[rows[:-1][found[:-1]]]
            yield level
            del level

    def _find(self, level: Level, parents: Ids) -> Ids:
        low = np.searchsorted(level.parent, parents)
        end = np.searchsorted(level.parent, parents, side="right")
        high = end.copy()

        def last_word(rows: Ids) -> Ids:
            return self._tokens[level.position[rows] + (level.order - 1)]

        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            before = last_word(middle.astype(np.int32)) < self._held_out[open_]
            low[open_[before]], high[open_[~before]] = middle[before] + 1, middle[~before]
        rows = np.where(low < end, low, -1).astype(np.int32)
        inside = np.flatnonzero(rows >= 0)
        same = (last_word(rows[inside]) == self._held_out[inside]) & level.kept[rows[inside]]
        rows[inside[~same]] = -1
        return rows

    @property
    def perplexity(self) -> float:
        """Over known words and sentence ends: unknown words are reported on their own."""
        scored = (self._held_out != START) & (self._held_out != UNKNOWN)
        return float(10 ** -self._log10[scored].mean())

    @property
    def unknown_rate(self) -> float:
        words = self._held_out[(self._held_out != START) & (self._held_out != END)]
        return float((words == UNKNOWN).mean())
