"""A chain of stages on NumPy arrays, which autograd sees as one operation.

A stage returns its output and its own backward pass. That adds to the gradients of the stage's
parameters, and returns the gradient of its input. It may overwrite the gradient that it is given.
A stage also lists the arrays that it keeps for that pass, so that the memory probe can count them.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.models.cpu_kernels.arithmetic import Array, as_array, as_tensor

Backward = Callable[[Array], Array]
Stage = Callable[[Array, list[Array]], tuple[Array, Backward]]


def chain(*stages: Stage) -> Stage:
    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        backwards = []
        for stage in stages:
            x, own = stage(x, kept)
            backwards.append(own)

        def backward(gradient: Array) -> Array:
            while backwards:  # Autograd would keep them for as long as the loss exists.
                gradient = backwards.pop()(gradient)
            return gradient

        return x, backward

    return forward


def reshaped(width: int) -> Stage:
    def forward(x: Array, kept: list[Array]) -> tuple[Array, Backward]:
        shape = x.shape
        return x.reshape(-1, width), lambda gradient: gradient.reshape(shape)

    return forward


def run(stage: Stage, x: Tensor, parameters: Iterable[Tensor]) -> Tensor:
    """`parameters` are all that the stage uses, so that DDP learns when they are complete."""
    result: Tensor = _Run.apply(stage, x, *parameters)
    return result


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stage: Stage, x: Tensor, *_: Tensor) -> Tensor:
        y, ctx.stage_backward = stage(as_array(x), kept := list[Array]())
        ctx.save_for_backward(*map(as_tensor, kept))
        return as_tensor(y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = ctx.stage_backward(as_array(gradient).copy())
        _, needs_x, *parameters = ctx.needs_input_grad
        return None, as_tensor(grad_x) if needs_x else None, *[None] * len(parameters)


def weight_array(parameter: Tensor) -> Array:
    """A view of the parameter. `Tensor.numpy` would forbid sharding to free its memory.

    Sharding also moves that memory, so a backward pass must take a view of its own.
    """
    return np.from_dlpack(parameter.detach())


def grad_array(parameter: Tensor) -> Array:
    """The parameter's gradient, for a loop to add to in place; a throwaway if it is frozen.

    Returning the gradient to autograd instead would cost a tensor and a pass per parameter.
    """
    if not parameter.requires_grad:
        return np.zeros(parameter.shape, np.float32)
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad.numpy()
