"""Muon (Jordan et al. 2024): each hidden matrix steps along its orthogonalised momentum.

Steps are scaled to the size of AdamW's (Liu et al. 2025), so one rate and one weight decay serve
both these matrices and the other parameters, which AdamW trains.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.shards import local, own_rows, whole

MOMENTUM = 0.95
# An odd polynomial that drives singular values towards 1, and how often it is applied.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 3
_ADAMW_RMS = 0.2


def hidden_matrices(network: nn.Module) -> list[Tensor]:
    """The weights of all linear layers but the first and the last."""
    return [layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)][1:-1]


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """(count, rows, columns) in `dtype`, with the larger singular values brought near to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x: Tensor = (matrices * norms.clamp_min(1e-20).reciprocal()).to(dtype)
    a, b, c = _COEFFICIENTS
    for iteration in range(_ITERATIONS):
        gram = x.mT @ x if is_tall else x @ x.mT
        if iteration == 0:
            # This bounds the largest singular value more tightly than the norm did, which saves
            # about one iteration.
            square = gram @ gram
            bound = torch.linalg.vector_norm(square, dim=(1, 2), keepdim=True, dtype=torch.float32)
            scale = bound.clamp_min(1e-10) ** -0.25
            factor = gram.mul_((b * scale**3).to(dtype)).add_(square.mul_((c * scale**5).to(dtype)))
            factor.diagonal(dim1=1, dim2=2).add_(a * scale[:, 0])
        else:
            factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal(dim1=1, dim2=2).add_(a)
        x = x @ factor if is_tall else factor @ x
    return x


class Muon(Optimizer):
    def __init__(
        self,
        groups: Sequence[dict[str, Any]],
        lr: float,
        betas: tuple[float, float],
        *,
        precision: torch.dtype = torch.float32,
        ranks: ProcessGroup | None = None,
    ) -> None:
        """Groups that are marked `is_hidden` are Muon's. `betas` are for the others.

        Ranks on CPUs divide the orthogonalising, which is a large part of a small model's step.
        """
        super().__init__(groups, {"lr": lr})
        others = [group for group in self.param_groups if not group["is_hidden"]]
        self._adamw = AdamW(others, lr, betas, fused=True)
        self._adamw.state = self.state
        self._dtype = precision if precision == torch.bfloat16 else torch.float32
        self._ranks = ranks if ranks and ranks.size > 1 and ranks.device.type == "cpu" else None

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self._adamw.step()
        for group in self.param_groups:
            trained = [one for one in group["params"] if one.grad is not None]
            if group["is_hidden"] and trained:
                self._step_matrices(trained, group["lr"], group["weight_decay"])

    def _step_matrices(self, parameters: list[Any], rate: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        momenta = [local(self.state[parameter]["momentum"]) for parameter in parameters]
        gradients = [local(parameter.grad) for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)  # Nesterov's look ahead.
        torch._foreach_mul_(list(map(local, parameters)), 1 - rate * weight_decay)
        stacks = list(by_shape.values())
        for alike, updates in zip(stacks, self._updates(stacks), strict=True):
            size = rate * _ADAMW_RMS * max(updates.shape[1:]) ** 0.5
            own = list(map(own_rows, updates, alike))
            torch._foreach_add_(list(map(local, alike)), own, alpha=-size)

    def _updates(self, stacks: list[list[Any]]) -> list[Tensor]:
        """For each list of matrices of one shape, their orthogonalised gradients."""
        sizes = [len(alike) * alike[0].numel() for alike in stacks]
        flat, updates = local(stacks[0][0]).new_zeros(sum(sizes)), []
        rank, ranks = (self._ranks.rank, self._ranks.size) if self._ranks else (0, 1)
        for alike, part in zip(stacks, flat.split(sizes), strict=True):
            updates.append(part.view(-1, *alike[0].shape))
            if own := [whole(parameter.grad) for parameter in alike][rank::ranks]:
                updates[-1][rank::ranks] = orthogonalised(torch.stack(own), self._dtype)
            rank = (rank - len(alike)) % ranks  # Matrices are dealt in turn across the shapes.
        if self._ranks:
            self._ranks.sum_gradients_(flat)
        return updates
