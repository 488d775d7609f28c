"""Self-attention within each clip, as batched products. PyTorch's fused kernel is slow in bf16."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.numbers import Array, F, array, exp, narrow, widen
from earsmith.models.cpu_kernels.rows import FRAME_UNIT, Rows


def attend(x: Tensor, heads: int, rows: Rows, turns: Array | None) -> Tensor:
    """`x` holds queries, keys and values side by side. It is overwritten if there are `turns`.

    Those are the cosine and the sine, (frames, 2, pairs of channels), for rotary positions.
    """
    result: Tensor = _Attention.apply(x, heads, rows, turns)
    return result


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, heads: int, rows: Rows, turns: Array | None) -> Tensor:
        if turns is not None:
            _turn(array(x), rows.bounds, turns, F(1))
        parts = _by_head(x, 3, heads, rows)
        weights = torch.bmm(parts[0], parts[1].mT)
        _softmax(array(weights), np.diff(rows.bounds).repeat(heads), F(parts.shape[3] ** -0.5))
        context.save_for_backward(parts, weights)
        context.kept = heads, rows, turns
        return _by_row(torch.bmm(weights, parts[2])[None], len(x), heads, rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (parts, weights), (heads, rows, turns) = context.saved_tensors, context.kept
        of_mixed, of_parts = (
            _by_head(gradient.contiguous(), 1, heads, rows)[0],
            torch.empty_like(parts),
        )
        of_scores = torch.bmm(of_mixed, parts[2].mT)
        flat = array(weights.flatten(0, 1)), array(of_scores.flatten(0, 1))
        _softmax_backward(*flat, F(parts.shape[3] ** -0.5))
        torch.bmm(of_scores, parts[1], out=of_parts[0])
        torch.bmm(of_scores.mT, parts[0], out=of_parts[1])
        torch.bmm(weights.mT, of_mixed, out=of_parts[2])
        of_x = _by_row(of_parts, len(gradient), heads, rows)
        if turns is not None:
            _turn(array(of_x), rows.bounds, turns, F(-1))
        return of_x, None, None, None


def _by_head(x: Tensor, parts: int, heads: int, rows: Rows) -> Tensor:
    """(rows, parts * width) to (parts, clips * heads, frames, head width), zero on padding."""
    clips, count = rows.shape
    shape = parts, clips, heads, count + -count % FRAME_UNIT, x.shape[1] // (parts * heads)
    padded = x.new_zeros(shape)
    _move(array(x).reshape(len(x), parts, heads, -1), rows.bounds, array(padded), False)
    return padded.flatten(1, 2)


def _by_row(padded: Tensor, count: int, heads: int, rows: Rows) -> Tensor:
    x = padded.new_zeros(count, len(padded), heads, padded.shape[3])
    _move(array(x), rows.bounds, array(padded.unflatten(1, (-1, heads))), True)
    return x.flatten(1)


@vectorised
def _move(x: Array, bounds: Array, padded: Array, back: bool) -> None:
    for clip in range(len(bounds) - 1):
        for part in range(x.shape[1]):
            for head in range(x.shape[2]):
                for frame in range(bounds[clip + 1] - bounds[clip]):
                    row = np.uintp(bounds[clip] + frame)
                    for at in range(x.shape[3] if back else 0):
                        x[row, part, head, at] = padded[part, clip, head, frame, at]
                    for at in range(0 if back else x.shape[3]):
                        padded[part, clip, head, frame, at] = x[row, part, head, at]


@vectorised
def _turn(x: Array, bounds: Array, turns: Array, way: F) -> None:
    for clip in range(len(bounds) - 1):
        for frame in range(bounds[clip + 1] - bounds[clip]):
            row = np.uintp(bounds[clip] + frame)
            for pair in range(turns.shape[2]):
                even, odd = np.uintp(2 * pair), np.uintp(2 * pair + 1)
                first, second = widen(x[row, even]), widen(x[row, odd])
                cosine, sine = turns[frame, 0, pair], way * turns[frame, 1, pair]
                x[row, even] = narrow(x, first * cosine - second * sine)
                x[row, odd] = narrow(x, second * cosine + first * sine)


@vectorised
def _softmax(scores: Array, lengths: Array, scale: F) -> None:
    count = scores.shape[2]
    powers = np.empty(count, F)
    for head in range(len(scores)):
        own = np.int32(lengths[head])
        for row in range(own):  # The rows of padding are zero already.
            top, total = F(-1e30), F(0)
            for at in range(count):
                powers[at] = value = (
                    widen(scores[head, row, at]) if np.int32(at) < own else F(-1e30)
                )
                top = value if value > top else top
            for at in range(count):
                powers[at] = value = exp((powers[at] - top) * scale)
                total += value
            share = F(1) / total
            for at in range(count):
                scores[head, row, at] = narrow(
                    scores, powers[at] * share if np.int32(at) < own else F(0)
                )


@vectorised
def _softmax_backward(weights: Array, gradient: Array, scale: F) -> None:
    for row in range(len(weights)):
        mean = F(0)
        for at in range(weights.shape[1]):
            mean += widen(weights[row, at]) * widen(gradient[row, at])
        for at in range(weights.shape[1]):
            value = scale * widen(weights[row, at]) * (widen(gradient[row, at]) - mean)
            gradient[row, at] = narrow(gradient, value)
