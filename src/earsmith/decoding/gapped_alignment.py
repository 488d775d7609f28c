"""Aligning a hypothesis with a text, letter by letter, when either may have parts of its own.

The path is in one of two states. While it is aligned, it earns the log-odds that the model heard
this text, rather than any text. In a gap it passes over both sides for nothing, but it pays to go
in and to come out.
"""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import in_place

PAIR, INSERTION, DELETION, GAP = 0, 1, 2, 3
# A cell's byte holds the move into the aligned state, and above it the move into the gap.
_GAP_SHIFT, _PASS_HYPOTHESIS, _PASS_REFERENCE, _OPEN = 2, 0, 1, 2
_NEVER = np.float32(-1e30)

Floats = NDArray[np.float32]
Integers = NDArray[np.int32]


class LogOdds(NamedTuple):
    pair: Floats
    """(hypothesis symbols, reference symbols)."""
    insertion: Floats
    """The same shape: for a symbol of the hypothesis that follows this one of the reference."""
    deletion: Floats


class Symbols(NamedTuple):
    ids: Integers
    gap_costs: Floats
    """What it costs to open or close a gap before each symbol, and after the last."""

    def part(self, start: int, end: int) -> "Symbols":
        return Symbols(self.ids[start:end], self.gap_costs[start : end + 1])


class Steps(NamedTuple):
    """A path's steps outside gaps. Each array has one entry per step."""

    moves: Integers
    hypothesis: Integers
    """How many of the hypothesis's symbols come before the step."""
    reference: Integers

    def symbols(self, hypothesis: Integers, reference: Integers) -> tuple[Integers, Integers]:
        """Each step's two symbols. An insertion has the reference's symbol before it."""
        written = reference.take(self.reference - (self.moves == INSERTION), mode="clip")
        return hypothesis.take(self.hypothesis, mode="clip"), written

    def scores(self, hypothesis: Integers, reference: Integers, odds: LogOdds) -> Floats:
        heard, written = self.symbols(hypothesis, reference)
        choices = odds.pair[heard, written], odds.insertion[heard, written], odds.deletion[written]
        return cast(Floats, np.choose(self.moves, choices))


def best_path(
    hypothesis: Symbols,
    reference: Symbols,
    odds: LogOdds,
    *,
    starts_aligned: bool = False,
    ends_aligned: bool = False,
) -> tuple[float, Steps]:
    """The best score and its steps. It takes a byte for each pair of symbols."""
    rows, columns = len(hypothesis.ids) + 1, len(reference.ids) + 1
    aligned, gap = np.full((2, columns), _NEVER, np.float32)
    (aligned if starts_aligned else gap)[0] = 0
    backpointers = np.empty((rows, columns), np.uint8)
    _fill(*hypothesis, *reference, *odds, aligned, gap, backpointers)
    steps = np.empty((3, rows + columns), np.int32)
    first = _trace(backpointers, ends_aligned, steps)
    return float((aligned if ends_aligned else gap)[-1]), Steps(*steps[:, first:].copy())


@in_place
def _fill(
    heard: Integers,
    heard_costs: Floats,
    written: Integers,
    written_costs: Floats,
    pair: Floats,
    insertion: Floats,
    deletion: Floats,
    aligned: Floats,
    gap: Floats,
    backpointers: NDArray[np.uint8],
) -> None:
    """`aligned` and `gap` hold one row of scores, and are overwritten from left to right."""
    for row in range(len(heard) + 1):
        symbol = heard[row - 1] if row else 0
        diagonal = left = gap_left = _NEVER
        for column in range(len(written) + 1):
            letter = written[column - 1] if column else 0
            above = aligned[column]
            best, move = above + (insertion[symbol, letter] if row else np.float32(0)), INSERTION
            paired, deleted = diagonal + pair[symbol, letter], left + deletion[letter]
            if paired > best and row:
                best, move = paired, PAIR
            if deleted > best:
                best, move = deleted, DELETION
            in_gap, gap_move = gap[column], _PASS_HYPOTHESIS
            if gap_left > in_gap:
                in_gap, gap_move = gap_left, _PASS_REFERENCE
            cost = heard_costs[row] + written_costs[column]
            if best - cost > in_gap:
                in_gap, gap_move = best - cost, _OPEN
            elif in_gap - cost > best:
                best, move = in_gap - cost, GAP
            diagonal, left, gap_left = above, best, in_gap
            aligned[column], gap[column] = best, in_gap
            backpointers[row, column] = move | gap_move << _GAP_SHIFT


@in_place
def _trace(backpointers: NDArray[np.uint8], is_aligned: bool, steps: Integers) -> int:
    """Fill `steps` from its end, and return where the first step is."""
    row, column, first = backpointers.shape[0] - 1, backpointers.shape[1] - 1, steps.shape[1]
    while row or column:
        move, gap_move = backpointers[row, column] & 3, backpointers[row, column] >> _GAP_SHIFT
        if not is_aligned:
            is_aligned = gap_move == _OPEN
            row -= gap_move == _PASS_HYPOTHESIS
            column -= gap_move == _PASS_REFERENCE
        elif move == GAP:
            is_aligned = False
        else:
            row -= move != DELETION
            column -= move != INSERTION
            first -= 1
            steps[0, first], steps[1, first], steps[2, first] = move, row, column
    return int(first)
