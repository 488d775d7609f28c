"""A small head that any runtime can load: encoder layers that are narrow inside.

Such a layer has fewer hidden units, attention heads and convolution channels than the published
ones, and so a small share of their weights. Repeating those units, and dividing what they add to
the output by the repeats, gives a layer of the published shape that computes the same.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# A narrow layer keeps one in this many attention heads and channels, and as many hidden units.
NARROWING = 4


class InnerParts(NamedTuple):
    """The names, within a layer, of the tensors or modules that have an axis of inner units."""

    rows: tuple[str, ...]
    gated_rows: tuple[str, ...]
    """Two halves, as a gated linear unit takes them."""
    columns: tuple[str, ...]
    """The output projections."""


@torch.no_grad()
def narrow(layer: Any, parts: InnerParts, width: int, heads: int) -> None:
    """In place. Its weights start anew, which learns faster than a part of the published ones."""
    share = math.gcd(heads, NARROWING)
    layer.published_shapes, layer.gated_rows = {}, parts.gated_rows
    for name, tensor in layer.state_dict().items():
        path, _, leaf = name.rpartition(".")
        if path in parts.columns and leaf == "weight":
            kept = tensor[:, : math.gcd(tensor.shape[1], width // share)]
        elif path in parts.gated_rows:
            kept = tensor.unflatten(0, (2, -1))[:, : width // share].flatten(0, 1)
        elif name in parts.rows:  # It has a row for each head.
            kept = tensor[: heads // share]
        elif path in parts.rows and tensor.dim():
            kept = tensor[: math.gcd(len(tensor), width // share)]
        else:
            continue
        layer.published_shapes[name], module = tensor.shape, layer.get_submodule(path)
        is_weight = isinstance(getattr(module, leaf), nn.Parameter)
        setattr(module, leaf, nn.Parameter(kept.clone()) if is_weight else kept.clone())
        if isinstance(module, nn.LayerNorm):
            module.normalized_shape = (len(kept),)
    for module in layer.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.LayerNorm | nn.BatchNorm1d):
            module.reset_parameters()


def widened(layer: Any) -> dict[str, Tensor]:
    """The tensors that `narrow` changed, in their published shapes."""
    narrowed, wide = layer.state_dict(), {}
    for name, shape in layer.published_shapes.items():
        tensor = narrowed[name]
        repeats = [full // own for full, own in zip(shape, tensor.shape, strict=True)]
        halves = tensor.chunk(2) if name.rpartition(".")[0] in layer.gated_rows else [tensor]
        wide[name] = torch.cat([half.repeat(repeats) for half in halves]) / math.prod(repeats[1:])
    return wide
