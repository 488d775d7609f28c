from functools import cache

import numpy as np
import pytest

from earsmith.decoding.gapped_alignment import DELETION, INSERTION, LogOdds, Symbols, best_path


def best_score(hypothesis, reference, odds, starts_aligned, ends_aligned):
    """By recursion from the start, where the search goes from the end."""
    rows, columns = len(hypothesis.ids), len(reference.ids)

    @cache
    def rest(row, column, is_aligned, may_switch=True):
        options = [-np.inf]
        if (row, column, is_aligned) == (rows, columns, ends_aligned):
            options.append(0.0)
        if may_switch:
            cost = hypothesis.gap_costs[row] + reference.gap_costs[column]
            options.append(rest(row, column, not is_aligned, False) - cost)
        if row < rows:
            score = odds.insertion[hypothesis.ids[row], reference.ids[column - 1] if column else 0]
            options.append(is_aligned * score + rest(row + 1, column, is_aligned))
        if column < columns:
            score = odds.deletion[reference.ids[column]]
            options.append(is_aligned * score + rest(row, column + 1, is_aligned))
        if is_aligned and row < rows and column < columns:
            score = odds.pair[hypothesis.ids[row], reference.ids[column]]
            options.append(score + rest(row + 1, column + 1, True))
        return max(options)

    return rest(0, 0, starts_aligned)


@pytest.mark.parametrize("starts_aligned", [False, True])
@pytest.mark.parametrize("ends_aligned", [False, True])
def test_the_path_is_the_best_and_earns_its_score(starts_aligned, ends_aligned):
    chance = np.random.default_rng(0)

    def floats(low, high, *shape):
        return chance.uniform(low, high, shape).astype(np.float32)

    for _ in range(60):
        hypothesis, reference = (
            Symbols(chance.integers(3, size=length, dtype=np.int32), floats(0.1, 1, length + 1))
            for length in chance.integers(1, 9, 2)
        )
        odds = LogOdds(floats(-4, 4, 3, 3), floats(-3, 0, 3, 1).repeat(3, 1), floats(-3, 0, 3))
        ends = {"starts_aligned": starts_aligned, "ends_aligned": ends_aligned}
        score, steps = best_path(hypothesis, reference, odds, **ends)
        assert score == pytest.approx(best_score(hypothesis, reference, odds, **ends), abs=1e-4)

        def cost(point, hypothesis=hypothesis, reference=reference):
            return hypothesis.gap_costs[point[0]] + reference.gap_costs[point[1]]

        earned = steps.scores(hypothesis.ids, reference.ids, odds).sum()
        at = (0, 0) if starts_aligned else None
        for move, row, column in zip(*steps, strict=True):
            if at != (row, column):
                earned -= cost((row, column)) + (cost(at) if at else 0)
            at = row + (move != DELETION), column + (move != INSERTION)
        if at != (end := (len(hypothesis.ids), len(reference.ids))) or not ends_aligned:
            earned -= (cost(at) if at else 0) + ends_aligned * cost(end)
        assert earned == pytest.approx(score, abs=1e-4)
