"""Layer norm, and the residual connection with its dropout, as stages."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.arithmetic import F32, Array, from_fp32, random_bits, to_fp32
from earsmith.models.cpu_kernels.stages import Backward, Stage, chain, grad_array, weight_array


def layer_norm(norm: Any, dtype: DTypeLike) -> Stage:
    """Applies an `nn.LayerNorm`, and gives its output in `dtype`."""
    weight, bias = norm.weight, norm.bias

    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        # `moments` has each row's mean and inverse deviation.
        y, moments = np.empty(x.shape, dtype), np.empty((len(x), 2), F32)
        _normalise(x, weight_array(weight), weight_array(bias), F32(norm.eps), y, moments)
        kept.append(x)

        def backward(gradient: Array) -> Array:
            grads = grad_array(weight), grad_array(bias), np.empty_like(x)
            _normalise_backward(x, gradient, weight_array(weight), moments, *grads)
            return grads[-1]

        return y, backward

    return forward


def residual(scale: float, dropout: float, *stages: Stage) -> Stage:
    """`x + scale * dropout(stages(x))`, for `x` in fp32."""

    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        y, inner_backward = chain(*stages)(x, kept)
        total, dtype, mask = np.empty_like(x), y.dtype, _mask(scale, dropout)
        _add_masked(x.reshape(-1), y.reshape(-1), *mask, total.reshape(-1))

        def backward(gradient: Array) -> Array:
            gradient += inner_backward(_masked(gradient, mask, dtype))
            return gradient

        return total, backward

    return forward


def dropped(dropout: float) -> Stage:
    """Dropout, with its output in fp32: the start of the residual stream."""

    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        mask, dtype = _mask(1, dropout), x.dtype
        return _masked(x, mask, F32), lambda gradient: _masked(gradient, mask, dtype)

    return forward


def _mask(scale: float, dropout: float) -> tuple[F32, Any, int]:
    """The factor on the values that are kept, the least 24 random bits that keep one, a seed."""
    seed = int(torch.randint(1 << 31, ())) if dropout else 0
    return F32(scale / (1 - dropout)), np.int32(dropout * (1 << 24)), seed


def _masked(x: Array, mask: tuple[F32, Any, int], dtype: DTypeLike) -> Array:
    _apply_mask(x.reshape(-1), *mask, (y := np.empty(x.shape, dtype)).reshape(-1))
    return y


@vectorised
def _apply_mask(x: Array, scale: F32, threshold: int, seed: int, y: Array) -> None:
    for i in range(len(x)):
        is_kept = not threshold or random_bits(seed, i) >= threshold
        y[i] = from_fp32(y, (scale if is_kept else F32(0)) * to_fp32(x[i]))


@vectorised
def _add_masked(x: Array, y: Array, scale: F32, threshold: int, seed: int, total: Array) -> None:
    for i in range(len(x)):
        is_kept = not threshold or random_bits(seed, i) >= threshold
        total[i] = x[i] + (scale if is_kept else F32(0)) * to_fp32(y[i])


@vectorised
def _normalise(
    x: Array, weight: Array, bias: Array, epsilon: F32, y: Array, moments: Array
) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        mean = variance = F32(0)
        for i in range(width):
            mean += to_fp32(x[row, i])
        mean /= F32(width)
        for i in range(width):
            variance += (to_fp32(x[row, i]) - mean) * (to_fp32(x[row, i]) - mean)
        inverse_std = F32(1) / np.sqrt(variance / F32(width) + epsilon)
        moments[row, 0], moments[row, 1] = mean, inverse_std
        for i in range(width):
            standard = (to_fp32(x[row, i]) - mean) * inverse_std
            y[row, i] = from_fp32(y, standard * weight[i] + bias[i])


@vectorised
def _normalise_backward(
    x: Array, grad_y: Array, weight: Array, moments: Array, grad_weight: Array, grad_bias: Array,
    grad_x: Array,
) -> None:  # fmt: skip
    width = x.shape[1]
    for row in range(len(x)):
        mean, inverse_std, mean_grad, projection = moments[row, 0], moments[row, 1], F32(0), F32(0)
        for i in range(width):
            standard, grad = (to_fp32(x[row, i]) - mean) * inverse_std, to_fp32(grad_y[row, i])
            grad_weight[i] += grad * standard
            grad_bias[i] += grad
            mean_grad += grad * weight[i]
            projection += grad * weight[i] * standard
        mean_grad, projection = mean_grad / F32(width), projection * inverse_std / F32(width)
        for i in range(width):
            grad = to_fp32(grad_y[row, i]) * weight[i]
            centred = grad - mean_grad - (to_fp32(x[row, i]) - mean) * projection
            grad_x[row, i] = from_fp32(grad_x, centred * inverse_std)
