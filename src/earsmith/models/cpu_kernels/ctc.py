"""The CTC loss and its gradient, computed from logits in one go.

PyTorch's own is slower, since it takes a scalar exponential for every output of every frame.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import compiled, inlined, vectorised
from earsmith.models.cpu_kernels.arithmetic import F32, Array, as_array, exp, from_fp32, to_fp32

_LOG_ZERO = -1e30


def ctc_losses(logits: Tensor, frames: Tensor, tokens: list[list[int]]) -> Tensor:
    """(clips,), from (clips, frames, outputs) logits whose output 0 is the blank."""
    result: Tensor = _Ctc.apply(logits.contiguous(), frames.tolist(), tokens)
    return result


class _Ctc(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, frames: list[int], tokens: list[list[int]]) -> Tensor:
        gradient, losses = torch.zeros_like(logits), []
        for clip_logits, clip_gradient, count, ids in zip(
            as_array(logits), as_array(gradient), frames, tokens, strict=True
        ):
            # CTC's states are the tokens, with a blank before, between and after them.
            states = np.zeros(2 * len(ids) + 1, np.int64)
            states[1::2] = ids
            probabilities = np.empty(clip_logits[:count].shape, F32)
            log_probs = np.empty((count, len(states)))
            _softmax(clip_logits, states, probabilities, log_probs)
            losses.append(_forward_backward(log_probs, states, probabilities))
            _store(probabilities.reshape(-1), clip_gradient.reshape(-1))
        ctx.save_for_backward(gradient)
        return torch.tensor(losses, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, grad_losses: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * grad_losses.to(gradient.dtype)[:, None, None], None, None


@vectorised
def _softmax(logits: Array, states: Array, probabilities: Array, log_probs: Array) -> None:
    """Fill in the (frames, outputs) probabilities, and the (frames, states) log-probabilities."""
    for frame in range(len(probabilities)):
        largest, total, logit_sum = F32(_LOG_ZERO), F32(0), F32(0)
        for i in range(probabilities.shape[1]):
            value = to_fp32(logits[frame, i])
            largest = value if value > largest else largest
            logit_sum = logit_sum + value
        for i in range(probabilities.shape[1]):
            probabilities[frame, i] = value = exp(to_fp32(logits[frame, i]) - largest)
            total += value
        for i in range(probabilities.shape[1]):
            probabilities[frame, i] *= F32(1) / total
        # `exp` clamps, which would hide a logit that is not finite. A tiny multiple of the logits'
        # sum carries it into the loss, and changes nothing otherwise.
        log_total = largest + math.log(total) + 1e-100 * logit_sum
        for state in range(len(states)):
            log_probs[frame, state] = to_fp32(logits[frame, states[state]]) - log_total


@vectorised
def _store(values: Array, stored: Array) -> None:
    for i in range(len(values)):
        stored[i] = from_fp32(stored, values[i])


@compiled
def _forward_backward(log_probs: Array, states: Array, probabilities: Array) -> float:
    """Return the loss, and turn `probabilities` into its gradient by subtracting the posteriors."""
    frames, last = len(log_probs), len(states) - 1
    if not frames:
        return math.inf
    if not np.isfinite(log_probs[:, 0].sum()):
        return math.nan
    alpha = np.full(log_probs.shape, _LOG_ZERO)
    for frame in range(frames):
        for state in range(max(last - 2 * (frames - frame) + 1, 0), min(2 * frame + 2, last + 1)):
            total = _sum_transitions(alpha[frame - 1], states, state, -1) if frame else 0.0
            alpha[frame, state] = total + log_probs[frame, state]
    log_likelihood = _log_sum_exp(
        alpha[-1, last], alpha[-1, last - 1] if last else _LOG_ZERO, _LOG_ZERO
    )
    if log_likelihood < _LOG_ZERO / 2:
        return math.inf
    beta = np.full(len(states), _LOG_ZERO)
    for frame in range(frames - 1, -1, -1):
        for state in range(max(last - 2 * (frames - frame) + 1, 0), min(2 * frame + 2, last + 1)):
            onward = _sum_transitions(beta, states, state, 1) if frame < frames - 1 else 0.0
            beta[state] = onward + log_probs[frame, state]
            log_posterior = alpha[frame, state] + onward - log_likelihood
            if log_posterior > -20:
                probabilities[frame, states[state]] -= math.exp(log_posterior)
    return -log_likelihood


@inlined
def _sum_transitions(totals: Array, states: Array, state: int, direction: int) -> float:
    """Log-sum of a state, its neighbour in `direction`, and the one beyond if CTC allows a skip."""
    near, far = state + direction, state + 2 * direction
    may_skip = 0 <= far < len(states) and states[far] != states[state]
    neighbour = totals[near] if 0 <= near < len(states) else _LOG_ZERO
    return _log_sum_exp(totals[state], neighbour, totals[far] if may_skip else _LOG_ZERO)


@inlined
def _log_sum_exp(a: float, b: float, c: float) -> float:
    """Terms more than 20 below the largest are left out, since they add under 3e-9."""
    largest, middle, smallest = max(a, b, c), max(min(a, b), min(max(a, b), c)), min(a, b, c)
    if middle < largest - 20:
        return largest
    rest = math.exp(middle - largest)
    if smallest > largest - 20:
        rest += math.exp(smallest - largest)
    return largest + math.log(1 + rest)
