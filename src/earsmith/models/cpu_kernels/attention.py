"""Self-attention within each clip, as batched products. PyTorch's fused kernel is slow in bf16."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.arithmetic import F32, Array, as_array, exp, from_fp32, to_fp32
from earsmith.models.cpu_kernels.rows import FRAME_MULTIPLE, Rows


def attend(x: Tensor, heads: int, rows: Rows, rotary: Array | None) -> Tensor:
    """`x` is (rows, 3 * width): queries, keys and values side by side.

    `rotary` holds the cosines and sines of rotary positions, as (frames, 2, pairs of channels).
    If it is given, `x` is rotated in place.
    """
    result: Tensor = _Attention.apply(x, heads, rows, rotary)
    return result


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, heads: int, rows: Rows, rotary: Array | None) -> Tensor:
        if rotary is not None:
            _rotate(as_array(x), rows.bounds, rotary, F32(1))
        parts = _split_heads(x, 3, heads, rows)
        weights = torch.bmm(parts[0], parts[1].mT)
        _softmax(as_array(weights), np.diff(rows.bounds).repeat(heads), F32(parts.shape[3] ** -0.5))
        ctx.save_for_backward(parts, weights)
        ctx.extras = heads, rows, rotary
        return _merge_heads(torch.bmm(weights, parts[2])[None], len(x), heads, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (parts, weights), (heads, rows, rotary) = ctx.saved_tensors, ctx.extras
        grad_attended = _split_heads(gradient.contiguous(), 1, heads, rows)[0]
        grad_parts = torch.empty_like(parts)
        grad_scores = torch.bmm(grad_attended, parts[2].mT)
        flat = as_array(weights.flatten(0, 1)), as_array(grad_scores.flatten(0, 1))
        _softmax_backward(*flat, F32(parts.shape[3] ** -0.5))
        torch.bmm(grad_scores, parts[1], out=grad_parts[0])
        torch.bmm(grad_scores.mT, parts[0], out=grad_parts[1])
        torch.bmm(weights.mT, grad_attended, out=grad_parts[2])
        grad_x = _merge_heads(grad_parts, len(gradient), heads, rows)
        if rotary is not None:
            _rotate(as_array(grad_x), rows.bounds, rotary, F32(-1))
        return grad_x, None, None, None


def _split_heads(x: Tensor, parts: int, heads: int, rows: Rows) -> Tensor:
    """(rows, parts * width) to (parts, clips * heads, frames, head width), zero on padding."""
    clips, count = rows.shape
    shape = parts, clips, heads, count + -count % FRAME_MULTIPLE, x.shape[1] // (parts * heads)
    padded = x.new_zeros(shape)
    _copy_heads(as_array(x).reshape(len(x), parts, heads, -1), rows.bounds, as_array(padded), False)
    return padded.flatten(1, 2)


def _merge_heads(padded: Tensor, count: int, heads: int, rows: Rows) -> Tensor:
    """The inverse of `_split_heads`, giving `count` rows."""
    x = padded.new_zeros(count, len(padded), heads, padded.shape[3])
    _copy_heads(as_array(x), rows.bounds, as_array(padded.unflatten(1, (-1, heads))), True)
    return x.flatten(1)


@vectorised
def _copy_heads(x: Array, bounds: Array, padded: Array, to_rows: bool) -> None:
    for clip in range(len(bounds) - 1):
        for part in range(x.shape[1]):
            for head in range(x.shape[2]):
                for frame in range(bounds[clip + 1] - bounds[clip]):
                    row = np.uintp(bounds[clip] + frame)
                    for i in range(x.shape[3] if to_rows else 0):
                        x[row, part, head, i] = padded[part, clip, head, frame, i]
                    for i in range(0 if to_rows else x.shape[3]):
                        padded[part, clip, head, frame, i] = x[row, part, head, i]


@vectorised
def _rotate(x: Array, bounds: Array, rotary: Array, direction: F32) -> None:
    """Apply rotary positions in place. A `direction` of -1 undoes them, for the gradient."""
    for clip in range(len(bounds) - 1):
        for frame in range(bounds[clip + 1] - bounds[clip]):
            row = np.uintp(bounds[clip] + frame)
            for pair in range(rotary.shape[2]):
                even, odd = np.uintp(2 * pair), np.uintp(2 * pair + 1)
                first, second = to_fp32(x[row, even]), to_fp32(x[row, odd])
                cosine, sine = rotary[frame, 0, pair], direction * rotary[frame, 1, pair]
                x[row, even] = from_fp32(x, first * cosine - second * sine)
                x[row, odd] = from_fp32(x, second * cosine + first * sine)


@vectorised
def _softmax(scores: Array, lengths: Array, scale: F32) -> None:
    """Softmax of the scaled scores in place, over each clip's own frames."""
    count = scores.shape[2]
    exps = np.empty(count, F32)
    for head in range(len(scores)):
        length = np.int32(lengths[head])
        for row in range(length):  # The rows of padding are zero already.
            largest, total = F32(-1e30), F32(0)
            for i in range(count):
                exps[i] = value = (
                    to_fp32(scores[head, row, i]) if np.int32(i) < length else F32(-1e30)
                )
                largest = value if value > largest else largest
            for i in range(count):
                exps[i] = value = exp((exps[i] - largest) * scale)
                total += value
            inverse_total = F32(1) / total
            for i in range(count):
                scores[head, row, i] = from_fp32(
                    scores, exps[i] * inverse_total if np.int32(i) < length else F32(0)
                )


@vectorised
def _softmax_backward(weights: Array, gradient: Array, scale: F32) -> None:
    for row in range(len(weights)):
        mean = F32(0)
        for i in range(weights.shape[1]):
            mean += to_fp32(weights[row, i]) * to_fp32(gradient[row, i])
        for i in range(weights.shape[1]):
            value = scale * to_fp32(weights[row, i]) * (to_fp32(gradient[row, i]) - mean)
            gradient[row, i] = from_fp32(gradient, value)
