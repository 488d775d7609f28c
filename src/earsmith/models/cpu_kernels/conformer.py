"""The Conformer's blocks, made of the fused parts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from earsmith.models.cpu_kernels.attention import attend
from earsmith.models.cpu_kernels.convolution import gated_convolution, silu
from earsmith.models.cpu_kernels.norm import add_and_norm
from earsmith.models.cpu_kernels.rows import Rows, linear


def encode(
    x: Tensor,
    blocks: Sequence[Any],
    rows: Rows,
    angles: tuple[Tensor, Tensor],
    norm: Any,
    dropout: float,
    wanted: Sequence[int],
) -> list[Tensor]:
    """The `norm` of the activations after each `wanted` number of blocks.

    `x` is the packed input, before its dropout. Each module's output waits to be added until the
    norm that follows it is known.
    """
    heads = blocks[0].attention.heads if blocks else 1
    turns = torch.stack([part[:, 1::2].repeat(1, 2 * heads) for part in angles], 1).numpy()
    zeros, found = torch.zeros(x.shape), {}
    total, y, scale = zeros, x, 1.0
    for done, block in enumerate(blocks):
        total, normed = add_and_norm(total, y, scale, dropout, block.first[0])
        if done in wanted:
            found[done] = add_and_norm(total, torch.zeros_like(y), 0, 0, norm)[1]
        y = linear(silu(linear(normed, block.first[1])), block.first[3])

        total, normed = add_and_norm(total, y, 0.5, dropout, block.attention_norm)
        y = attend(linear(normed, block.attention.inward), heads, rows, turns)
        y = linear(y, block.attention.outward)

        total, normed = add_and_norm(total, y, 1, dropout, block.gate[0])
        y = gated_convolution(linear(normed, block.gate[1]), block.convolution[0], rows)
        y = linear(
            silu(add_and_norm(zeros, y, 1, 0, block.convolution[1])[1]), block.convolution[3]
        )

        total, normed = add_and_norm(total, y, 1, dropout, block.last[0])
        y, scale = linear(silu(linear(normed, block.last[1])), block.last[3]), 0.5
    found[len(blocks)] = add_and_norm(total, y, scale, dropout, norm)[1]
    return [found[done] for done in wanted]
