"""The Conformer's activation, and its gated depthwise convolution."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.numbers import Array, F, array, narrow, part, sigmoid, widen
from earsmith.models.cpu_kernels.rows import Rows, gradient_of


def silu(x: Tensor) -> Tensor:
    result: Tensor = _Silu.apply(x)
    return result


def gated_convolution(x: Tensor, convolution: Any, rows: Rows) -> Tensor:
    """A GLU, and then a depthwise convolution within each clip."""
    result: Tensor = _Gated.apply(x, convolution, rows)
    return result


class _Silu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        _silu(array(x).reshape(-1), array(y := torch.empty_like(x)).reshape(-1))
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (x,) = context.saved_tensors
        given = x, gradient.contiguous(), (of_x := torch.empty_like(x))
        _silu_backward(*(array(tensor).reshape(-1) for tensor in given))
        return of_x


@vectorised
def _silu(x: Array, y: Array) -> None:
    for at in range(len(x)):
        y[at] = narrow(y, widen(x[at]) * sigmoid(widen(x[at])))


@vectorised
def _silu_backward(x: Array, of_y: Array, of_x: Array) -> None:
    for at in range(len(x)):
        gate = sigmoid(widen(x[at]))
        of_x[at] = narrow(of_x, widen(of_y[at]) * gate * (F(1) + widen(x[at]) * (F(1) - gate)))


class _Gated(torch.autograd.Function):
    """Between the clips lie as many zero rows as the kernel reaches, so no loop has edges."""

    @staticmethod
    def forward(context: Any, x: Tensor, convolution: Any, rows: Rows) -> Tensor:
        taps, lengths = _taps(array(convolution.weight)[:, 0].T), np.diff(rows.bounds)
        reach, width = convolution.weight.shape[2] // 2, x.shape[1] // 2
        places = np.arange(len(rows.own)) + reach * np.repeat(np.arange(len(lengths)), lengths)
        gated, y = torch.zeros(places[-1] + len(taps) + 16, width), x.new_zeros(len(x), width)
        _gate(array(x).reshape(len(x), 2, width), places + reach, array(gated))
        _convolve(array(gated), places, taps, array(convolution.bias), array(y))
        context.save_for_backward(x, gated)
        context.kept = convolution, places, reach
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (x, gated), (convolution, places, reach) = context.saved_tensors, context.kept
        weight, of_y, of_x = (
            array(convolution.weight)[:, 0].T,
            torch.zeros_like(gated),
            torch.zeros_like(x),
        )
        of_y.index_copy_(0, torch.from_numpy(places + reach), gradient[: len(places)].float())
        of_taps, of_gated = _taps(0 * weight), np.empty((len(places), gated.shape[1]), F)
        _correlate(array(gated), array(of_y)[reach:], of_taps)
        gradient_of(convolution.weight)[:, 0] += of_taps[: len(weight)].T
        gradient_of(convolution.bias)[:] += array(of_y.sum(0))
        _convolve(array(of_y), places, _taps(weight[::-1]), 0 * weight[0].copy(), of_gated)
        halves = len(x), 2, gated.shape[1]
        # It uses up `of_gated`.
        _gate_backward(array(x).reshape(halves), of_gated, array(of_x).reshape(halves))
        return of_x, None, None


def _taps(weight: Array) -> Array:
    """(kernel, channels), filled up with zeros: the loops take eight taps at a time."""
    taps = np.zeros((-(-len(weight) // 8) * 8, weight.shape[1]), F)
    taps[: len(weight)] = weight
    return taps


@vectorised
def _gate(x: Array, places: Array, gated: Array) -> None:
    for row in range(len(places)):
        place = np.uintp(places[row])
        for at in range(x.shape[2]):
            gated[place, at] = widen(x[row, 0, at]) * sigmoid(widen(x[row, 1, at]))


@vectorised
def _gate_backward(x: Array, of_gated: Array, of_x: Array) -> None:
    for row in range(len(of_gated)):
        values, gates, given = x[row, 0], x[row, 1], of_gated[row]
        of_values, of_gates = of_x[row, 0], of_x[row, 1]
        for at in range(len(given)):
            gate = sigmoid(widen(gates[at]))
            of_values[at] = narrow(of_x, given[at] * gate)
            given[at] *= gate * (F(1) - gate)
        for at in range(len(given)):
            of_gates[at] = narrow(of_x, given[at] * widen(values[at]))


@vectorised
def _convolve(x: Array, places: Array, taps: Array, bias: Array, y: Array) -> None:
    sums = np.empty(len(bias), F)
    for row in range(len(places)):
        for at in range(len(sums)):
            sums[at] = bias[at]
        for first in range(0, len(taps), 8):
            some, near = taps[first:], x[places[row] + first :]
            for at in range(len(sums)):
                sums[at] += _eight(some, near, at)
        for at in range(len(sums)):
            y[row, at] = narrow(y, sums[at])


@vectorised
def _correlate(x: Array, of_y: Array, of_taps: Array) -> None:
    for first in range(0, len(x) - len(of_taps) - 7, 8):
        for tap in range(len(of_taps)):
            some, near = of_y[first:], x[first + tap :]
            for at in range(x.shape[1]):
                of_taps[tap, at] += _eight(some, near, at)


@part
def _eight(a: Array, b: Array, at: int) -> Any:
    """Written out, since a loop here keeps the one around it from being vectorised."""
    first = a[0, at] * b[0, at] + a[1, at] * b[1, at] + a[2, at] * b[2, at] + a[3, at] * b[3, at]
    return first + (
        a[4, at] * b[4, at] + a[5, at] * b[5, at] + a[6, at] * b[6, at] + a[7, at] * b[7, at]
    )
