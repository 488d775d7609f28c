"""The CTC loss straight from logits. PyTorch's takes a scalar exponential for every output."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import compiled, inlined, vectorised
from earsmith.models.cpu_kernels.numbers import Array, F, array, exp, narrow, widen

_NEVER = -1e30


def ctc_losses(logits: Tensor, frames: Tensor, tokens: list[list[int]]) -> Tensor:
    """(clips,), from (clips, frames, outputs) logits whose output 0 is the blank."""
    result: Tensor = _Ctc.apply(logits.contiguous(), frames.tolist(), tokens)
    return result


class _Ctc(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, frames: list[int], tokens: list[list[int]]) -> Tensor:
        gradient, losses = torch.zeros_like(logits), []
        for own, of_own, count, ids in zip(
            array(logits), array(gradient), frames, tokens, strict=True
        ):
            states = np.zeros(2 * len(ids) + 1, np.int64)
            states[1::2] = ids
            shares, scores = np.empty(own[:count].shape, F), np.empty((count, len(states)))
            _softmax(own, states, shares, scores)
            losses.append(_take_paths(scores, states, shares))
            _store(shares.reshape(-1), of_own.reshape(-1))
        context.save_for_backward(gradient)
        return torch.tensor(losses, dtype=torch.float32)

    @staticmethod
    def backward(context: Any, of_losses: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = context.saved_tensors
        return gradient * of_losses.to(gradient.dtype)[:, None, None], None, None


@vectorised
def _softmax(logits: Array, states: Array, shares: Array, scores: Array) -> None:
    for frame in range(len(shares)):
        top, total, check = F(_NEVER), F(0), F(0)
        for at in range(shares.shape[1]):
            value = widen(logits[frame, at])
            top = value if value > top else top
            check = check + value
        for at in range(shares.shape[1]):
            shares[frame, at] = value = exp(widen(logits[frame, at]) - top)
            total += value
        for at in range(shares.shape[1]):
            shares[frame, at] *= F(1) / total
        # `exp` would hide a logit that is not a number. Their sum does not, and adds nothing.
        whole = top + math.log(total) + 1e-100 * check
        for state in range(len(states)):
            scores[frame, state] = widen(logits[frame, states[state]]) - whole


@vectorised
def _store(values: Array, stored: Array) -> None:
    for at in range(len(values)):
        stored[at] = narrow(stored, values[at])


@compiled
def _take_paths(scores: Array, states: Array, shares: Array) -> float:
    """Subtract each output's share of the text's paths from `shares`, and return the loss."""
    frames, last = len(scores), len(states) - 1
    if not frames:
        return math.inf
    if not np.isfinite(scores[:, 0].sum()):
        return math.nan
    before = np.full(scores.shape, _NEVER)
    for frame in range(frames):
        for state in range(max(last - 2 * (frames - frame) + 1, 0), min(2 * frame + 2, last + 1)):
            total = _into(before[frame - 1], states, state, -1) if frame else 0.0
            before[frame, state] = total + scores[frame, state]
    likelihood = _sum(before[-1, last], before[-1, last - 1] if last else _NEVER, _NEVER)
    if likelihood < _NEVER / 2:
        return math.inf
    after = np.full(len(states), _NEVER)
    for frame in range(frames - 1, -1, -1):
        for state in range(max(last - 2 * (frames - frame) + 1, 0), min(2 * frame + 2, last + 1)):
            onward = _into(after, states, state, 1) if frame < frames - 1 else 0.0
            after[state] = onward + scores[frame, state]
            share = before[frame, state] + onward - likelihood
            if share > -20:
                shares[frame, states[state]] -= math.exp(share)
    return -likelihood


@inlined
def _into(totals: Array, states: Array, state: int, way: int) -> float:
    """The paths from this state, its neighbour, and past a blank from the one beyond."""
    near, far = state + way, state + 2 * way
    may_skip = 0 <= far < len(states) and states[far] != states[state]
    beside = totals[near] if 0 <= near < len(states) else _NEVER
    return _sum(totals[state], beside, totals[far] if may_skip else _NEVER)


@inlined
def _sum(a: float, b: float, c: float) -> float:
    top, middle, least = max(a, b, c), max(min(a, b), min(max(a, b), c)), min(a, b, c)
    if middle < top - 20:
        return top
    rest = math.exp(middle - top) + (math.exp(least - top) if least > top - 20 else 0.0)
    return top + math.log(1 + rest)
