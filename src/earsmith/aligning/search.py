"""The path through a whole recording and its transcript: anchor, fill in, learn, and repeat."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from earsmith.aligning.anchors import BLOCK_SYMBOLS, Anchor, GramIndex, find_anchors
from earsmith.aligning.confusions import log_odds
from earsmith.aligning.letters import Letters
from earsmith.decoding.gapped_alignment import LogOdds, Steps, Symbols, best_path

MOST_ROUNDS = 6
# Learning ends when a round aligns less than this share more of the hypothesis.
_LEAST_GAIN = 0.02
# Between anchors that are further apart, only the surroundings of each are searched.
_MOST_CELLS = 16_000_000
_CORNER_SYMBOLS = 8 * BLOCK_SYMBOLS


def search(
    hypothesis: Symbols, reference: Symbols, letters: Letters, expected: Callable[[int], int]
) -> tuple[Steps, LogOdds]:
    """The steps, and the odds by which they were found."""
    index, steps, aligned = GramIndex(reference.ids), None, 0
    for _ in range(MOST_ROUNDS):
        odds = log_odds(letters, hypothesis.ids, reference.ids, steps)
        anchors = find_anchors(hypothesis, reference, odds, index, expected)
        parts = list(_between(anchors, hypothesis, reference, odds))
        steps = Steps(*map(np.concatenate, zip(*parts, strict=True)))
        before, aligned = aligned, len(steps.moves)
        if aligned <= (1 + _LEAST_GAIN) * before:
            break
    assert steps is not None
    return steps, odds


def _between(
    anchors: Sequence[Anchor], hypothesis: Symbols, reference: Symbols, odds: LogOdds
) -> Iterator[Steps]:
    def path(first: tuple[int, int], end: tuple[int, int]) -> Steps:
        _, steps = best_path(
            hypothesis.part(first[0], end[0]),
            reference.part(first[1], end[1]),
            odds,
            starts_aligned=first in points,
            ends_aligned=end in points,
        )
        return Steps(steps.moves, steps.hypothesis + first[0], steps.reference + first[1])

    points = dict.fromkeys((anchor.hypothesis, anchor.reference) for anchor in anchors)
    for first, end in pairwise([(0, 0), *points, (len(hypothesis.ids), len(reference.ids))]):
        rows, columns = end[0] - first[0], end[1] - first[1]
        if rows * columns <= _MOST_CELLS:
            yield path(first, end)
            continue
        reach = min(rows, _CORNER_SYMBOLS), min(columns, _CORNER_SYMBOLS)
        head = path(first, (first[0] + reach[0], first[1] + reach[1]))
        yield head
        reached = (head.hypothesis[-1] + 1, head.reference[-1] + 1) if len(head.moves) else first
        tail = (min(max(end[side] - reach[side], reached[side]), end[side]) for side in (0, 1))
        yield path((next(tail), next(tail)), end)
