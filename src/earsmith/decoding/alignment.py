"""A given text against CTC scores: its likeliest path, and its likelihood."""

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import compiled


@compiled
def align(scores: NDArray[np.float32], outputs: NDArray[np.int32]) -> NDArray[np.int32]:
    """One output a frame. The text must fit the frames."""
    states = _with_blanks(outputs)
    steps = np.zeros((len(scores), len(states)), np.int8)
    totals = np.full(len(states), -np.inf)
    totals[0] = 0.0
    for frame in range(len(scores)):
        for state in range(min(len(states), 2 * frame + 2) - 1, -1, -1):
            step = 1 if state and totals[state - 1] > totals[state] else 0
            may_skip = state > 1 and states[state] != states[state - 2]
            if may_skip and totals[state - 2] > totals[state - step]:
                step = 2
            totals[state] = totals[state - step] + max(scores[frame, states[state]], -1e4)
            steps[frame, state] = step
    state = len(states) - 1
    if state and totals[state - 1] > totals[state]:
        state -= 1
    path = np.zeros(len(scores), np.int32)
    for frame in range(len(scores) - 1, -1, -1):
        path[frame] = states[state]
        state -= steps[frame, state]
    return path


@compiled
def log_likelihood(scores: NDArray[np.float32], outputs: NDArray[np.int32]) -> float:
    """Of all the paths that spell the text. Minus infinity if it does not fit the frames."""
    states = _with_blanks(outputs)
    totals = np.full(len(states), -np.inf)
    totals[0] = 0.0
    for frame in range(len(scores)):
        for state in range(min(len(states), 2 * frame + 2) - 1, -1, -1):
            total = np.logaddexp(totals[state], totals[state - 1]) if state else totals[0]
            if state > 1 and states[state] != states[state - 2]:
                total = np.logaddexp(total, totals[state - 2])
            totals[state] = total + scores[frame, states[state]]
    return float(np.logaddexp(totals[-1], totals[-2]) if len(outputs) else totals[0])


@compiled
def _with_blanks(outputs: NDArray[np.int32]) -> NDArray[np.int32]:
    states = np.zeros(2 * len(outputs) + 1, np.int32)
    for at in range(len(outputs)):
        states[2 * at + 1] = outputs[at]
    return states
