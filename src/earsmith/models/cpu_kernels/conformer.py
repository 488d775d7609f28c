"""The Conformer's parts, built from the fused stages. Activations are (rows, width), in fp32."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from earsmith.models.blocks import run_block
from earsmith.models.cpu_kernels.arithmetic import BF16, F32, Array
from earsmith.models.cpu_kernels.attention import attention
from earsmith.models.cpu_kernels.convolution import gated_convolution, silu
from earsmith.models.cpu_kernels.linear import linear
from earsmith.models.cpu_kernels.norm import dropped, layer_norm, residual
from earsmith.models.cpu_kernels.rows import Rows
from earsmith.models.cpu_kernels.stages import Stage, chain, reshaped, run
from earsmith.models.layers import Patches, rotary_angles

_STORED = {torch.float32: F32, torch.bfloat16: BF16}


def project(x: Tensor, subsampling: Any, rows: Rows, dropout: float) -> Tensor:
    """From the padded (clips, frames, channels) of `subsampling.stack` to the first activations."""
    x, projection = rows.pack(x.to(rows.dtype)), subsampling.projection
    if not isinstance(subsampling, Patches):
        stage = chain(linear(projection, input_gradient=x.requires_grad), dropped(dropout))
        return run(stage, x, projection.parameters())
    stage = chain(
        linear(subsampling.filters, input_gradient=False),
        silu,
        reshaped(projection.in_features),
        linear(projection),
        dropped(dropout),
    )
    return run(stage, x.view(-1, subsampling.filters.in_features), subsampling.parameters())


def block_pass(x: Tensor, block: Any, rows: Rows, rotary: Array, dropout: float) -> Tensor:
    def through(block: Any, x: Tensor) -> Tensor:
        return run(_block_stage(block, rows, rotary, dropout), x, block.parameters())

    result: Tensor = run_block(through, block, x)
    return result


def logits(x: Tensor, norm: Any, head: Any, rows: Rows) -> Tensor:
    """(clips, frames, outputs)."""
    stage = chain(layer_norm(norm, _STORED[rows.dtype]), linear(head))
    return rows.unpack(run(stage, x, [*norm.parameters(), *head.parameters()]))


def rotary_table(frames: int, width: int, heads: int) -> Array:
    """What `attention` takes, for at least this many frames."""
    return _rotary_table(1 << frames.bit_length(), width, heads)


@lru_cache(8)
def _rotary_table(frames: int, width: int, heads: int) -> Array:
    angles = rotary_angles(frames, width // heads, torch.device("cpu"))
    return torch.stack([part[:, 1::2].repeat(1, 2 * heads) for part in angles], 1).numpy()


def _block_stage(block: Any, rows: Rows, rotary: Array, dropout: float) -> Stage:
    dtype = _STORED[rows.dtype]

    def feed_forward(norm: Any, inward: Any, _: Any, outward: Any) -> Stage:
        stages = layer_norm(norm, dtype), linear(inward), silu, linear(outward)
        return residual(0.5, dropout, *stages)

    modules = [feed_forward(*block.first)] if block.first else []
    if block.attention:
        attend = (
            layer_norm(block.attention_norm, dtype),
            linear(block.attention.inward),
            attention(block.attention.heads, rows.bounds, rotary, rows.chunking),
            linear(block.attention.outward),
        )
        modules.append(residual(1, dropout, *attend))
    (gate_norm, gate, _), (depthwise, inner_norm, _, outward) = block.gate, block.convolution
    convolve = (
        layer_norm(gate_norm, dtype),
        linear(gate),
        gated_convolution(depthwise, rows.bounds, rows.chunking),
        layer_norm(inner_norm, dtype),
        silu,
        linear(outward),
    )
    return chain(*modules, residual(1, dropout, *convolve), feed_forward(*block.last))
