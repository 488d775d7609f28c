"""Wide convolutions on a CPU, as tiled FFT convolutions made of real matrix products.

A tile of N frames gives N - K + 1 outputs for about 1.5 N multiplications per pair of channels,
where a direct convolution takes K per output. Each complex product is three real ones (Gauss's
trick), and the additions that this needs are folded into the three transform matrices.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.models.cpu_kernels.matmul import product

TILES = (24, 32, 48, 64, 96, 128)
# Transformed kernels are several times the size of the weights. They are made a block of
# channels at a time, and made again for the backward pass.
BLOCK_VALUES = 20_000_000
# The memory traffic for one value of a transformed kernel costs as much as this many products.
_KERNEL_COST = 40


class WideConv(nn.Conv1d):
    """A bias-free convolution over (clips, frames, channels) that keeps the length."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__(
            inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False
        )

    def forward(self, x: Tensor) -> Tensor:
        clips, count, channels = x.shape
        dilation, tile = self.dilation[0], self._tile(x)
        if tile is None:
            return super().forward(x.transpose(1, 2)).transpose(1, 2)
        # A dilated convolution is a plain one on each phase of the frames.
        phases = functional.pad(x, (0, 0, 0, -count % dilation)).view(clips, -1, dilation, channels)
        with torch.autocast("cpu", enabled=False):  # The transforms need fp32's precision.
            y = _tiled(phases.transpose(1, 2).flatten(0, 1).float(), self.weight, tile)
        return y.reshape(clips, dilation, *y.shape[1:]).transpose(1, 2).flatten(1, 2)[:, :count]

    def _tile(self, x: Tensor) -> int | None:
        """The cheapest tile length, or None for a direct convolution. Only shapes decide it."""
        kernel, dilation = self.kernel_size[0], self.dilation[0]
        is_traced = torch.compiler.is_compiling() or torch.compiler.is_exporting()
        if x.device.type != "cpu" or self.stride[0] > 1 or is_traced:
            return None
        rows, count = x.shape[0] * dilation, math.ceil(x.shape[1] / dilation)

        def cost(tile: int) -> float:
            tiles = rows * math.ceil(count / (tile - kernel + 1))
            transforms = 2 * tile / min(self.in_channels, self.out_channels)
            return 1.5 * tile * (tiles * (1 + transforms) + kernel + _KERNEL_COST)

        best = min((tile for tile in TILES if tile > kernel), key=cost, default=None)
        return best if best and 1.5 * cost(best) < rows * count * kernel else None


@lru_cache
def _transforms(tile: int, kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """The transforms of the input, the kernel and the output: B, G and A in y = A (G w * B x).

    Their shapes are (products, tile), (products, kernel) and (outputs, products).
    """
    bins = torch.arange(1, tile // 2, dtype=torch.float64)[:, None]
    positions = torch.arange(tile, dtype=torch.float64)
    angles = 2 * math.pi * bins * positions / tile
    cos, sin = angles.cos(), angles.sin()
    real_bins = torch.stack([torch.ones_like(positions), torch.cos(math.pi * positions)])
    # X = (cos - i sin) x, and a correlation takes the conjugate W = (cos + i sin) w. Then W X is
    # (k1 - k3) + i (k1 + k2), with k1 = Wr (Xr + Xi), k2 = (Wi - Wr) Xr and k3 = (Wr + Wi) Xi.
    input_transform = torch.cat([real_bins, cos - sin, cos, -sin])
    kernel_transform = torch.cat([real_bins, cos, sin - cos, cos + sin])[:, :kernel]
    output_transform = (
        torch.cat([real_bins, 2 * (cos - sin), -2 * sin, -2 * cos]).T[: tile - kernel + 1] / tile
    )
    return (
        input_transform.float(),
        kernel_transform.float().contiguous(),
        output_transform.float().contiguous(),
    )


def _channel_blocks(weight: Tensor, products: int) -> list[slice]:
    outputs, inputs, _ = weight.shape
    size = max(BLOCK_VALUES // (products * inputs) // 32 * 32, 64)
    return [slice(start, start + size) for start in range(0, outputs, size)]


def _transform(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply the first dimension of `x` by the matrix."""
    return product(matrix.contiguous(), x.flatten(1)).view(len(matrix), *x.shape[1:])


def _transformed_kernels(transform: Tensor, weight: Tensor) -> Tensor:
    """(products, outputs, inputs)."""
    return product(transform, weight.flatten(0, 1).T).view(len(transform), *weight.shape[:2])


class _TiledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, tile: int) -> Tensor:
        (clips, count, _), (outputs, _, kernel) = x.shape, weight.shape
        input_transform, kernel_transform, output_transform = _transforms(tile, kernel)
        hop = tile - kernel + 1
        tiles = math.ceil(count / hop)
        padded = functional.pad(x, (0, 0, kernel // 2, tiles * hop - count + kernel // 2))
        windows = padded.unfold(1, tile, hop).permute(3, 0, 1, 2).contiguous().flatten(1, 2)
        spectra = _transform(input_transform, windows)
        y = x.new_empty(clips * tiles, hop, outputs)
        for block in _channel_blocks(weight, len(input_transform)):
            y_spectra = torch.bmm(
                spectra, _transformed_kernels(kernel_transform, weight[block]).transpose(1, 2)
            )
            y[:, :, block] = _transform(output_transform, y_spectra).transpose(0, 1)
        ctx.save_for_backward(spectra, weight)
        ctx.tile = tile
        return y.view(clips, tiles * hop, outputs)[:, :count]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """Blocks are of input channels here, so that each block's results need no summing."""
        spectra, weight = ctx.saved_tensors
        (clips, count, outputs), (_, inputs, kernel) = gradient.shape, weight.shape
        input_transform, kernel_transform, output_transform = _transforms(ctx.tile, kernel)
        hop, tiles = len(output_transform), spectra.shape[1] // clips
        padded = functional.pad(gradient, (0, 0, 0, tiles * hop - count))
        grad_y_spectra = _transform(
            output_transform.T, padded.reshape(-1, hop, outputs).transpose(0, 1)
        )
        grad_weight = torch.empty_like(weight)
        grad_x = gradient.new_zeros(clips, tiles + math.ceil(ctx.tile / hop), hop, inputs)
        for block in _channel_blocks(weight.transpose(0, 1), len(input_transform)):
            grad_spectra = torch.bmm(
                grad_y_spectra, _transformed_kernels(kernel_transform, weight[:, block])
            )
            grad_windows = _transform(input_transform.T, grad_spectra).unflatten(1, (clips, tiles))
            # Windows overlap, so their parts add.
            for shift, part in enumerate(grad_windows.permute(1, 2, 0, 3).split(hop, 2)):
                grad_x[:, shift : shift + tiles, : part.shape[2], block] += part
            grad_kernels = torch.bmm(spectra[:, :, block].transpose(1, 2), grad_y_spectra)
            grad_weight[:, block] = _transform(kernel_transform.T, grad_kernels).permute(2, 1, 0)
        return grad_x.flatten(1, 2)[:, kernel // 2 : kernel // 2 + count], grad_weight, None


_tiled: Callable[[Tensor, Tensor, int], Tensor] = _TiledConvolution.apply
