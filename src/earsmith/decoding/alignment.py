"""Scoring a known text against CTC log-probabilities: its best path, and its likelihood."""

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import in_place


def align(scores: NDArray[np.float32], token_ids: NDArray[np.int32]) -> NDArray[np.int32]:
    """The Viterbi path of `token_ids` through (frames, outputs) scores, as one output per frame.

    There must be enough frames for the text.
    """
    states = _with_blanks(token_ids)
    backpointers = np.zeros((len(scores), len(states)), np.int8)
    log_probabilities = np.full(len(states), -np.inf)
    path = np.zeros(len(scores), np.int32)
    _viterbi(scores, states, backpointers, log_probabilities, path)
    return path


@in_place
def _viterbi(
    scores: NDArray[np.float32],
    states: NDArray[np.int32],
    backpointers: NDArray[np.int8],
    log_probabilities: NDArray[np.float64],
    path: NDArray[np.int32],
) -> None:
    log_probabilities[0] = 0.0
    for frame in range(len(scores)):
        for state in range(min(len(states), 2 * frame + 2) - 1, -1, -1):
            step = 1 if state and log_probabilities[state - 1] > log_probabilities[state] else 0
            may_skip = state > 1 and states[state] != states[state - 2]
            if may_skip and log_probabilities[state - 2] > log_probabilities[state - step]:
                step = 2
            log_probabilities[state] = log_probabilities[state - step] + max(
                scores[frame, states[state]], -1e4
            )
            backpointers[frame, state] = step
    state = len(states) - 1
    if state and log_probabilities[state - 1] > log_probabilities[state]:
        state -= 1
    for frame in range(len(scores) - 1, -1, -1):
        path[frame] = states[state]
        state -= backpointers[frame, state]


def log_likelihood(scores: NDArray[np.float32], token_ids: NDArray[np.int32]) -> float:
    """The log of the summed probability of every path that spells `token_ids`.

    `scores` is (frames, outputs). The result is minus infinity if there are too few frames.
    """
    states = _with_blanks(token_ids)
    log_probabilities = np.full(len(states), -np.inf)
    _forward(scores, states, log_probabilities)
    return float(np.logaddexp.reduce(log_probabilities[-2:]))


@in_place
def _forward(
    scores: NDArray[np.float32], states: NDArray[np.int32], log_probabilities: NDArray[np.float64]
) -> None:
    log_probabilities[0] = 0.0
    for frame in range(len(scores)):
        for state in range(min(len(states), 2 * frame + 2) - 1, -1, -1):
            total = (
                np.logaddexp(log_probabilities[state], log_probabilities[state - 1])
                if state
                else log_probabilities[0]
            )
            if state > 1 and states[state] != states[state - 2]:
                total = np.logaddexp(total, log_probabilities[state - 2])
            log_probabilities[state] = total + scores[frame, states[state]]


def _with_blanks(token_ids: NDArray[np.int32]) -> NDArray[np.int32]:
    """CTC's states: the tokens, with a blank before, between and after them."""
    states = np.zeros(2 * len(token_ids) + 1, np.int32)
    states[1::2] = token_ids
    return states
