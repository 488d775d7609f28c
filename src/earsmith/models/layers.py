"""Layers that several architectures share. Activations are (clips, frames, channels)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.features.masks import stacked
from earsmith.text.vocabulary import BLANK

# When oneDNN pads a wide depthwise kernel's input itself, the weights' gradient is wrong at many
# lengths: seen with AVX2, from a padding of 16.
_SAFE_PADDING = 7


class Dropout(nn.Module):
    """Dropout whose mask, on a CPU, takes four decisions from each 64-bit random number."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.probability == 0:
            return x
        if x.device.type != "cpu":
            return functional.dropout(x, self.probability)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        # Clamping gives 0 or 1 without a boolean tensor, whose conversions are not vectorised.
        threshold = int(self.probability * 65536) - 32768
        kept = draws.clamp_(threshold, threshold + 1).sub_(threshold)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.probability))


class DepthwiseConv(nn.Conv1d):
    """A depthwise convolution over time that keeps the length. Padding must be zero on entry."""

    def __init__(
        self, channels: int, kernel: int, stride: int = 1, dilation: int = 1, bias: bool = True
    ) -> None:
        super().__init__(channels, channels, kernel, stride, 0, dilation, channels, bias)

    def forward(self, x: Tensor) -> Tensor:
        padding = self.kernel_size[0] // 2 * self.dilation[0]
        if x.is_cpu and self.training and padding > _SAFE_PADDING:
            x, padding = functional.pad(x, (0, 0, padding, padding)), 0
        return self._convolve(x, padding)

    def _convolve(self, x: Tensor, padding: int) -> Tensor:
        # Seen as a channels-last image, the input is not copied and oneDNN takes its fast path.
        image = functional.conv2d(
            x.transpose(1, 2).unsqueeze(3),
            self.weight.unsqueeze(3),
            self.bias,
            stride=(self.stride[0], 1),
            padding=(padding, 0),
            dilation=(self.dilation[0], 1),
            groups=self.groups,
        )
        return image.squeeze(3).transpose(1, 2)

    def in_chunks(self, x: Tensor, frames: int) -> Tensor:
        """As `forward`, but no output depends on a frame past the end of its own chunk."""
        reach, (clips, count, channels) = self.kernel_size[0] // 2, x.shape
        padded = functional.pad(x, (0, 0, reach, -count % frames))
        chunks = padded.unfold(1, reach + frames, frames).mT.flatten(0, 1)
        return self.continued(chunks).reshape(clips, -1, channels)[:, :count]

    def continued(self, x: Tensor) -> Tensor:
        """For a chunk that is given after the half kernel of frames that precede it."""
        return self._convolve(functional.pad(x, (0, 0, 0, self.kernel_size[0] // 2)), 0)


class StackedFrames(nn.Module):
    """Subsampling by projected stacks of frames, at a tenth of the cost of convolutions."""

    def __init__(self, bins: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride, self.span = stride, 2 * stride
        self.projection = nn.Linear(self.span * bins, width)

    def forward(self, features: Tensor, frames: Tensor) -> Tensor:
        result: Tensor = self.projection(self.stack(features, frames))
        return result

    def stack(self, features: Tensor, frames: Tensor) -> Tensor:
        """The input of the projection: (clips, output frames, span * bins)."""
        before = self.stride // 2
        padded = functional.pad(features, (0, 0, before, self.span - before - 1))
        return stacked(padded, self.span, self.stride)

    def unpadded(self, features: Tensor) -> Tensor:
        """As `forward`, for features that reach half a stride further on either side."""
        result: Tensor = self.projection(stacked(features, self.span, self.stride))
        return result


class Patches(nn.Module):
    """Subsampling by one convolution over time and frequency, with a stride in both.

    Its filters are shared over frequency, so a formant that another voice moves is still known.
    """

    BAND, BAND_STRIDE = 8, 4

    def __init__(self, bins: int, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.shape, self.strides = (2 * stride, self.BAND), (stride, self.BAND_STRIDE)
        margin = (self.BAND - self.BAND_STRIDE) // 2
        self.padding = margin, margin, stride // 2, 2 * stride - stride // 2 - 1
        self.filters = nn.Linear(2 * stride * self.BAND, channels)
        self.projection = nn.Linear(bins // self.BAND_STRIDE * channels, width)

    def forward(self, features: Tensor, frames: Tensor) -> Tensor:
        return self._convolve(functional.pad(features, self.padding))

    def unpadded(self, features: Tensor) -> Tensor:
        """As `forward`, for features that reach half a stride further on either side."""
        return self._convolve(functional.pad(features, self.padding[:2]))

    def _convolve(self, padded: Tensor) -> Tensor:
        image = padded[:, None]
        kernel = self.filters.weight.view(-1, 1, *self.shape)
        found = functional.silu(functional.conv2d(image, kernel, self.filters.bias, self.strides))
        result: Tensor = self.projection(found.permute(0, 2, 3, 1).flatten(2))
        return result

    def stack(self, features: Tensor, frames: Tensor) -> Tensor:
        """The inputs of the filters: (clips, output frames, bands * values of a patch)."""
        patches = functional.pad(features, self.padding)
        for axis, size, stride in zip((1, 2), self.shape, self.strides, strict=True):
            patches = patches.unfold(axis, size, stride)
        return patches.flatten(2)


def residual_stream(x: Tensor) -> Tensor:
    """The input of a stack of residual layers, in fp32.

    Autocast leaves a sum in the type of its terms, and half precision would round away much of
    what each layer adds.
    """
    return x.float()


def feed_forward(width: int, inner: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, inner), nn.SiLU(), nn.Linear(inner, width)
    )


def ctc_head(width: int, outputs: int) -> nn.Linear:
    """An output layer that starts biased to the blank, which is the first thing CTC teaches."""
    head = nn.Linear(width, outputs)
    with torch.no_grad():
        head.bias[BLANK] = 4.0
    return head


def rotary_angles(count: int, head_width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Cosines and signed sines, each (count, head_width), for rotary positions."""
    rates = 10_000 ** -(torch.arange(0, head_width, 2, device=device) / head_width)
    angles = torch.arange(count, device=device)[:, None] * rates
    cosines, sines = angles.cos(), angles.sin()
    return torch.stack([cosines, cosines], 2).flatten(1), torch.stack([-sines, sines], 2).flatten(1)


def rotated(x: Tensor, angles: tuple[Tensor, Tensor]) -> Tensor:
    """Queries or keys of (..., count, head width), turned by their `rotary_angles`."""
    cosines, sines = angles
    partners = torch.unflatten(x, -1, (-1, 2)).roll(1, -1).flatten(-2)
    return torch.addcmul(x * cosines, partners, sines)


class SelfAttention(nn.Module):
    """Attention with rotary positions: they are relative, and the fused kernels can be used."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inward = nn.Linear(width, 3 * width)
        self.outward = nn.Linear(width, width)

    def forward(self, x: Tensor, visible: Tensor, angles: tuple[Tensor, Tensor]) -> Tensor:
        """`visible` is (clips, count or 1, count): whether a query may see a key."""
        clips, count, width = x.shape
        projected = self.inward(x).view(clips, count, 3 * self.heads, -1).transpose(1, 2)
        if x.device.type == "cpu":
            # The fused CPU kernel is three times as slow in bf16 as in fp32.
            projected = projected.float()
        turning, values = projected.split([2 * self.heads, self.heads], 1)
        queries, keys = rotated(turning, angles).to(values.dtype).chunk(2, 1)
        head_width = values.shape[3]
        if x.device.type != "cpu" and head_width % 8:  # A GPU's fused kernels take no other width.
            parts = (functional.pad(part, (0, -head_width % 8)) for part in (queries, keys, values))
            queries, keys, values = parts
        with torch.autocast(x.device.type, enabled=False):
            mixed = functional.scaled_dot_product_attention(
                queries, keys, values, visible[:, None], scale=head_width**-0.5
            )[..., :head_width]
        result: Tensor = self.outward(mixed.transpose(1, 2).reshape(clips, count, width))
        return result
