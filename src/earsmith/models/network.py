"""`Network`: a module that turns audio into logits. Its family adds the loss and the decoder."""

import torch
from torch import Tensor, nn

from earsmith.features.augment import Augmentation
from earsmith.models.blocks import stacked_layers


class Network(nn.Module):
    """The base class of a PyTorch network that turns 16 kHz audio into logits.

    To train your own, implement `frames` and `forward`, and give `train` the subclass as
    `model="module:Class"`. Padding must never change the logits of a clip's own frames.
    """

    frame_samples: int = 0
    """How many audio samples lie between two output frames. A classifier leaves it 0."""
    least_samples: int = 1
    """The fewest samples that `forward` can take. A shorter clip is lengthened with silence."""
    perturbs_speed: bool = False
    """True if `forward` applies `augmentation.speeds` itself, as `LogMel` does. It is then given
    the audio as recorded, with `samples` already at the new speed."""
    takes_filler: bool = False
    """True if no row of a batch affects another, as it would through batch norm. A GPU's batches
    are then filled up with rows of silence, so that they take fewer shapes."""

    def frames(self, samples: Tensor) -> Tensor:
        """Return how many output frames each clip gets, given its length in samples.

        Both tensors have the shape (clips,). A classifier gives each clip one frame.
        """
        raise NotImplementedError

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        """Turn zero-padded audio of (clips, samples) into logits of (clips, frames, outputs).

        `samples` holds each clip's length. It stays on the CPU, so that shapes are known without
        waiting for a GPU. `augmentation` is for passing on to `LogMel`, and is None outside
        training.
        """
        raise NotImplementedError

    def weighted_logits(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation
    ) -> list[tuple[float, Tensor]]:
        """Return the (weight, logits) pairs that training takes a loss on.

        The first is `forward`'s, and by default the only one. Override this to add a loss on an
        inner layer.
        """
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
        """Prepare for a training step, counted from 1. Override it to freeze or unfreeze layers."""

    def shard_blocks(self) -> list[nn.Module]:
        """Return the layers whose weights a sharded run gathers one layer at a time.

        A layer's weights may be used only within its own forward pass.
        """
        return stacked_layers(self)

    def compile_layers(self) -> None:
        """Compile the layers with `torch.compile`, when `execution.compile` is on.

        The layers of a stack share one graph, for any shape.
        """
        for layer in stacked_layers(self):
            layer.compile(dynamic=True)


class PooledNetwork(Network):
    """A network that pools its `LogMel` features into one frame of logits per clip."""

    perturbs_speed, takes_filler = True, True

    def frames(self, samples: Tensor) -> Tensor:
        return torch.ones_like(samples)
