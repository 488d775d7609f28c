"""Self-attention within each clip, as a stage. PyTorch's fused kernel is slow in bf16.

Each head of each clip is done on its own, so that its scores stay in the cache.
"""

import numpy as np

from earsmith.compiled import vectorised
from earsmith.models.chunking import Chunking
from earsmith.models.cpu_kernels.arithmetic import (
    F32,
    Array,
    exp,
    from_fp32,
    inlined_fastmath,
    larger,
    to_fp32,
)
from earsmith.models.cpu_kernels.packed import (
    add_transposed_product,
    multiply,
    pack,
    pack_transposed,
)
from earsmith.models.cpu_kernels.stages import Backward, Stage

# A clip's frames are padded to whole vectors.
_FRAME_MULTIPLE = 16


def attention(heads: int, bounds: Array, rotary: Array, chunking: Chunking | None) -> Stage:
    """Its input is (rows, 3 * width): queries, keys and values side by side. It is overwritten.

    `rotary` holds the cosines and sines of rotary positions, as (frames, 2, pairs of channels).
    """
    lengths = np.diff(bounds)
    padded = lengths + -lengths % _FRAME_MULTIPLE
    starts, weight_starts = (np.concatenate([[0], np.cumsum(n)]) for n in (padded, padded**2))
    spans = lengths, starts, weight_starts
    chunks = np.array(chunking or (padded.max(), 0))

    def split(x: Array, count: int) -> Array:
        """(rows, count * heads * head width) to (count, heads, padded rows, head width)."""
        by_head = x.reshape(len(x), count * heads, -1)
        parts = np.zeros((count * heads, starts[-1], by_head.shape[2]), x.dtype)
        _split_heads(by_head.view(np.uint32), bounds, starts, parts.view(np.uint32))
        return parts.reshape(count, heads, *parts.shape[1:])

    def merge(parts: Array, like: Array) -> Array:
        x = np.zeros((len(like), len(parts), parts.shape[2]), like.dtype)
        _merge_heads(parts, bounds, starts, x)
        return x.reshape(len(x), -1)

    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        _rotate(x, bounds, rotary, F32(1))
        parts, weights = split(x, 3), np.empty((heads, weight_starts[-1]), x.dtype)
        _attend(parts, *spans, chunks, weights, attended := np.empty(parts.shape[1:], F32))
        kept += parts, weights

        def backward(gradient: Array) -> Array:
            grad_parts = np.zeros(parts.shape, F32)
            _attend_backward(parts, *spans, weights, split(gradient, 1)[0], grad_parts)
            grad_x = merge(grad_parts.reshape(-1, *parts.shape[2:]), gradient)
            _rotate(grad_x, bounds, rotary, F32(-1))
            return grad_x

        return merge(attended, x), backward

    return forward


@vectorised
def _attend(
    parts: Array, lengths: Array, starts: Array, weight_starts: Array, chunks: Array,
    weights: Array, out: Array,
) -> None:  # fmt: skip
    for clip in range(len(lengths)):
        own, count = slice(starts[clip], starts[clip + 1]), starts[clip + 1] - starts[clip]
        scores, no_bias = np.empty((count, count), F32), np.zeros((1, count + out.shape[2]), F32)
        for head in range(len(weights)):
            queries, keys, values = parts[0, head][own], parts[1, head][own], parts[2, head][own]
            mix = weights[head][weight_starts[clip] : weight_starts[clip + 1]].reshape(count, count)
            multiply(queries, pack_transposed(keys), no_bias, scores)
            _softmax(scores, lengths[clip], chunks, F32(out.shape[2] ** -0.5), mix)
            multiply(mix, pack(values), no_bias, out[head][own])


@vectorised
def _attend_backward(
    parts: Array, lengths: Array, starts: Array, weight_starts: Array, weights: Array,
    grad_out: Array, grad_parts: Array,
) -> None:  # fmt: skip
    width = parts.shape[3]
    for clip in range(len(lengths)):
        own, count = slice(starts[clip], starts[clip + 1]), starts[clip + 1] - starts[clip]
        grad_mix, no_bias = np.empty((count, count), F32), np.zeros((1, count + width), F32)
        for head in range(len(weights)):
            queries, keys, values = parts[0, head][own], parts[1, head][own], parts[2, head][own]
            mix = weights[head][weight_starts[clip] : weight_starts[clip + 1]].reshape(count, count)
            multiply(grad_out[head][own], pack_transposed(values), no_bias, grad_mix)
            add_transposed_product(mix, grad_out[head][own], grad_parts[2, head][own])
            _to_score_gradient(mix, grad_mix, F32(width**-0.5))
            multiply(mix, pack(keys), no_bias, grad_parts[0, head][own])
            add_transposed_product(mix, queries, grad_parts[1, head][own])


@inlined_fastmath
def _softmax(scores: Array, length: int, chunks: Array, scale: F32, weights: Array) -> None:
    """Of the scaled scores, over those of the first `length` frames that `chunks` lets a row see.

    It overwrites `scores`.
    """
    count = len(scores)
    for row in range(count):
        largest, total = F32(-1e30), F32(0)
        start = row - row % chunks[0]
        for i in range(np.uintp(max(start - chunks[1], 0))):
            scores[row, i] = F32(-1e30)
        for i in range(np.uintp(min(start + chunks[0], length)), np.uintp(count)):
            scores[row, i] = F32(-1e30)
        for i in range(count):
            largest = larger(largest, scores[row, i])
        for i in range(count):
            scores[row, i] = value = exp((scores[row, i] - largest) * scale)
            total += value
        inverse_total = F32(1) / total
        for i in range(count):
            weights[row, i] = from_fp32(weights, scores[row, i] * inverse_total)


@inlined_fastmath
def _to_score_gradient(weights: Array, grad_weights: Array, scale: F32) -> None:
    """Replace a softmax's output by the gradient of its input."""
    for row in range(len(weights)):
        mean = F32(0)
        for i in range(len(weights)):
            mean += to_fp32(weights[row, i]) * grad_weights[row, i]
        for i in range(len(weights)):
            value = scale * to_fp32(weights[row, i]) * (grad_weights[row, i] - mean)
            weights[row, i] = from_fp32(weights, value)


@vectorised
def _split_heads(x: Array, bounds: Array, starts: Array, parts: Array) -> None:
    for clip in range(len(bounds) - 1):
        for frame in range(bounds[clip + 1] - bounds[clip]):
            row, padded_row = np.uintp(bounds[clip] + frame), np.uintp(starts[clip] + frame)
            for head in range(x.shape[1]):
                for i in range(x.shape[2]):
                    parts[head, padded_row, i] = x[row, head, i]


@vectorised
def _merge_heads(parts: Array, bounds: Array, starts: Array, x: Array) -> None:
    for clip in range(len(bounds) - 1):
        for frame in range(bounds[clip + 1] - bounds[clip]):
            row, padded_row = np.uintp(bounds[clip] + frame), np.uintp(starts[clip] + frame)
            for head in range(x.shape[1]):
                for i in range(x.shape[2]):
                    x[row, head, i] = from_fp32(x, parts[head, padded_row, i])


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
