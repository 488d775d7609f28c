"""Points at which a hypothesis and a transcript surely agree, found in linear time.

Each block of the hypothesis is looked for where the block before it ended, and where the whole
text shares most of its rare runs of letters.
"""

from bisect import insort
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.aligning.letters import UNKNOWN_LETTER
from earsmith.decoding.gapped_alignment import PAIR, Integers, LogOdds, Symbols, best_path

BLOCK_SYMBOLS = 256
# A block's text is looked for in this many symbols, since a weak model leaves many letters out.
_WINDOW_SYMBOLS = 4 * BLOCK_SYMBOLS
_GRAM_LENGTHS, _MOST_OCCURRENCES, _CANDIDATES = (3, 4, 6, 9), 32, 3
_SURE_STEPS = 16
# Shares of a good block's score: above the first, no other place is tried for a block, and below
# the second, its match may be chance.
_SETTLED_SHARE, _WEAK_SHARE = 0.7, 0.25


class Anchor(NamedTuple):
    hypothesis: int
    """The surest point of a block's match, as a position among the symbols."""
    reference: int
    score: float
    middle_reference: int
    """The match's ends are less sure: its last sentence may recur further on."""
    matched_symbols: int


class GramIndex:
    """Where in a text each short run of letters is."""

    def __init__(self, ids: Integers) -> None:
        self._tables = []
        for length in _GRAM_LENGTHS:
            codes, positions = _grams(ids, length)
            order = np.argsort(codes, kind="stable")
            self._tables.append((length, codes[order], positions[order]))

    def places_of(self, block: Integers, near: int) -> list[int]:
        """The likeliest starts of `block` in the text. Of equal ones, the nearest come first."""
        starts, weights = [], []
        for length, codes, positions in self._tables:
            own, offsets = _grams(block, length)
            first = np.searchsorted(codes, own)
            counts = np.searchsorted(codes, own, "right") - first
            counts[counts > _MOST_OCCURRENCES] = 0
            hits = np.repeat(first - counts.cumsum() + counts, counts) + np.arange(counts.sum())
            starts.append(positions[hits] - np.repeat(offsets, counts))
            weights.append(1 / np.sqrt(np.repeat(counts, counts)))
        order = np.argsort(found := np.concatenate(starts))
        found, summed = found[order], np.append(0, np.concatenate(weights)[order].cumsum())
        votes = summed[np.searchsorted(found, found + BLOCK_SYMBOLS // 4)] - summed[:-1]
        votes *= 1 + 0.1 / (1 + np.abs(found - near) / (8 * _WINDOW_SYMBOLS))
        places: list[int] = []
        while len(places) < _CANDIDATES and votes.any():
            places.append(int(found[votes.argmax()]))
            votes[np.abs(found - places[-1]) < BLOCK_SYMBOLS] = 0
        return places


def _grams(ids: Integers, length: int) -> tuple[NDArray[np.uint32], Integers]:
    """A hash of each run of letters, and its position. Spaces are ignored, as often misheard."""
    positions = np.flatnonzero(ids > UNKNOWN_LETTER).astype(np.int32)
    count, letters = max(len(positions) - length + 1, 0), ids[positions].astype(np.uint32)
    codes = np.zeros(count, np.uint32)
    for offset in range(length):
        codes = codes * np.uint32(257) + letters[offset : offset + count]
    return codes, positions[:count]


def find_anchors(
    hypothesis: Symbols,
    reference: Symbols,
    odds: LogOdds,
    index: GramIndex,
    expected: Callable[[int], int],
) -> list[Anchor]:
    """In order on both sides. `expected` guesses where a position of the hypothesis is written."""

    def best_of(
        start: int, window_starts: Iterable[int], best: Anchor | None = None
    ) -> Anchor | None:
        for window_start in window_starts:
            within = min(max(window_start, 0), len(reference.ids))
            found = _match(hypothesis, reference, odds, start, within)
            if found and (not best or found.score > best.score):
                best = found
        return best

    def is_settled(anchor: Anchor | None) -> bool:
        """In a text whose sentences recur, most of a block matches in the wrong place too."""
        if not (anchor and anchor.matched_symbols > BLOCK_SYMBOLS // 2 and scores):
            return False
        return anchor.score > _SETTLED_SHARE * scores[len(scores) * 3 // 4]

    starts = range(0, len(hypothesis.ids), BLOCK_SYMBOLS)
    anchors: list[Anchor | None] = []
    scores: list[float] = []
    rivals: list[Anchor | None] = []
    reached = 0
    for start in starts:
        block, guess = hypothesis.ids[start : start + BLOCK_SYMBOLS], expected(start)
        windows = [place - BLOCK_SYMBOLS for place in index.places_of(block, guess)]
        best = best_of(start, [reached])
        if not is_settled(best):
            best = best_of(start, [guess - BLOCK_SYMBOLS, *windows], best)
        # A passage that is read twice matches at both places, and only the order can tell which.
        if best and windows and abs(windows[0] - best.reference) > _WINDOW_SYMBOLS:
            rivals += filter(is_settled, [best_of(start, windows[:1])])
        anchors.append(best)
        if best:
            reached = best.middle_reference
            insort(scores, best.score)
    for at in reversed(range(len(starts) - 1)):
        if (later := anchors[at + 1]) and not is_settled(anchors[at]):
            window_start = later.middle_reference - _WINDOW_SYMBOLS
            anchors[at] = best_of(starts[at], [window_start], anchors[at])
    return _best_chain([anchor for anchor in anchors + rivals if anchor])


def _match(
    hypothesis: Symbols, reference: Symbols, odds: LogOdds, start: int, window_start: int
) -> Anchor | None:
    block = hypothesis.part(start, start + BLOCK_SYMBOLS)
    window = reference.part(window_start, window_start + _WINDOW_SYMBOLS)
    score, steps = best_path(block, window, odds)
    if len(steps.moves) < _SURE_STEPS:
        return None
    scores = steps.scores(block.ids, window.ids, odds)
    around = np.convolve(scores, np.hanning(_SURE_STEPS), "same")
    surest = int(np.where(steps.moves == PAIR, around, -np.inf).argmax())
    return Anchor(
        hypothesis=start + int(steps.hypothesis[surest]),
        reference=window_start + int(steps.reference[surest]),
        score=score,
        middle_reference=window_start + int(np.median(steps.reference)),
        matched_symbols=len(np.unique(steps.hypothesis)),
    )


def _best_chain(anchors: list[Anchor]) -> list[Anchor]:
    """The anchors of the highest total score that are in the text's order, one for each block."""
    if not anchors:
        return []
    anchors = sorted(anchors)
    blocks = np.array([anchor.hypothesis // BLOCK_SYMBOLS for anchor in anchors])
    scores = np.array([anchor.score for anchor in anchors])
    places = np.array([anchor.reference for anchor in anchors])
    totals, before = scores.copy(), np.full(len(anchors), -1)
    for at in range(1, len(anchors)):
        earlier = np.where((places[:at] < places[at]) & (blocks[:at] < blocks[at]), totals[:at], 0)
        if earlier.any():
            before[at], totals[at] = earlier.argmax(), scores[at] + earlier.max()
    chain = [int(totals.argmax())]
    while before[chain[-1]] >= 0:
        chain.append(int(before[chain[-1]]))
    least = _WEAK_SHARE * np.percentile(scores[chain], 75)
    return [anchors[at] for at in reversed(chain) if scores[at] >= least]
