"""What the trainer asks of a network, and what an architecture's module provides."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.utterance import Task
from earsmith.features.augment import Augmentation
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Vocabulary

EPOCH_STEPS, BUDGET_STEPS = 70, 10_000
Options = TypeVar("Options", bound=Section)


class Network(nn.Module):
    """Audio in, logits out. Padding must never change the logits of a clip's own frames."""

    frame_samples: int = 0
    """Samples between two output frames; 0 for a classifier."""
    least_samples: int = 1
    """A shorter clip is lengthened with silence before `forward` sees it."""
    perturbs_speed: bool = False
    """True if `forward` applies `augmentation.speeds` itself, as `LogMel` does. It is then given
    the audio as recorded, with `samples` already at the new speed."""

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
        """What training takes a loss on, with each loss's weight. The first is `forward`'s."""
        return [(1.0, self(audio, samples, augmentation))]

    def at_step(self, step: int) -> None:
        """Called before each step, counted from 1: the place to set `requires_grad`."""

    def compile_layers(self) -> None:
        """For `execution.compile`. The layers of a stack share one graph, for any shape."""
        for child in self.children():
            for layer in child if isinstance(child, nn.ModuleList) else ():
                layer.compile(dynamic=True)


class Classifier(Network):
    """One frame of logits a clip, from `LogMel` features."""

    perturbs_speed = True

    def frames(self, samples: Tensor) -> Tensor:
        return torch.ones_like(samples)


@dataclass(frozen=True)
class Workload:
    """What an architecture may know when it chooses its defaults."""

    name: str
    """The model as the user named it."""
    asked: dict[str, Any]
    """The user's own settings, by table. They override whatever is chosen."""
    task: Task
    samples: NDArray[np.int64]
    texts: pa.ChunkedArray
    hours: float
    """Of training audio. In a trial, `samples` and `texts` may be only a part of it."""
    has_noise: bool
    gpus: int
    """Over all nodes; 0 when training on CPUs."""
    cores: int
    """Over all nodes."""
    budget_seconds: float | None

    def batch_seconds(self, most: float, clips: int, parameters: float | None = None) -> int:
        """`most`, shrunk until an epoch and a budget have enough steps, but not below `clips`."""
        seconds = min(most, self.hours * 3600 / EPOCH_STEPS)
        if self.budget_seconds and parameters:
            seconds = min(seconds, self.budget_seconds * self.pace(parameters) / BUDGET_STEPS)
        return math.ceil(max(seconds, clips * float(np.mean(self.samples)) / SAMPLE_RATE))

    def pace(self, parameters: float) -> float:
        """Roughly the audio seconds a second at which a Conformer of this size trains."""
        if self.gpus:
            return self.gpus * min(3_000, 1e11 / parameters)
        return float(self.cores**0.9) * 5e8 / parameters


@dataclass(frozen=True)
class Architecture(Generic[Options]):
    """A module in `models` offers one of these as `ARCHITECTURE`."""

    options: type[Options]
    """The keys of the [model] table. With the vocabulary, they must be enough for `build`."""
    defaults: Callable[[Workload], dict[str, dict[str, Any]]]
    """Settings by table (model, text, batch, optimizer, schedule, augment) that suit the job."""
    build: Callable[[Options, Vocabulary], Network]
    """A network with fresh weights. It reads no file and uses no network connection."""
    task: Task | None = "transcription"
    """None if it serves either."""
    head: tuple[str, ...] = ("head.weight", "head.bias")
    """The tensors that have one row an output, for the transfer to another vocabulary."""
    initialise: Callable[[Network, str, Vocabulary], None] | None = None
    """Loads pretrained weights, given the model's name. Only rank 0 of a new run calls it."""
    fit: Callable[[Workload, Options, Vocabulary], dict[str, Any]] | None = None
    """Default options that depend on the vocabulary, such as the frame rate."""
