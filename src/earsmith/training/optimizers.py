"""The optimisers, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from earsmith.settings.recipe import OptimizerSettings


class NovoGrad(Optimizer):
    """Ginsburg et al. 2019: Adam with one second moment per tensor, and decay in the momentum."""

    def __init__(self, groups: Iterable[Any], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "weight_decay": 0.0, "eps": 1e-8})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            first, second = group["betas"]
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state, square = self.state[parameter], parameter.grad.norm().square()
                if not state:
                    state.update(square=square.clone(), momentum=torch.zeros_like(parameter))
                state["square"].lerp_(square, 1 - second)
                momentum = state["momentum"].mul_(first)
                momentum.addcdiv_(parameter.grad, state["square"].sqrt() + group["eps"])
                momentum.add_(parameter, alpha=group["weight_decay"])
                parameter.add_(momentum, alpha=-group["lr"])


def build_optimizer(
    network: nn.Module,
    settings: OptimizerSettings,
    rate_factor: Callable[[str], float] = lambda _: 1.0,
) -> Optimizer:
    """Frozen parameters are included. They get state only once they get a gradient.

    `rate_factor` is given a parameter's name. Each group has its own, for `set_rate`.
    """
    grouped, rate = defaultdict[tuple[float, float], list[Tensor]](list), settings.learning_rate
    for name, parameter in network.named_parameters():
        decay = settings.weight_decay if parameter.dim() > 1 else 0.0
        grouped[decay, rate_factor(name)].append(parameter)
    groups = [
        {"params": parameters, "weight_decay": decay, "rate_factor": factor}
        for (decay, factor), parameters in grouped.items()
    ]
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


def load_optimizer_state(
    optimizer: Optimizer, network: nn.Module, tensors: Mapping[str, Tensor]
) -> None:
    parameters = dict(network.named_parameters())
    for full_name, value in tensors.items():
        name, _, key = full_name.rpartition("/")
        parameter = parameters[name]
        # A fused optimiser takes its state to be laid out in memory as the parameter is.
        like = parameter if value.shape == parameter.shape else value
        state = torch.empty_like(like, dtype=value.dtype, device=parameter.device)
        optimizer.state[parameter][key] = state.copy_(value)
