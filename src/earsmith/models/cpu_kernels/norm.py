"""Dropout, the residual sum and the next layer norm, in one pass each way."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.numbers import Array, F, array, draw, narrow, widen
from earsmith.models.cpu_kernels.rows import gradient_of

_How = tuple[F, Any, int]
"""The factor on what is kept, the least draw that is kept, and the seed."""


def add_and_norm(
    x: Tensor, y: Tensor, scale: float, dropout: float, norm: Any
) -> tuple[Tensor, Tensor]:
    """`x + scale * dropout(y)` in fp32, and its norm in the type of `y`."""
    seed = int(torch.randint(1 << 31, ())) if dropout else 0
    how = F(scale / (1 - dropout)), np.int32(dropout * (1 << 24)), seed
    result: tuple[Tensor, Tensor] = _AddAndNorm.apply(x, y, norm.weight, norm, how)
    return result


class _AddAndNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, y: Tensor, _: Tensor, norm: Any, how: _How) -> Any:
        total, normed, moments = torch.empty_like(x), torch.empty_like(y), np.empty((len(x), 2), F)
        weights = array(norm.weight), array(norm.bias), F(norm.eps)
        _forward(array(x), array(y), *how, *weights, array(total), array(normed), moments)
        context.save_for_backward(total)
        context.kept = norm, how, moments
        return total, normed

    @staticmethod
    def backward(context: Any, of_total: Tensor, of_normed: Tensor) -> Any:
        (total,), (norm, (scale, threshold, seed), moments) = context.saved_tensors, context.kept
        of_x, of_y = torch.empty_like(total), torch.empty(total.shape, dtype=of_normed.dtype)
        given = array(total), array(of_total.contiguous()), array(of_normed.contiguous())
        sums = gradient_of(norm.weight), gradient_of(norm.bias)
        found = *sums, array(of_x), array(of_y)
        _backward(*given, array(norm.weight), moments, scale, threshold, seed, *found)
        return of_x, of_y, None, None, None


@vectorised
def _forward(
    x: Array, y: Array, scale: F, threshold: int, seed: int, weight: Array, bias: Array,
    epsilon: F, total: Array, normed: Array, moments: Array,
) -> None:  # fmt: skip
    width = x.shape[1]
    for row in range(len(x)):
        mean = variance = F(0)
        for at in range(width):
            kept = scale if draw(seed, row * width + at) >= threshold else F(0)
            total[row, at] = value = x[row, at] + kept * widen(y[row, at])
            mean += value
        mean /= F(width)
        for at in range(width):
            variance += (total[row, at] - mean) * (total[row, at] - mean)
        factor = F(1) / np.sqrt(variance / F(width) + epsilon)
        moments[row, 0], moments[row, 1] = mean, factor
        for at in range(width):
            normed[row, at] = narrow(
                normed, (total[row, at] - mean) * factor * weight[at] + bias[at]
            )


@vectorised
def _backward(
    total: Array, of_total: Array, of_normed: Array, weight: Array, moments: Array, scale: F,
    threshold: int, seed: int, of_weight: Array, of_bias: Array, of_x: Array, of_y: Array,
) -> None:  # fmt: skip
    width = total.shape[1]
    for row in range(len(total)):
        mean, factor, plain, along = moments[row, 0], moments[row, 1], F(0), F(0)
        for at in range(width):
            unit, given = (total[row, at] - mean) * factor, widen(of_normed[row, at])
            of_weight[at] += given * unit
            of_bias[at] += given
            plain += given * weight[at]
            along += given * weight[at] * unit
        plain, along = plain / F(width), along * factor / F(width)
        for at in range(width):
            own = widen(of_normed[row, at]) * weight[at] - plain - (total[row, at] - mean) * along
            of_x[row, at] = value = of_total[row, at] + own * factor
            kept = scale if draw(seed, row * width + at) >= threshold else F(0)
            of_y[row, at] = narrow(of_y, kept * value)
