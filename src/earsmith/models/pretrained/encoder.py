"""What the pretrained encoders share: a stack of layers, of which the lowest may be frozen.

The modules and the weights' names are Transformers' own. The forward passes are ours: padding
reaches nothing and costs little, and masks and layerdrop follow the seed.
"""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from earsmith.errors import UserError
from earsmith.features import devices
from earsmith.features.augment import Augmentation
from earsmith.models.blocks import run_block
from earsmith.models.network import Network
from earsmith.models.packing import Packing
from earsmith.settings.recipe import Probability
from earsmith.settings.section import Section


class EncoderOptions(Section):
    config: str = "{}"
    """The pretrained model's `config.json`. earsmith fills it in, so leave it alone."""
    layers: PositiveInt | None = None
    """Keep only this many of the encoder's lowest layers, for a smaller, faster model. By default
    all are kept, except under a new head with `--tune head`."""
    new_head: bool = False
    """Replace the model's own output layers by a CTC head for the corpus's vocabulary. Turn it on
    for a language that the model does not know."""
    frozen_layers: NonNegativeInt = 0
    """Do not train this many of the encoder's lowest layers, nor anything below them. Raise it to
    save time and memory."""
    head_only_steps: NonNegativeInt = 0
    """With `--tune full`, train only the output layers for this many steps at the start. Use it to
    keep a new head's first errors from disturbing the encoder."""
    output_rate: NonNegativeFloat = 1.0
    """Multiplies the output layers' learning rate. Raise it if they have much to learn, as with a
    new script."""
    dropout: Probability = 0.05
    """The dropout rate after each attention and feed-forward module. Raise it against
    overfitting."""
    layerdrop: Probability = 0.05
    """The chance that a training step skips each layer. Raise it against overfitting."""
    gradient_checkpointing: bool = False
    """Makes `execution.recompute` true by default. Set that instead, since it may change from job
    to job."""

    def kept_layers(self, published: int) -> int:
        if (self.layers or 0) > published:
            raise UserError(f"model.layers is {self.layers}, and the model has {published}.")
        return self.layers or published


class PretrainedEncoder(Network):
    """Between `embed` and `output`, activations are packed: (frames of all clips, width)."""

    model: Any
    takes_filler = True

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__()
        self.options, self.recomputes = options, False

    @property
    def layers(self) -> list[Any]:
        raise NotImplementedError

    @property
    def output_layers(self) -> list[nn.Module]:
        """All that comes after the encoder."""
        raise NotImplementedError

    def embed(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None
    ) -> tuple[Tensor, Packing]:
        """The input of the first layer."""
        raise NotImplementedError

    def positions(self, count: int, device: torch.device) -> Tensor | None:
        """What every layer needs to know about `count` frames' distances."""
        return None

    def transform(self, layer: Any, x: Tensor, packing: Packing, positions: Any) -> Tensor:
        raise NotImplementedError

    def output(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def width(self) -> int:
        return int(getattr(self.model.config, "encoder_config", self.model.config).hidden_size)

    @property
    def tuned_layers(self) -> list[nn.Module]:
        return self.layers[self.options.frozen_layers :]

    def narrow_tuned_layers(self) -> None:
        """Make them a small head, if this kind of layer allows it."""

    def rate_factor(self, name: str) -> float:
        top = self.get_submodule(".".join(name.split(".")[:2]))
        return self.options.output_rate if top in self.output_layers else 1.0

    def shard_blocks(self) -> list[nn.Module]:
        return self.layers

    def compile_layers(self) -> None:
        self.transform = torch.compile(self.transform, dynamic=True)  # type: ignore[method-assign]

    def at_step(self, step: int) -> None:
        is_head_only = step <= self.options.head_only_steps
        self.model.requires_grad_(not (is_head_only or self.options.frozen_layers))
        for module in [*self.output_layers, *([] if is_head_only else self.tuned_layers)]:
            module.requires_grad_(True)

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        x, packing = self.embed(audio, samples, augmentation)
        x = self._through(range(len(self.layers)), x, packing, augmentation)
        return packing.unpack(self.output(x))

    def frozen_outputs(self, audio: Tensor, samples: Tensor) -> list[Tensor]:
        """For each clip, (frames, width): the output of the last frozen layer."""
        x, packing = self.embed(audio, samples, None)
        count = min(self.options.frozen_layers, len(self.layers))
        return list(self._through(range(count), x, packing, None).split(packing.frames.tolist()))

    def teacher_activations(self, audio: Tensor, samples: Tensor, depth: float) -> Tensor:
        x, packing = self.embed(audio, samples, None)
        return self._through(range(math.ceil(depth * len(self.layers))), x, packing, None)

    def from_frozen(self, x: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        """As `forward`, given the clips' `frozen_outputs` end to end."""
        frames = self.frames(samples)
        count = int(self.frames(devices.padded_samples(samples, x.device)))
        packing = Packing(frames, count, x.device)
        if augmentation:
            x = packing.pack(augmentation.mask(packing.unpack(x), devices.send(frames, x.device)))
        above = range(self.options.frozen_layers, len(self.layers))
        return packing.unpack(self.output(self._through(above, x, packing, augmentation)))

    def _through(
        self, indices: range, x: Tensor, packing: Packing, augmentation: Augmentation | None
    ) -> Tensor:
        layers, positions = self.layers, self.positions(packing.valid.shape[1], x.device)
        for index in indices:
            if augmentation and augmentation.drops_layer(index, self.options.layerdrop):
                continue
            given = layers[index], x, packing, positions
            x = run_block(self.transform, *given, recompute=self.recomputes and self.training)
        return x


def by_head(x: Tensor, packing: Packing, head_width: int) -> Tensor:
    """Packed frames to (clips, heads, count, head width)."""
    return torch.unflatten(packing.unpack(x), 2, (-1, head_width)).transpose(1, 2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, packing: Packing) -> Tensor:
    """Packed frames, from inputs `by_head`. The queries are scaled already, as is the bias."""
    bias = bias.masked_fill(~packing.valid[:, None, None], -torch.inf)
    if queries.is_cpu:  # The fused kernel gains nothing with a bias, and is slow in bf16.
        mixed = (queries @ keys.mT + bias).softmax(3) @ values
    else:
        mixed = functional.scaled_dot_product_attention(queries, keys, values, bias, scale=1.0)
    return packing.pack(mixed.transpose(1, 2).flatten(2))


def depthwise(x: Tensor, conv: nn.Conv1d, packing: Packing, before: int) -> Tensor:
    """A convolution over each clip's own frames, of which `before` precede the output's."""
    after = conv.kernel_size[0] - 1 - before
    # Seen as a channels-last image, the input is not copied and oneDNN takes its fast path.
    image = functional.pad(packing.unpack(x), (0, 0, before, after)).mT.unsqueeze(3)
    found = functional.conv2d(image, conv.weight.unsqueeze(3), conv.bias, groups=x.shape[1])
    return packing.pack(found.squeeze(3).mT)
