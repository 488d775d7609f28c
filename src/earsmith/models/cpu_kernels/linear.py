"""A linear layer as a stage."""

from typing import Any

import numpy as np

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels import matmul
from earsmith.models.cpu_kernels.arithmetic import F32, Array, as_array, as_tensor, cast, to_fp32
from earsmith.models.cpu_kernels.packed import (
    add_transposed_product,
    multiply,
    pack,
    pack_transposed,
)
from earsmith.models.cpu_kernels.stages import Backward, Stage, grad_array, weight_array


def linear(layer: Any, *, input_gradient: bool = True) -> Stage:
    """Applies an `nn.Linear` in the type of its input."""
    weight, bias = layer.weight, layer.bias

    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        def backward(gradient: Array) -> Array:
            if weight.requires_grad:
                _add_weight_gradient(gradient, x, grad_array(weight))
                _add_rows(gradient, grad_array(bias))
            if not input_gradient:
                return gradient
            return product(gradient, cast(weight_array(weight), x.dtype))

        kept.append(x)
        return product(x, cast(weight_array(weight), x.dtype).T, weight_array(bias)), backward

    return forward


def product(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias`, for a C-contiguous `a`, a `b` that is so or its transpose, and fp32 bias."""
    if not matmul.prefers_own_loops(a.dtype == F32) or a.shape[1] * a.itemsize % 4:
        added = None if bias is None else as_tensor(cast(bias, a.dtype))
        return as_array(matmul.product(as_tensor(a), as_tensor(b), added))
    c = np.empty((len(a), b.shape[1]), a.dtype)
    start = np.zeros(b.shape[1], F32) if bias is None else bias.copy()
    multiply(a, pack(b) if b.flags.c_contiguous else pack_transposed(b.T), start[None], c)
    return c


def _add_weight_gradient(gradient: Array, x: Array, total: Array) -> None:
    if matmul.prefers_own_loops(x.dtype == F32):
        add_transposed_product(gradient, x, total)
    elif x.dtype == F32:
        as_tensor(total).addmm_(as_tensor(gradient).T, as_tensor(x))
    else:
        _add_rows(product(gradient.T, x).reshape(1, -1), total.reshape(-1))


@vectorised
def _add_rows(rows: Array, total: Array) -> None:
    for row in range(len(rows)):
        for i in range(len(total)):
            total[i] += to_fp32(rows[row, i])
