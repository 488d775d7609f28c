"""`Network`: a module that turns audio into logits. Its family adds the loss and the decoder."""

import torch
from torch import Tensor, nn

from earsmith.features.augment import Augmentation
from earsmith.models.blocks import stacked_layers


class Network(nn.Module):
    """Audio in, logits out. Padding must never change the logits of a clip's own frames."""

    frame_samples: int = 0
    """Samples between two output frames; 0 for a classifier."""
    least_samples: int = 1
    """A shorter clip is lengthened with silence before `forward` sees it."""
    perturbs_speed: bool = False
    """True if `forward` applies `augmentation.speeds` itself, as `LogMel` does. It is then given
    the audio as recorded, with `samples` already at the new speed."""
    takes_filler: bool = False
    """True if no row of a batch affects another, as it would through batch norm. A GPU's batches
    are then filled up with rows of silence, so that they take fewer shapes."""

    def frames(self, samples: Tensor) -> Tensor:
        """(clips,): the output frames for clips of these lengths. A classifier has one."""
        raise NotImplementedError

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        """Zero-padded (clips, samples) audio to (clips, frames, outputs) logits.

        `samples` stays on the CPU, so that shapes are known without waiting for a GPU.
        `augmentation` is None outside training.
        """
        raise NotImplementedError

    def weighted_logits(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation
    ) -> list[tuple[float, Tensor]]:
        """The logits that training takes a loss on, each with its weight; `forward`'s first."""
        return [(1.0, self(audio, samples, augmentation))]

    def taught_logits(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation, targets: Tensor
    ) -> tuple[list[tuple[float, Tensor]], Tensor]:
        """As a student: `weighted_logits`, and the `imitation_loss` on a teacher's targets."""
        raise NotImplementedError

    def teacher_activations(self, audio: Tensor, samples: Tensor, depth: float) -> Tensor:
        """As a teacher: one clip's (frames, width) after this share of the layers, or logits."""
        logits: Tensor = self(audio, samples, None)
        return logits[0]

    def stream_step(self) -> nn.Module | None:
        """A module like `ConformerStep`, if the network streams."""
        return None

    def at_step(self, step: int) -> None:
        """Called before each step, counted from 1: the place to set `requires_grad`."""

    def shard_blocks(self) -> list[nn.Module]:
        """The layers that sharding gathers one at a time. Only their own pass may use them."""
        return stacked_layers(self)

    def compile_layers(self) -> None:
        """For `execution.compile`. The layers of a stack share one graph, for any shape."""
        for layer in stacked_layers(self):
            layer.compile(dynamic=True)


class PooledNetwork(Network):
    """A network that pools its `LogMel` features into one frame of logits per clip."""

    perturbs_speed, takes_filler = True, True

    def frames(self, samples: Tensor) -> Tensor:
        return torch.ones_like(samples)
