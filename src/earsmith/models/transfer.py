"""Starting from another model's weights, whatever its vocabulary."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from earsmith.errors import UserError


def transfer(
    network: nn.Module,
    weights: Mapping[str, Tensor],
    head: Sequence[str],
    old_tokens: Sequence[str | None],
    new_tokens: Sequence[str],
    source: str,
) -> int:
    """Copy the weights. The `head` tensors take the old rows of the tokens that both have.

    Returns how many tokens those are.
    """
    old_rows = {token: row for row, token in enumerate(old_tokens)}
    shared = [row for row, token in enumerate(new_tokens) if token in old_rows]
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            old = weights.get(name)
            skipped = 1 if name in head else 0
            if old is None or old.shape[skipped:] != tensor.shape[skipped:]:
                raise UserError(
                    f"{source} has no weights of the shape that {name} needs. "
                    "Leave the settings of the model's size as that model has them."
                )
            if name in head:
                tensor[shared] = old[[old_rows[new_tokens[row]] for row in shared]].to(tensor)
            else:
                tensor.copy_(old)
    return len(shared)
