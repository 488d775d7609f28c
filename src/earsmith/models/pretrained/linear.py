"""Linear layers for models whose weights are far larger than a CPU's caches."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.models.cpu_kernels.matmul import weights_product


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear`, by the fastest route for a CPU that decodes in fp32."""
    is_decoding = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    if x.is_cpu and is_decoding and not torch.compiler.is_compiling():
        return weights_product(x, weight, bias)
    return functional.linear(x, weight, bias)


class _Projection(nn.Module):
    weight: Tensor
    bias: Any
    halved: Tensor
    _halved_version: int | None = None

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.flatten(1)
        if not x.is_cpu or torch.compiler.is_compiling():
            return functional.linear(x, weight, self.bias)
        if torch.is_autocast_enabled("cpu") and not self.weight.requires_grad:
            # Autocast would convert a frozen weight anew for each pass.
            if self._halved_version != self.weight._version:
                halved = weight.to(torch.get_autocast_dtype("cpu"))
                self.register_buffer("halved", halved, persistent=False)
                self._halved_version = self.weight._version
            weight = self.halved
        return linear(x, weight, self.bias)


class Linear(_Projection, nn.Linear):
    pass


class Pointwise(_Projection, nn.Conv1d):
    """A convolution of width 1, on (frames, channels)."""


def use_fast_linears(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
        elif name.rpartition(".")[2].startswith(("pointwise_conv", "ctc_head")):
            module.__class__ = Pointwise
