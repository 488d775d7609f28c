"""The CTC loss and its gradient, computed from logits in one go.

PyTorch's own is slower, since it takes a scalar exponential for every output of every frame. Here
the blanks' states and the tokens' states are kept in two arrays, so that each frame's recursion is
a few loops over neighbouring elements, which the compiler vectorises.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.arithmetic import (
    F32,
    Array,
    as_array,
    convert,
    exp,
    inlined_fastmath,
    larger,
    log1p,
    to_fp32,
)

_LOG_ZERO = F32(-1e30)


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
            log_probs, probabilities = np.empty((2, *clip_logits[:count].shape), F32)
            _softmax(clip_logits, log_probs, probabilities)
            losses.append(_loss(log_probs, np.array(ids, np.uint32), probabilities))
            convert(probabilities.reshape(-1), clip_gradient.reshape(-1))
        ctx.save_for_backward(gradient)
        return torch.tensor(losses, dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, grad_losses: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * grad_losses.to(gradient.dtype)[:, None, None], None, None


def _loss(log_probs: Array, ids: Array, probabilities: Array) -> float:
    """Also turns `probabilities` into the loss's gradient, by subtracting the posteriors."""
    if len(log_probs) < max(len(ids) + int((ids[1:] == ids[:-1]).sum()), 1):
        return math.inf
    if not np.isfinite(log_probs.sum()):
        return math.nan
    # The backward recursion is the forward one of the reversed clip.
    alpha, beta = np.empty((2, len(log_probs), 2, len(ids) + 1), F32)
    log_likelihood = _paths(log_probs, ids, alpha)
    _paths(log_probs[::-1].copy(), ids[::-1].copy(), beta)
    _subtract_posteriors(log_probs, ids, alpha, beta, probabilities)
    return -log_likelihood


@vectorised
def _softmax(logits: Array, log_probs: Array, probabilities: Array) -> None:
    for frame in range(len(probabilities)):
        largest, total = _LOG_ZERO, F32(0)
        for i in range(probabilities.shape[1]):
            log_probs[frame, i] = value = to_fp32(logits[frame, i])
            largest = larger(largest, value)
        for i in range(probabilities.shape[1]):
            probabilities[frame, i] = value = exp(log_probs[frame, i] - largest)
            total += value
        log_total = largest + np.log(total)
        for i in range(probabilities.shape[1]):
            probabilities[frame, i] *= F32(1) / total
            log_probs[frame, i] -= log_total


@vectorised
def _paths(log_probs: Array, ids: Array, arriving: Array) -> float:
    """The forward recursion. Returns the log-likelihood.

    `arriving[frame, 0, i]` becomes the log-probability of the paths that enter the blank before
    token i at that frame, and `arriving[frame, 1, i]` of those that enter token i. Neither counts
    the frame's own output. Each frame has an offset of its own, which keeps fp32 precise.
    """
    count, offset = len(ids), 0.0
    # The paths that leave a frame. `tokens[i + 1]` is token i, so that token 0 has one before it.
    blanks, tokens = np.full(count + 1, _LOG_ZERO), np.full(count + 1, _LOG_ZERO)
    skips = np.zeros(count, F32)  # A path cannot skip the blank between two equal tokens.
    for i in range(1, count):
        skips[i] = _LOG_ZERO if ids[i] == ids[i - 1] else 0
    blanks[0], own = 0, tokens[1:]
    for frame in range(len(log_probs)):
        to_blank, to_token, scores = arriving[frame, 0], arriving[frame, 1], log_probs[frame]
        largest = _LOG_ZERO
        for i in range(count + 1):
            to_blank[i] = value = _log_add(blanks[i], tokens[i])
            largest = larger(largest, value)
        for i in range(count):
            to_token[i] = _log_add(own[i], larger(blanks[i], to_blank[i] + skips[i]))
        blank_score = scores[0] - largest
        for i in range(count + 1):
            blanks[i] = to_blank[i] + blank_score
        for i in range(count):
            own[i] = scores[ids[i]]
        for i in range(count):
            own[i] += to_token[i] - largest
        offset += float(largest)
    return float(offset + _log_add(blanks[count], tokens[count]))


@vectorised
def _subtract_posteriors(
    log_probs: Array, ids: Array, alpha: Array, beta: Array, probabilities: Array
) -> None:
    """A frame's posteriors add up to one, so its offsets need not be known."""
    count, last = len(ids), len(log_probs) - 1
    states = np.empty(2 * count + 1, F32)
    tokens, blanks = states[:count], states[count:]
    for frame in range(len(log_probs)):
        before, after, scores = alpha[frame], beta[last - frame], log_probs[frame]
        for i in range(count):
            tokens[i] = scores[ids[i]]
        for i in range(count):
            tokens[i] += before[1, i] + after[1, np.uintp(count - 1 - i)]
        blank_score, largest, total = scores[0], _LOG_ZERO, F32(0)
        for i in range(count + 1):
            blanks[i] = before[0, i] + after[0, np.uintp(count - i)] + blank_score
        for i in range(len(states)):
            largest = larger(largest, states[i])
        for i in range(len(states)):
            states[i] = value = exp(states[i] - largest)
            total += value
        probabilities[frame, 0] -= blanks.sum() / total
        for i in range(count):
            if tokens[i] > F32(1e-9):
                probabilities[frame, ids[i]] -= tokens[i] / total


@inlined_fastmath
def _log_add(a: np.float32, b: np.float32) -> Any:
    return larger(a, b) + log1p(exp(-abs(a - b)))
