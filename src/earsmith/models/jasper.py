"""Jasper (Li et al. 2019), and QuartzNet (Kriman et al. 2020), whose convolutions are separable.

Between two convolutions the activations are packed, (frames of all clips, channels), so batch norm
never sees padding or filler.
"""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from earsmith.features.augment import Augmentation
from earsmith.features.mel import LogMel
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.cpu_kernels.wide_conv import WideConv
from earsmith.models.layers import DepthwiseConv, Dropout, ctc_head
from earsmith.models.network import Network
from earsmith.models.packing import Packing
from earsmith.settings.loading import Tables
from earsmith.settings.recipe import Count
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer

BINS = 64
# Kernel, channels and dropout: the prologue, five kinds of block, and two layers of epilogue.
JASPER = (
    *((11, 256, 0.2), (11, 256, 0.2), (13, 384, 0.2), (17, 512, 0.2)),
    *((21, 640, 0.3), (25, 768, 0.3), (29, 896, 0.4), (1, 1024, 0.4)),
)
QUARTZNET = (
    *((33, 256, 0.0), (33, 256, 0.0), (39, 256, 0.0), (51, 512, 0.0)),
    *((63, 512, 0.0), (75, 512, 0.0), (87, 512, 0.0), (1, 1024, 0.0)),
)
PRESETS: dict[str, Tables] = {
    "jasper-5x3": {},
    "jasper-10x3": {"repeats": 2},
    "jasper-10x5dr": {"repeats": 2, "units": 5, "dense": True},
    "jasper-tiny": {"units": 1, "scale": 0.125, "dropout": 0.0},
    "quartznet": {"separable": True, "repeats": 3, "units": 5},
    "quartznet-5x5": {"separable": True, "units": 5},
    "quartznet-tiny": {"separable": True, "units": 1, "scale": 0.25},
}


class JasperOptions(Section):
    repeats: Count = 1
    """How many times each of the five kinds of block is repeated. Raise it for a deeper model."""
    units: Count = 3
    """How many convolutions each block has. Lower it for a smaller, faster model."""
    dense: bool = False
    """Connect each block to the inputs of all earlier blocks, besides its own. Turn it on for a
    very deep model, as `jasper-10x5dr` does."""
    separable: bool = False
    """Use QuartzNet's layers, whose separable convolutions have far fewer weights. The `quartznet`
    presets turn it on, so choose one of those instead."""
    scale: Annotated[float, Field(ge=1 / 64, le=4)] = 1.0
    """Multiplies the channels of every layer. Lower it for a small corpus or a CPU."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """One dropout rate for all layers, in place of the published rate of each. Raise it against
    overfitting."""


class _Unit(nn.Module):
    """A convolution and its batch norm. It takes padded frames, and gives packed ones."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, separable: bool, **shape: int
    ) -> None:
        super().__init__()
        self.wide: nn.Module = nn.Identity()
        self.pointwise: nn.Module = nn.Linear(inputs, outputs, bias=False)
        if kernel > 1 and separable:
            self.wide = DepthwiseConv(inputs, kernel, bias=False, **shape)
        elif kernel > 1:
            self.wide, self.pointwise = WideConv(inputs, outputs, kernel, **shape), nn.Identity()
        self.norm = nn.BatchNorm1d(outputs, eps=1e-3)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        result: Tensor = self.norm(self.pointwise(packing.pack(self.wide(x))))
        return result


class _Block(nn.Module):
    def __init__(self, units: list[_Unit], residuals: list[_Unit], dropout: float) -> None:
        super().__init__()
        self.units, self.residuals = nn.ModuleList(units), nn.ModuleList(residuals)
        self.dropout = Dropout(dropout)

    def forward(self, inputs: list[Tensor], packing: Packing) -> Tensor:
        x = inputs[-1]
        for unit in self.units:
            y = unit(x, packing)
            if unit is self.units[-1]:
                for residual, source in zip(self.residuals, reversed(inputs), strict=False):
                    y = y + residual(source, packing)
            x = packing.unpack(self.dropout(functional.relu(y, inplace=True)))
        return x


class Jasper(Network):
    frame_samples, least_samples, perturbs_speed, takes_filler = 320, 640, True, True

    def __init__(self, options: JasperOptions, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.features = LogMel(BINS, window=320)
        separable = options.separable
        first, *middle, dilated, last = (
            (
                kernel,
                round(channels * options.scale),
                rate if options.dropout is None else options.dropout,
            )
            for kernel, channels, rate in (QUARTZNET if separable else JASPER)
        )
        blocks = [_Block([_Unit(BINS, first[1], first[0], separable, stride=2)], [], first[2])]
        widths = [first[1]]  # Of each block's input, the latest first.
        for kernel, width, dropout in (kind for kind in middle for _ in range(options.repeats)):
            inputs = [widths[0]] + [width] * (options.units - 1)
            units = [_Unit(before, width, kernel, separable) for before in inputs]
            sources = widths if options.dense else widths[:1]
            blocks.append(_Block(units, [_Unit(s, width, 1, False) for s in sources], dropout))
            widths.insert(0, width)
        blocks.append(
            _Block(
                [_Unit(widths[0], dilated[1], dilated[0], separable, dilation=2)], [], dilated[2]
            )
        )
        blocks.append(_Block([_Unit(dilated[1], last[1], 1, False)], [], last[2]))
        self.blocks = nn.ModuleList(blocks)
        self.head = ctc_head(last[1], len(tokenizer))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)

    def frames(self, samples: Tensor) -> Tensor:
        return (self.features.frames(samples) + 1) // 2

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        inputs = [self.features(audio, samples, augmentation)]
        frames = self.frames(samples)
        if augmentation and augmentation.filler_rows:
            frames[-augmentation.filler_rows :] = 0
        packing = Packing(frames, (inputs[0].shape[1] + 1) // 2, audio.device)
        for block in self.blocks:
            inputs.append(block(inputs, packing))
        logits: Tensor = self.head(inputs[-1])
        return logits


def _defaults(workload: Workload) -> Tables:
    is_tiny = workload.name.endswith("tiny")
    batch = workload.batch_seconds(60 if is_tiny else 800 if workload.gpus else 400, clips=8)
    return {
        "model": PRESETS[workload.name],
        "batch": {"seconds": batch},
        "optimizer": {
            "name": "novograd",
            "learning_rate": 0.01,
            "betas": (0.95, 0.0),
            "weight_decay": 1e-3,
            "clip_norm": 0.0,
        },
        "schedule": {"warmup_steps": 100 if is_tiny else 1_000, "decay": 0.6},
        "augment": {"frequency_warp": 0.0, "time_warp": 0.0},
    }


ARCHITECTURE = Architecture(JasperOptions, _defaults, Jasper, family="ctc")
