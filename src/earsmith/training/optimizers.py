"""The optimisers, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from earsmith.models.tensors import Layout
from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.shards import local, sum_over_shards_
from earsmith.settings.recipe import OptimizerSettings
from earsmith.training.muon import Muon, hidden_matrices


class NovoGrad(Optimizer):
    """Ginsburg et al. 2019: Adam with one second moment per tensor, and decay in the momentum."""

    def __init__(self, groups: Iterable[Any], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "weight_decay": 0.0, "eps": 1e-8})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if trained := [one for one in group["params"] if one.grad is not None]:
                self._step_group(trained, group)

    def _step_group(self, trained: list[Any], group: dict[str, Any]) -> None:
        """A few operations on lists, since one for each tensor would keep a GPU waiting."""
        first, second = group["betas"]
        weights, gradients = [*map(local, trained)], [local(one.grad) for one in trained]
        squares = torch.stack(torch._foreach_norm(gradients)).square()
        sum_over_shards_(squares, trained[0])
        states = [self.state[parameter] for parameter in trained]
        for at, state in enumerate(states):
            if not state:
                state.update(square=squares[at].clone(), momentum=torch.zeros_like(trained[at]))
        means, momenta = [one["square"] for one in states], [local(s["momentum"]) for s in states]
        torch._foreach_lerp_(means, squares.unbind(), 1 - second)
        torch._foreach_mul_(momenta, first)
        # This alone launches a kernel for each tensor. Plain numbers would need a wait.
        divisors = (torch.stack(means).sqrt() + group["eps"]).unbind()
        torch._foreach_addcdiv_(momenta, gradients, divisors)
        torch._foreach_add_(momenta, weights, alpha=group["weight_decay"])
        torch._foreach_add_(weights, momenta, alpha=-group["lr"])


def build_optimizer(
    network: nn.Module,
    settings: OptimizerSettings,
    rate_factor: Callable[[str], float] = lambda _: 1.0,
    *,
    precision: torch.dtype = torch.float32,
    group: ProcessGroup | None = None,
) -> Optimizer:
    """Frozen parameters are included. They get state only once they get a gradient.

    `rate_factor` is given a parameter's name. Each group has its own, for `set_rate`.
    """
    grouped = defaultdict[tuple[float, float, bool], list[Tensor]](list)
    rate = settings.learning_rate
    hidden = set(hidden_matrices(network) if settings.name == "muon" else ())
    for name, parameter in network.named_parameters():
        decay = settings.weight_decay if parameter.dim() > 1 else 0.0
        grouped[decay, rate_factor(name), parameter in hidden].append(parameter)
    groups = [
        {"params": parameters, "weight_decay": decay, "rate_factor": factor, "is_hidden": is_hidden}
        for (decay, factor, is_hidden), parameters in grouped.items()
    ]
    if settings.name == "muon":
        return Muon(groups, rate, settings.betas, precision=precision, ranks=group)
    if settings.name == "novograd":
        return NovoGrad(groups, rate, settings.betas)
    if settings.name == "sgd":
        return torch.optim.SGD(groups, rate, momentum=settings.betas[0], foreach=True)
    return torch.optim.AdamW(groups, rate, settings.betas, fused=True)


def set_rate(optimizer: Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate * group["rate_factor"]


def optimizer_state(optimizer: Optimizer, network: nn.Module) -> dict[str, Tensor]:
    return {
        f"{name}/{key}": value
        for name, parameter in network.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
        if value is not None
    }


def empty_optimizer_state(
    optimizer: Optimizer, network: nn.Module, layout: Layout
) -> dict[str, Tensor]:
    """Give the optimiser a state with this layout, and return its tensors for loading into."""
    parameters = dict(network.named_parameters())
    for full_name, (shape, dtype) in layout.items():
        name, _, key = full_name.rpartition("/")
        parameter = parameters[name]
        # A fused optimiser takes its state to be laid out in memory as the parameter is.
        optimizer.state[parameter][key] = (
            torch.empty_like(parameter, dtype=dtype)
            if shape == parameter.shape
            else torch.empty(shape, dtype=dtype, device=parameter.device)
        )
    return optimizer_state(optimizer, network)
