"""Conformer-CTC (Gulati et al. 2020), from 1M to 120M parameters.

It departs from the paper in three ways. Positions are rotary, which lets attention use the fused
kernels. The convolution module has layer norm for batch norm, so no clip's output depends on its
batch. And the norm that ends each block comes only once, at the top, while each module starts with
a small output: the network begins near the identity, and leaves CTC's all-blank start sooner.
"""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from earsmith.features import devices
from earsmith.features.augment import Augmentation
from earsmith.features.causal_mel import CausalLogMel
from earsmith.features.masks import valid_mask
from earsmith.features.mel import LogMel
from earsmith.models.chunking import Chunking, visible_frames
from earsmith.models.conformer_step import ConformerStep
from earsmith.models.cpu_kernels import conformer as fused
from earsmith.models.cpu_kernels.rows import Rows, suits
from earsmith.models.distillation import STUDENT_DEPTH, imitation_loss
from earsmith.models.layers import (
    DepthwiseConv,
    Dropout,
    Patches,
    SelfAttention,
    StackedFrames,
    ctc_head,
    feed_forward,
    residual_stream,
    rotary_angles,
)
from earsmith.models.network import Network
from earsmith.settings.recipe import Count, Probability, Width
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer


class ConformerOptions(Section):
    streaming: bool = False
    """Train a model that also transcribes live, at a latency that is chosen when it is run. Turn it
    on if words must appear while someone is still speaking."""
    width: Width = 112
    """The size of each frame's vector in the encoder. Raise it, with the layers, for a larger
    corpus. It must be a multiple of twice `model.heads`."""
    layers: Count = 4
    """How many blocks the encoder has. Raise it for a larger corpus, or lower it for speed."""
    convolution_only: Annotated[int, Field(ge=0, le=1_024)] = 0
    """How many of the lowest blocks have no attention. Raise it to save time on long clips, where
    attention costs most."""
    macaron: bool = True
    """Give each block a feed-forward module at its start as well as at its end, as the published
    Conformer does. Turn it off for a smaller, faster model."""
    heads: Count = 4
    """How many heads each block's attention is divided into. Raise it along with `model.width`,
    which must be a multiple of twice this number."""
    expansion: Count = 4
    """How many times wider than `model.width` the feed-forward modules are inside. Lower it for a
    smaller, faster model."""
    kernel: Count = 15
    """How many neighbouring frames each block's convolution sees, which must be an odd number.
    Raise it to give more context to blocks that have no attention."""
    bins: Count = 80
    """How many frequency bands (mel bins) the features have. Leave it alone, unless you are
    reproducing another recipe."""
    by_bin: bool = True
    """Standardise each mel bin within a clip, which evens out microphones. Turn it off for short
    commands, since it also erases what tells them apart. Only loudness is then evened out."""
    stride: Literal[2, 4, 6, 8] = 4
    """How many 10 ms feature frames make one output frame: 2, 4, 6 or 8. A higher stride is faster.
    Lower it if clips are left out as `cannot-align`, with too few frames for their text."""
    channels: Annotated[int, Field(ge=0, le=2_048)] = 0
    """The channels of a stack of convolutions that reduces the frame rate before the first block.
    Set it to 0 on a CPU, where the stack is slow: `model.patch_channels` then applies."""
    patch_channels: Annotated[int, Field(ge=0, le=2_048)] = 0
    """The channels of the single convolution that reduces the frame rate if `model.channels` is 0.
    If both are 0, frames are stacked and projected. The preset chooses it, so leave it alone."""
    dropout: Probability = 0.1
    """The share of each module's output that is zeroed at random in training. Raise it if the dev
    loss rises while the training loss falls."""
    intermediate_loss: Probability = 0.3
    """The share of the loss that comes from a second CTC loss at the middle block, which helps the
    lower blocks to learn (Lee and Watanabe 2021). Set it to 0 to save time on long clips."""
    layerdrop: Probability = 0.0
    """The chance that a training step skips each block. Raise it if a deep model overfits."""
    gradient_checkpointing: bool = False
    """Makes `execution.recompute` true by default. Set that instead, since it may change from job
    to job."""

    @model_validator(mode="after")
    def _fits(self) -> "ConformerOptions":
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        if self.patch_channels and self.bins < Patches.BAND_STRIDE:
            raise ValueError(f"patch_channels needs at least {Patches.BAND_STRIDE} bins")
        if self.streaming and self.channels:
            raise ValueError("streaming needs channels to be 0")
        if self.kernel % 2 == 0:
            raise ValueError("kernel must be odd")
        return self


