"""Starting from another model's weights, whatever its vocabulary."""

import unicodedata
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from earsmith.errors import UserError

# A new output starts this much less likely than the one that it is copied from, in nats.
NEW_OUTPUT_PENALTY = 2.0


def transfer(
    network: nn.Module,
    weights: Mapping[str, Tensor],
    head: Sequence[str],
    old_tokens: Sequence[str],
    new_tokens: Sequence[str],
    source: str,
) -> int:
    """Copy the weights, and return how many of the new tokens the old model has.

    The `head` tensors have one row per token, and perhaps others after those. A new token starts
    as the letter that it is written on, or else as the mean of all, and so changes no transcript.
    Without `old_tokens`, the head stays as it is.
    """
    known = {token: row for row, token in reversed(list(enumerate(old_tokens)))}
    mean_row = len(old_tokens)
    rows = [
        row if row < mean_row and old_tokens[row] == token else known.get(token)
        for row, token in enumerate(new_tokens)
    ]
    is_new = torch.tensor([row is None for row in rows])
    sources = [
        known.get(_base_letter(token), mean_row) if row is None else row
        for row, token in zip(rows, new_tokens, strict=True)
    ]
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if name in head and not old_tokens:
                continue
            old, skipped = weights.get(name), 1 if name in head else 0
            if old is None or old.shape[skipped:] != tensor.shape[skipped:]:
                raise UserError(
                    f"{source} has no weights of the shape that {name} needs. "
                    "Leave the settings of the model's size as that model has them."
                )
            if name in head:
                own, others = old[:mean_row], old[mean_row:]
                own = torch.cat([own, own.mean(0, keepdim=True)])[sources]
                old = torch.cat(
                    [own - NEW_OUTPUT_PENALTY * is_new if own.dim() == 1 else own, others]
                )
            tensor.copy_(old)
    return len(rows) - int(is_new.sum())


def _base_letter(token: str) -> str:
    """Such as a for ä or A. Anything longer than a letter is its own base."""
    if len(token) != 1:
        return token
    return "s" if token == "ß" else unicodedata.normalize("NFD", token)[0].lower()
