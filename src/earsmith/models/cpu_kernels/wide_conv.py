"""Wide convolutions on a CPU, as tiled FFT convolutions made of real matrix products.

A tile of N frames gives N - K + 1 outputs for about 1.5 N products a pair of channels, where the
direct way takes K products an output. Each complex product is three real ones (Gauss's trick), and
the sums that go with that are folded into the three transform matrices.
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
# What one value of a transformed kernel costs in memory traffic, counted in products.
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
        with torch.autocast("cpu", enabled=False):  # The transforms need all of fp32's digits.
            y = _tiled(phases.transpose(1, 2).flatten(0, 1).float(), self.weight, tile)
        return y.reshape(clips, dilation, *y.shape[1:]).transpose(1, 2).flatten(1, 2)[:, :count]

    def _tile(self, x: Tensor) -> int | None:
        """The cheapest tile, or None if the direct way is. It follows from the shapes alone."""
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
    """B (products, tile), G (products, kernel) and A (outputs, products): y = A (G w * B x)."""
    bins = torch.arange(1, tile // 2, dtype=torch.float64)[:, None]
    places = torch.arange(tile, dtype=torch.float64)
    cos, sin = (
        torch.cos(2 * math.pi * bins * places / tile),
        torch.sin(2 * math.pi * bins * places / tile),
    )
    real_bins = torch.stack([torch.ones_like(places), torch.cos(math.pi * places)])
    # X = (cos - i sin) x, and a correlation takes the conjugate W = (cos + i sin) w. Then W X is
    # (k1 - k3) + i (k1 + k2), with k1 = Wr (Xr + Xi), k2 = (Wi - Wr) Xr and k3 = (Wr + Wi) Xi.
    data = torch.cat([real_bins, cos - sin, cos, -sin])
    weights = torch.cat([real_bins, cos, sin - cos, cos + sin])[:, :kernel]
    back = torch.cat([real_bins, 2 * (cos - sin), -2 * sin, -2 * cos]).T[: tile - kernel + 1] / tile
    return data.float(), weights.float().contiguous(), back.float().contiguous()


def _blocks(weight: Tensor, products: int) -> list[slice]:
    outputs, inputs, _ = weight.shape
    size = max(BLOCK_VALUES // (products * inputs) // 32 * 32, 64)
    return [slice(start, start + size) for start in range(0, outputs, size)]


def _along_first(matrix: Tensor, x: Tensor) -> Tensor:
    return product(matrix.contiguous(), x.flatten(1)).view(len(matrix), *x.shape[1:])


def _kernels(transform: Tensor, weight: Tensor) -> Tensor:
    """(products, outputs, inputs)."""
    return product(transform, weight.flatten(0, 1).T).view(len(transform), *weight.shape[:2])


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, tile: int) -> Tensor:
        (clips, count, _), (outputs, _, kernel) = x.shape, weight.shape
        data, kernels, back = _transforms(tile, kernel)
        step = tile - kernel + 1
        tiles = math.ceil(count / step)
        padded = functional.pad(x, (0, 0, kernel // 2, tiles * step - count + kernel // 2))
        windows = padded.unfold(1, tile, step).permute(3, 0, 1, 2).contiguous().flatten(1, 2)
        spectra = _along_first(data, windows)
        y = x.new_empty(clips * tiles, step, outputs)
        for block in _blocks(weight, len(data)):
            mixed = torch.bmm(spectra, _kernels(kernels, weight[block]).transpose(1, 2))
            y[:, :, block] = _along_first(back, mixed).transpose(0, 1)
        context.save_for_backward(spectra, weight)
        context.tile = tile
        return y.view(clips, tiles * step, outputs)[:, :count]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """By blocks of input channels, so that no result has to be added to another."""
        spectra, weight = context.saved_tensors
        (clips, count, outputs), (_, inputs, kernel) = gradient.shape, weight.shape
        data, kernels, back = _transforms(context.tile, kernel)
        step, tiles = len(back), spectra.shape[1] // clips
        padded = functional.pad(gradient, (0, 0, 0, tiles * step - count))
        of_mixed = _along_first(back.T, padded.reshape(-1, step, outputs).transpose(0, 1))
        of_weight = torch.empty_like(weight)
        of_x = gradient.new_zeros(clips, tiles + math.ceil(context.tile / step), step, inputs)
        for block in _blocks(weight.transpose(0, 1), len(data)):
            of_spectra = torch.bmm(of_mixed, _kernels(kernels, weight[:, block]))
            of_windows = _along_first(data.T, of_spectra).unflatten(1, (clips, tiles))
            # Windows overlap, so their parts add.
            for shift, part in enumerate(of_windows.permute(1, 2, 0, 3).split(step, 2)):
                of_x[:, shift : shift + tiles, : part.shape[2], block] += part
            of_kernels = torch.bmm(spectra[:, :, block].transpose(1, 2), of_mixed)
            of_weight[:, block] = _along_first(kernels.T, of_kernels).permute(2, 1, 0)
        return of_x.flatten(1, 2)[:, kernel // 2 : kernel // 2 + count], of_weight, None


_tiled: Callable[[Tensor, Tensor, int], Tensor] = _Tiled.apply