class Conformer(Network):
    perturbs_speed, takes_filler = True, True

    def __init__(self, options: ConformerOptions, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.options, self.recomputes = options, False
        self.features = (CausalLogMel if options.streaming else LogMel)(
            options.bins, by_bin=options.by_bin
        )
        self.frame_samples = self.features.hop * options.stride
        self.subsampling = _subsampling_of(options)
        self.dropout = Dropout(options.dropout)
        self.blocks = nn.ModuleList(
            _Block(options, attends=at >= options.convolution_only) for at in range(options.layers)
        )
        self.norm = nn.LayerNorm(options.width)
        self.head = ctc_head(options.width, len(tokenizer))

    def frames(self, samples: Tensor) -> Tensor:
        return (self.features.frames(samples) - 1) // self.options.stride + 1

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        (top,) = self._encode(audio, samples, augmentation, [self.options.layers])
        logits: Tensor = self.head(self.norm(top))
        return logits

    def stream_step(self) -> nn.Module | None:
        return ConformerStep(self) if self.options.streaming else None

    def weighted_logits(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation
    ) -> list[tuple[float, Tensor]]:
        return self._for_training(audio, samples, augmentation, [])[0]

    def taught_logits(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation, targets: Tensor
    ) -> tuple[list[tuple[float, Tensor]], Tensor]:
        stride, layer = self.options.stride, math.ceil(STUDENT_DEPTH * self.options.layers)
        logits, (x,) = self._for_training(audio, samples, augmentation, [layer])
        frames = devices.send(self.features.frames(samples), x.device)
        hops = augmentation.source_frames(x.shape[1] * stride, frames)[:, stride // 2 :: stride]
        valid, own = valid_mask(self.frames(samples), x.shape[1], x.device), slice(len(targets))
        return logits, imitation_loss(x[own], targets, hops[own] * self.features.hop, valid[own])

    def teacher_activations(self, audio: Tensor, samples: Tensor, depth: float) -> Tensor:
        return self._encode(audio, samples, None, [math.ceil(depth * self.options.layers)])[0][0]

    def _for_training(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation, depths: list[int]
    ) -> tuple[list[tuple[float, Tensor]], list[Tensor]]:
        """`weighted_logits`, and the activations after each of these numbers of blocks."""
        share, layers = self.options.intermediate_loss, self.options.layers
        weights = [1 - share, share] if share else [1.0]
        count, wanted = len(weights), [layers, layers // 2][: len(weights)] + depths
        chunking = None
        if self.options.streaming:
            chunking = Chunking.drawn(augmentation.step_seed, self.frame_samples)
        if suits(self, audio) and not self.recomputes:
            features = self.features(audio, samples, augmentation)
            x = self.subsampling.stack(features, self.features.frames(samples))
            rows = Rows.of(self.frames(samples), x.shape[1], chunking)
            with torch.autocast("cpu", enabled=False):
                found = self._encode_fused(x, rows, augmentation, wanted)
                logits = [fused.logits(x, self.norm, self.head, rows) for x in found[:count]]
            inner = list(map(rows.unpack, found[count:]))
        else:
            found = self._encode(audio, samples, augmentation, wanted, chunking)
            logits, inner = [self.head(self.norm(x)) for x in found[:count]], found[count:]
        return list(zip(weights, logits, strict=True)), inner

    def _encode_fused(
        self, stacked: Tensor, rows: Rows, augmentation: Augmentation, depths: list[int]
    ) -> list[Tensor]:
        """As `_encode`, but packed into rows."""
        options = self.options
        rotary = fused.rotary_table(stacked.shape[1], options.width, options.heads)
        found = [x := fused.project(stacked, self.subsampling, rows, options.dropout)]
        for index, block in enumerate(self.blocks):
            if not augmentation.drops_layer(index, options.layerdrop):
                x = fused.block_pass(x, block, rows, rotary, options.dropout)
            found.append(x)
        return [found[depth] for depth in depths]

    def _encode(
        self,
        audio: Tensor,
        samples: Tensor,
        augmentation: Augmentation | None,
        depths: list[int],
        chunking: Chunking | None = None,
    ) -> list[Tensor]:
        """The activations after each of these numbers of blocks."""
        options = self.options
        features = self.features(audio, samples, augmentation)
        x = self.dropout(residual_stream(self.subsampling(features, self.features.frames(samples))))
        valid = valid_mask(self.frames(samples), x.shape[1], x.device)
        angles = rotary_angles(x.shape[1], options.width // options.heads, x.device)
        chunk_frames = chunking.frames if chunking else 0
        given, found = (valid, visible_frames(valid, chunking), angles, chunk_frames), {}
        for index, block in enumerate(self.blocks):
            if index in depths:
                found[index] = x
            if augmentation and augmentation.drops_layer(index, options.layerdrop):
                continue
            if self.recomputes and self.training:
                x = checkpoint(block, x, *given, use_reentrant=False)
            else:
                x = block(x, *given)
        return [found.get(depth, x) for depth in depths]


def _subsampling_of(options: ConformerOptions) -> "_ConvSubsampling | Patches | StackedFrames":
    if options.channels:
        return _ConvSubsampling(options)
    if options.patch_channels:
        return Patches(options.bins, options.patch_channels, options.width, options.stride)
    return StackedFrames(options.bins, options.width, options.stride)


class _ConvSubsampling(nn.Module):
    """Strided convolutions over time and frequency, depthwise-separable after the first."""

    def __init__(self, options: ConformerOptions) -> None:
        super().__init__()
        channels, bins = options.channels, options.bins
        self.strides = {2: (2, 1), 4: (2, 2), 6: (3, 2), 8: (2, 2, 2)}[options.stride]
        self.stages = nn.ModuleList()
        for stride in self.strides:
            if self.stages:
                depthwise = nn.Conv2d(channels, channels, 3, (stride, 2), 1, groups=channels)
                self.stages.append(nn.Sequential(depthwise, nn.Conv2d(channels, channels, 1)))
            else:
                self.stages.append(nn.Conv2d(1, channels, 3, (stride, 2), 1))
            bins = (bins + 1) // 2
        for parameter in self.stages.parameters():
            if parameter.dim() == 4:
                nn.init.kaiming_normal_(parameter, nonlinearity="linear")
        self.projection = nn.Linear(bins * channels, options.width)

    def forward(self, features: Tensor, frames: Tensor) -> Tensor:
        result: Tensor = self.projection(self.stack(features, frames))
        return result

    def stack(self, features: Tensor, frames: Tensor) -> Tensor:
        # Channels last, which is the layout that both oneDNN and cuDNN are fastest in.
        image = features.unsqueeze(3).permute(0, 3, 1, 2)
        for stage, stride in zip(self.stages, self.strides, strict=True):
            image = stage(image)
            frames = (frames - 1) // stride + 1
            valid = valid_mask(frames, image.shape[2], image.device)
            image = functional.relu(image * valid[:, None, :, None], inplace=True)
        return image.permute(0, 2, 3, 1).flatten(2)


class _Block(nn.Module):
    def __init__(self, options: ConformerOptions, *, attends: bool) -> None:
        super().__init__()
        width, inner = options.width, options.width * options.expansion
        self.first = feed_forward(width, inner) if options.macaron else None
        self.last = feed_forward(width, inner)
        self.attention_norm = nn.LayerNorm(width) if attends else None
        self.attention = SelfAttention(width, options.heads) if attends else None
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.convolution = nn.Sequential(
            DepthwiseConv(width, options.kernel),
            nn.LayerNorm(width),
            nn.SiLU(),
            nn.Linear(width, width),
        )
        self.dropout = Dropout(options.dropout)
        outputs = [module[-1] for module in (self.first, self.convolution, self.last) if module]
        with torch.no_grad():
            for output in outputs + ([self.attention.outward] if self.attention else []):
                for parameter in output.parameters():
                    parameter.mul_(0.1)

    def forward(
        self,
        x: Tensor,
        valid: Tensor,
        visible: Tensor,
        angles: tuple[Tensor, Tensor],
        chunk_frames: int,
    ) -> Tensor:
        """With `chunk_frames` of 0, the convolution sees whole clips."""
        if self.first:
            x = torch.add(x, self.dropout(self.first(x)), alpha=0.5)
        if self.attention and self.attention_norm:
            x = x + self.dropout(self.attention(self.attention_norm(x), visible, angles))
        depthwise, *rest = self.convolution
        assert isinstance(depthwise, DepthwiseConv)
        y = self.gate(x) * valid[..., None]
        y = depthwise.in_chunks(y, chunk_frames) if chunk_frames else depthwise(y)
        for module in rest:
            y = module(y)
        x = x + self.dropout(y)
        return torch.add(x, self.dropout(self.last(x)), alpha=0.5)
