"""How this model hears this transcript's letters, learnt from the parts that have been aligned.

A model that knows the language gets strict odds. One that does not gets lenient ones, which also
hold what it writes for each foreign sound, and the vowels that a script leaves out.
"""

import numpy as np
from numpy.typing import NDArray

from earsmith.aligning.letters import (
    FIRST_LETTER,
    LONG_BREAK,
    SHORT_BREAK,
    SPACE,
    UNKNOWN_LETTER,
    Letters,
)
from earsmith.decoding.gapped_alignment import DELETION, INSERTION, Integers, LogOdds, Steps

_ALIKE = ("aeiouy", "bp", "dt", "cgkq", "csz", "fvw", "ouw", "mn", "lr", "gj")
_ALIKE_WEIGHT = 4.0
# Before anything is learnt: the chances that a letter is heard rightly, wrongly and not at all.
_FIRST_CHANCES, _FIRST_INSERTION_CHANCE = np.array([0.55, 0.3, 0.15]), 0.15
# How many observations those chances count for, and how many the average counts for in a letter.
_PRIOR_STEPS, _PRIOR_STEPS_PER_LETTER = 100, 30
# Even a good model stumbles over a name, so the first chances keep this share.
_LENIENCY = 0.1
# The chance that a letter of a number or an abbreviation is not what is said.
_LOOSE_CHANCE = 0.5
_LOOSE_COST = 0.7

Chances = NDArray[np.float64]


def log_odds(
    letters: Letters, hypothesis: Integers, reference: Integers, steps: Steps | None = None
) -> LogOdds:
    """Without `steps`, the odds to begin with."""
    size = len(letters)
    background = np.bincount(hypothesis, minlength=size).astype(np.float64) + 1
    background /= background.sum()
    emission = _emission(letters, background, _FIRST_CHANCES)
    inserted = _FIRST_INSERTION_CHANCE * background
    if steps is not None:
        learnt_emission, learnt_inserted = _learnt(
            letters, background, hypothesis, reference, steps
        )
        emission = _LENIENCY * emission + (1 - _LENIENCY) * learnt_emission
        inserted = _LENIENCY * inserted + (1 - _LENIENCY) * learnt_inserted
    emission = emission * (1 - inserted.sum())
    pair, deletion = emission[:, :size].T / background[:, None], emission[:, size]
    insertion = np.repeat((inserted / background)[:, None], size, 1)

    loose_pair = (1 - _LOOSE_CHANCE) * pair + _LOOSE_CHANCE
    loose_pair[:, UNKNOWN_LETTER] = 1.0
    loose_insertion = np.full_like(insertion, np.exp(-_LOOSE_COST))
    # A number does not reach across a long pause.
    loose_pair[LONG_BREAK] = loose_insertion[LONG_BREAK] = insertion[LONG_BREAK]
    tables = (
        (pair, loose_pair),
        (insertion, loose_insertion),
        (deletion, np.full(size, np.exp(-_LOOSE_COST))),
    )
    return LogOdds(*(np.log(np.hstack(both)).astype(np.float32, order="C") for both in tables))


def _emission(letters: Letters, background: Chances, chances: Chances) -> Chances:
    """(reference symbols, hypothesis symbols and deletion), from the three `chances`."""
    size = len(letters)
    is_break = np.arange(size) < UNKNOWN_LETTER
    right, wrong = np.eye(size), np.ones((size, size))
    right[:UNKNOWN_LETTER, :UNKNOWN_LETTER] = 0
    right[SPACE, :UNKNOWN_LETTER] = 0.9, 0.07, 0.03
    right[SHORT_BREAK, :UNKNOWN_LETTER] = 0.4, 0.3, 0.3
    right[LONG_BREAK, :UNKNOWN_LETTER] = 0.15, 0.2, 0.65
    for alike in _ALIKE:
        ids = [letters.ids[letter] for letter in alike if letter in letters.ids]
        wrong[np.ix_(ids, ids)] = _ALIKE_WEIGHT
    wrong[is_break[:, None] != is_break] = 1 / _ALIKE_WEIGHT
    wrong *= background
    wrong /= wrong.sum(1, keepdims=True)
    heard = chances[0] * right + chances[1] * wrong
    return np.column_stack([heard, np.full(size, chances[2])])


def _learnt(
    letters: Letters, background: Chances, hypothesis: Integers, reference: Integers, steps: Steps
) -> tuple[Chances, Chances]:
    """The emissions, and each symbol's chance of being inserted."""
    size = len(letters)
    heard, written = steps.symbols(hypothesis, reference)
    counts = np.zeros((size, size + 1))
    is_firm = written < size
    emits = is_firm & (steps.moves != INSERTION)
    np.add.at(counts, (written[emits], np.where(steps.moves == DELETION, size, heard)[emits]), 1)
    of_letters = counts[FIRST_LETTER:]
    right, deleted = np.trace(of_letters, FIRST_LETTER), of_letters[:, size].sum()
    totals = np.array([right, of_letters.sum() - right - deleted, deleted])
    totals += _PRIOR_STEPS * _FIRST_CHANCES
    counts += _PRIOR_STEPS_PER_LETTER * _emission(letters, background, totals / totals.sum())
    inserted = np.bincount(heard[is_firm & (steps.moves == INSERTION)], minlength=size)
    prior = _PRIOR_STEPS * _FIRST_INSERTION_CHANCE * background
    return counts / counts.sum(1, keepdims=True), (inserted + prior) / (
        is_firm.sum() + _PRIOR_STEPS
    )
