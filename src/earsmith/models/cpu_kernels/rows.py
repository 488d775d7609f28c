"""The frames of a batch as rows of one matrix, and products with a layer's weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.compiled import vectorised
from earsmith.models.cpu_kernels.matmul import product
from earsmith.models.cpu_kernels.numbers import Array, array, widen

# oneDNN compiles a kernel for each shape that it meets, so shapes are rounded up to these.
ROW_UNIT, FRAME_UNIT = 16, 16
# The loops run on one core. With more threads than this, PyTorch's own are the faster.
MOST_THREADS = 4


def suits(module: nn.Module, x: Tensor) -> bool:
    is_half = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16
    is_plain = x.device.type == "cpu" and not is_half and not torch.compiler.is_compiling()
    return module.training and is_plain and torch.get_num_threads() <= MOST_THREADS


@dataclass(frozen=True)
class Rows:
    """Clip c has the rows `bounds[c]` to `bounds[c + 1]`. A few spare rows follow the last."""

    bounds: Array
    own: Tensor
    """Each row's place among all the frames of the padded batch."""
    shape: tuple[int, int]
    dtype: torch.dtype
    """Of the products."""

    @classmethod
    def of(cls, frames: Tensor, count: int) -> "Rows":
        own = np.flatnonzero(np.arange(count) < frames.numpy()[:, None])
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        return cls(
            np.cumsum([0, *frames.tolist()]), torch.from_numpy(own), (len(frames), count), dtype
        )

    def pack(self, x: Tensor) -> Tensor:
        spare = -len(self.own) % ROW_UNIT
        return functional.pad(x.flatten(0, 1).index_select(0, self.own), (0, 0, 0, spare))

    def unpack(self, x: Tensor) -> Tensor:
        whole = x.new_zeros(self.shape[0] * self.shape[1], x.shape[1])
        return whole.index_copy_(0, self.own, x[: len(self.own)]).view(*self.shape, -1)


def gradient_of(parameter: Tensor) -> Array:
    """Loops add to it in place, which saves autograd a tensor and a pass for each parameter."""
    if not parameter.requires_grad:
        return np.zeros(parameter.shape, np.float32)
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad.numpy()


def linear(x: Tensor, layer: Any) -> Tensor:
    """In the type of `x`."""
    result: Tensor = _Linear.apply(x, layer.weight, layer.bias)
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        cast = weight.to(x.dtype)
        context.save_for_backward(x, cast)
        context.parameters = weight, bias
        return product(x, cast.T, bias.to(x.dtype))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        (x, cast), (weight, bias) = context.saved_tensors, context.parameters
        gradient = gradient.contiguous()
        if weight.requires_grad:
            total = gradient_of(weight)
            if x.dtype == torch.float32:
                weight.grad.addmm_(gradient.T, x)
            else:
                _add_rows(array(product(gradient.T, x)).reshape(1, -1), total.reshape(-1))
            _add_rows(array(gradient), gradient_of(bias))
        return product(gradient, cast) if context.needs_input_grad[0] else None, None, None


@vectorised
def _add_rows(rows: Array, total: Array) -> None:
    for row in range(len(rows)):
        for at in range(len(total)):
            total[at] += widen(rows[row, at])
