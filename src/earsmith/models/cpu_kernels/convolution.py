"""The Conformer's activation, and its gated depthwise convolution, as stages."""

from typing import Any

import numpy as np

from earsmith.compiled import vectorised
from earsmith.models.chunking import Chunking
from earsmith.models.cpu_kernels.arithmetic import (
    F32,
    Array,
    from_fp32,
    inlined_fastmath,
    sigmoid,
    to_fp32,
)
from earsmith.models.cpu_kernels.stages import Backward, Stage, grad_array, weight_array


def silu(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
    """Its input is overwritten."""
    _silu(x.reshape(-1), (y := np.empty_like(x)).reshape(-1))
    kept.append(x)

    def backward(gradient: Array) -> Array:
        _multiply(gradient.reshape(-1), x.reshape(-1))
        return gradient

    return y, backward


def gated_convolution(convolution: Any, bounds: Array, chunking: Chunking | None) -> Stage:
    """A GLU, and then a depthwise convolution within each clip.

    Clips are separated by half a kernel of zero rows, so no loop has to check for an edge.
    With `chunking`, the taps that look ahead are taken apart, and stop at the end of each chunk.
    """
    weight, bias = convolution.weight, convolution.bias
    half_kernel = convolution.kernel_size[0] // 2
    clip_of_row = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    positions = np.arange(len(clip_of_row)) + half_kernel * clip_of_row
    taken_apart = half_kernel if chunking else 0
    count = convolution.kernel_size[0] - taken_apart
    if chunking:
        frames = np.arange(len(clip_of_row)) - bounds[clip_of_row]
        to_clip_end = np.diff(bounds)[clip_of_row] - frames
        to_end = np.minimum(chunking.frames - frames % chunking.frames, to_clip_end)
        reaches = np.minimum(to_end - 1, half_kernel)

    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        taps, halves = _padded_taps(weight_array(weight)[:, 0, :count].T), x.reshape(len(x), 2, -1)
        gated = np.zeros((positions[-1] + len(taps) + taken_apart + 16, halves.shape[2]), F32)
        y = np.zeros((len(x), halves.shape[2]), x.dtype)
        _glu(halves, positions + half_kernel, gated)
        _convolve(gated, positions, taps, weight_array(bias), y)
        if chunking:
            ahead = np.ascontiguousarray(weight_array(weight)[:, 0, count:].T)
            _add_ahead(gated[count:], positions, reaches, ahead, y)
        kept += x, gated

        def backward(gradient: Array) -> Array:
            kernel, grad_y = weight_array(weight)[:, 0, :count].T, np.zeros_like(gated)
            _spread(gradient, positions + half_kernel, grad_y, grad_array(bias))
            _add_tap_gradients(gated, grad_y[half_kernel:], grad_taps := np.zeros_like(taps))
            grad_array(weight)[:, 0, :count] += grad_taps[:count].T
            grad_gated, grad_x = np.empty((len(positions), taps.shape[1]), F32), np.zeros_like(x)
            reversed_taps = _padded_taps(kernel[::-1])
            _convolve(grad_y[taken_apart:], positions, reversed_taps, 0 * taps[0], grad_gated)
            if chunking:
                grad_ahead, given = np.zeros_like(ahead), (positions, reaches, ahead)
                _ahead_backward(gated[count:], *given, grad_y[half_kernel:], grad_gated, grad_ahead)
                grad_array(weight)[:, 0, count:] += grad_ahead.T
            _glu_backward(halves, grad_gated, grad_x.reshape(halves.shape))
            return grad_x

        return y, backward

    return forward


@vectorised
def _silu(x: Array, y: Array) -> None:
    """Also replaces `x` by the slope, so that the backward pass takes no exponential."""
    for i in range(len(x)):
        value = to_fp32(x[i])
        gate = sigmoid(value)
        y[i] = from_fp32(y, value * gate)
        x[i] = from_fp32(x, gate * (F32(1) + value * (F32(1) - gate)))


@vectorised
def _multiply(x: Array, factors: Array) -> None:
    for i in range(len(x)):
        x[i] = from_fp32(x, to_fp32(x[i]) * to_fp32(factors[i]))


@vectorised
def _spread(rows: Array, positions: Array, spread: Array, total: Array) -> None:
    """Copy the rows to their positions, and add them to `total`."""
    for row in range(len(positions)):
        position = np.uintp(positions[row])
        for i in range(len(total)):
            spread[position, i] = value = to_fp32(rows[row, i])
            total[i] += value


def _padded_taps(weight: Array) -> Array:
    """(kernel, channels), padded with zeros because the loops take eight taps at a time."""
    taps = np.zeros((-(-len(weight) // 8) * 8, weight.shape[1]), F32)
    taps[: len(weight)] = weight
    return taps


@vectorised
def _glu(x: Array, positions: Array, gated: Array) -> None:
    for row in range(len(positions)):
        position = np.uintp(positions[row])
        for i in range(x.shape[2]):
            gated[position, i] = to_fp32(x[row, 0, i]) * sigmoid(to_fp32(x[row, 1, i]))


@vectorised
def _glu_backward(x: Array, grad_gated: Array, grad_x: Array) -> None:
    for row in range(len(grad_gated)):
        values, gates, grad = x[row, 0], x[row, 1], grad_gated[row]
        grad_values, grad_gates = grad_x[row, 0], grad_x[row, 1]
        for i in range(len(grad)):
            gate = sigmoid(to_fp32(gates[i]))
            grad_values[i] = from_fp32(grad_x, grad[i] * gate)
            grad[i] *= gate * (F32(1) - gate)
        for i in range(len(grad)):
            grad_gates[i] = from_fp32(grad_x, grad[i] * to_fp32(values[i]))


@vectorised
def _convolve(x: Array, positions: Array, taps: Array, bias: Array, y: Array) -> None:
    sums = np.empty(len(bias), F32)
    for row in range(len(positions)):
        for i in range(len(sums)):
            sums[i] = bias[i]
        for first in range(0, len(taps), 8):
            weights, window = taps[first:], x[positions[row] + first :]
            for i in range(len(sums)):
                sums[i] += _dot8(weights, window, i)
        for i in range(len(sums)):
            y[row, i] = from_fp32(y, sums[i])


@vectorised
def _add_tap_gradients(x: Array, grad_y: Array, grad_taps: Array) -> None:
    for first in range(0, len(x) - len(grad_taps) - 7, 8):
        for tap in range(len(grad_taps)):
            grads, window = grad_y[first:], x[first + tap :]
            for i in range(x.shape[1]):
                grad_taps[tap, i] += _dot8(grads, window, i)


@vectorised
def _add_ahead(x: Array, positions: Array, reaches: Array, taps: Array, y: Array) -> None:
    """Each row takes as many of the taps as its entry in `reaches`."""
    sums = np.empty(x.shape[1], F32)
    for row in range(len(positions)):
        for i in range(len(sums)):
            sums[i] = to_fp32(y[row, i])
        for tap in range(reaches[row]):
            weights, values = taps[tap], x[positions[row] + tap]
            for i in range(len(sums)):
                sums[i] += weights[i] * values[i]
        for i in range(len(sums)):
            y[row, i] = from_fp32(y, sums[i])


@vectorised
def _ahead_backward(
    x: Array, positions: Array, reaches: Array, taps: Array, grad_y: Array, grad_x: Array,
    grad_taps: Array,
) -> None:  # fmt: skip
    """Adds to `grad_x`, which has no gaps between its clips, and to `grad_taps`."""
    for row in range(len(positions)):
        grads = grad_y[positions[row]]
        for tap in range(reaches[row]):
            weights, values = taps[tap], x[positions[row] + tap]
            grad_values, grad_weights = grad_x[row + 1 + tap], grad_taps[tap]
            for i in range(len(grads)):
                grad_values[i] += weights[i] * grads[i]
            for i in range(len(grads)):
                grad_weights[i] += values[i] * grads[i]


@inlined_fastmath
def _dot8(a: Array, b: Array, i: int) -> Any:
    """The dot product of eight rows at column `i`. A loop would stop the caller's vectorisation."""
    first = a[0, i] * b[0, i] + a[1, i] * b[1, i] + a[2, i] * b[2, i] + a[3, i] * b[3, i]
    return first + (a[4, i] * b[4, i] + a[5, i] * b[5, i] + a[6, i] * b[6, i] + a[7, i] * b[7, i])
