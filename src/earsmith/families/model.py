"""`SpeechModel`: what the trainer and the exporter ask of a model, whatever its family."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from earsmith.errors import UserError
from earsmith.families.family import Family
from earsmith.families.recogniser import WHOLE_SAMPLES, Audio, ModelInfo, Recogniser
from earsmith.features.augment import Augmentation
from earsmith.models.blocks import stacked_layers
from earsmith.models.distillation import TEACHER_DEPTH
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.models.tuning import restrict_training, trained_part
from earsmith.planning.epoch import Grouping, join_pairs
from earsmith.planning.windows import Window
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import Tokenizer


class TeacherTargets(NamedTuple):
    targets: Tensor
    """(examples, frames, channels) on the device, as `models/distillation.py` makes them."""
    weight: float


@dataclass(frozen=True)
class Batch:
    """The input of one forward pass."""

    audio: Tensor
    """(rows, samples) on the device, padded with zeros."""
    samples: Tensor
    """(rows,) lengths, on the CPU, so that shapes are known without waiting for a GPU."""
    targets: list[list[int]]
    """One for each example. If the model `takes_filler`, there may be more rows, of silence."""
    augmentation: Augmentation | None
    """None outside training."""
    frozen: Tensor | None = None
    """With `--tune head`, in place of the audio: the frozen layers' outputs, end to end."""
    teacher: TeacherTargets | None = None


@dataclass(frozen=True)
class Loss:
    per_example: Tensor
    """(examples,): each one's loss, summed over its target tokens."""
    weight: int
    """What a step's summed loss and gradient are divided by: usually the target tokens."""
    objective: Tensor | None = None
    """The scalar to differentiate, if auxiliary losses make it more than the sum of the above."""
    figures: Mapping[str, Tensor] = field(default_factory=dict)
    """A scalar for each of the model's `figure_names`. It is summed and divided as the loss is."""

    @property
    def to_differentiate(self) -> Tensor:
        return self.per_example.sum() if self.objective is None else self.objective


@dataclass(frozen=True)
class Learnable:
    """Which clips a model can train on. Each array has one entry per clip."""

    fits: NDArray[np.bool_]
    joinable: NDArray[np.bool_]
    """Whether it still fits when it is joined to others."""
    reason: str = "unfit"
    """What `left-out.tsv` calls a clip that does not fit."""
    explain: Callable[[int], str] = lambda _: "this model cannot learn it"
    """Why the clip with this number does not fit."""
    tokens: NDArray[np.int64] | None = None
    """For a model with a `window`: how many of its tokens each clip takes."""


class ClipTarget(NamedTuple):
    """A clip's encoded target, and how long it plays."""

    ids: list[int]
    samples: int


class DevResult(NamedTuple):
    """One dev clip's hypothesis. A clip that has no finite loss has a loss and weight of 0."""

    text: str
    loss: float = 0.0
    weight: int = 0


@dataclass(frozen=True)
class Exporter:
    write: Callable[[Path], float]
    """Writes into a folder and checks the result. Returns the largest error in a probability."""
    quantise: Callable[[Path], None] | None = None
    """Turns the export in a folder into int8."""
    runs_in_earsmith: bool = False
    """Whether `Family.open_export` runs it. Its folder then gets a model.json."""
    is_always_scored: bool = False
    """Whether it is scored on dev even without int8, and also on dev joined into one recording."""


class SpeechModel(nn.Module, ABC):
    """A network with the loss and the decoder of one family."""

    family: ClassVar[Family]
    figure_names: ClassVar[tuple[str, ...]] = ()
    """The keys of `Loss.figures`. They are logged for each step."""
    frame_samples: int = 0
    """Samples between two output frames; 0 if its outputs have no times."""
    least_samples: int = 1
    """A shorter clip is lengthened with silence."""
    perturbs_speed: bool = False
    """Whether it applies `augmentation.speeds` itself. If not, the loader resamples the audio."""
    takes_filler: bool = False
    """Whether rows without a target leave no trace. A GPU then meets far fewer shapes."""
    window: Window | None = None
    """If its input has a fixed length: the limits within which the planner packs clips."""
    window_flops: float = 0.0
    """Roughly the arithmetic of one training pass over a window."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self._trained: list[nn.Module] = []  # In a list, so that it is no submodule.

    @abstractmethod
    def loss(self, batch: Batch) -> Loss:
        """The trainer calls this under autocast. It must not wait for the device."""

    @abstractmethod
    def recogniser(self, info: ModelInfo) -> Recogniser:
        """A recogniser that decodes with this model's weights, as they are at each call."""

    def can_learn(self, samples: NDArray[np.int64], targets: pa.ChunkedArray) -> Learnable:
        """`samples` are the clips' lengths at the fastest speed that training will play them."""
        return Learnable(fits=np.ones(len(samples), bool), joinable=np.zeros(len(samples), bool))

    def join_clips(
        self, samples: NDArray[np.int64], seed: int, chance: NDArray[np.float64]
    ) -> Grouping:
        """The planner's `Joiner`. `chance` is `augment.join` for a joinable clip, and else 0."""
        return join_pairs(samples, seed, chance)

    def join_targets(self, targets: Sequence[list[int]]) -> list[int]:
        """The target of an example, from those of its clips."""
        return list(chain(*targets))

    def window_target(
        self, clips: Sequence[ClipTarget], earlier: Sequence[ClipTarget], seed: int
    ) -> list[int]:
        """With a `window`, in place of `join_targets`. `earlier` are clips that are not heard."""
        raise NotImplementedError

    def settle_tokenizer(
        self,
        clips: Clips,
        targets: pa.ChunkedArray,
        language: str,
        load_weights: Callable[[], None],
    ) -> Tokenizer:
        """The tokenizer that a new run records. To consult its model, call `load_weights` first."""
        return self.tokenizer

    def writes_nothing(self, figures: Mapping[str, float]) -> bool:
        """Whether a step's figures show empty output. If that lasts, the user is warned."""
        return False

    def rate_factor(self, name: str) -> float:
        """The share of the learning rate for this parameter of `saved_module`."""
        return self.layered_encoder.rate_factor(name) if self.layered_encoder else 1.0

    def teacher_activations(self, audio: Tensor) -> Tensor:
        """As a teacher: (frames, width) from within the encoder, for one clip of up to 30 s."""
        network: Any = self.saved_module
        audio = functional.pad(audio, (0, max(self.least_samples - len(audio), 0)))
        found: Tensor = network.teacher_activations(
            audio[None], torch.tensor([len(audio)]), TEACHER_DEPTH
        )
        return found

    def at_step(self, step: int) -> None:
        """Called before each step, counted from 1: the place to set `requires_grad`."""

    def blocks(self) -> list[nn.Module]:
        """The layers that sharding gathers one at a time. Only their own pass may use them."""
        return stacked_layers(self)

    def decoder_blocks(self) -> list[nn.Module]:
        """Those of `blocks` that decoding runs once for each token."""
        return []

    def recompute_activations(self, recomputes: bool) -> bool:
        """Have the backward pass compute each block again, or not. Returns whether it now does."""
        network: Any = self.saved_module
        if can := hasattr(network, "recomputes"):
            network.recomputes = recomputes
        return can and recomputes

    def compile_layers(self) -> None:
        """For `execution.compile`."""
        for layer in stacked_layers(self):
            layer.compile(dynamic=True)

    def exporter(self, format: str) -> Exporter:
        raise UserError(
            f"A {self.family.name} model has no {format} export. Publish the run as it is."
        )

    @property
    def saved_module(self) -> nn.Module:
        """The module whose `state_dict` saved models hold."""
        return self

    def restrict_training(self, tune: str, lora_rank: int) -> None:
        """For any --tune but `full`, once the weights are loaded. `at_step` is then not called."""
        self._trained = [restrict_training(self.saved_module, tune, lora_rank)]

    def find_trained_part(self) -> None:
        """Call after replacing parameters, as sharding does, so that `trained_module` has them."""
        self._trained = [trained_part(self.saved_module) for _ in self._trained]

    @property
    def trained_module(self) -> nn.Module:
        """The module whose `state_dict` checkpoints hold: all of `saved_module`, or a part."""
        return self._trained[0] if self._trained else self.saved_module

    @property
    def is_restricted(self) -> bool:
        return bool(self._trained)

    @property
    def layered_encoder(self) -> PretrainedEncoder | None:
        """The `saved_module`, if the outputs of its lower layers can be cached."""
        return self.saved_module if isinstance(self.saved_module, PretrainedEncoder) else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def validate(
        self, recogniser: Recogniser, clips: Sequence[Audio], targets: Sequence[str]
    ) -> list[DevResult]:
        """Decode a batch of dev clips and take their loss. A family may do both in one pass."""
        results = [DevResult(text) for text in recogniser.texts([clips])]
        for index, (clip, target) in enumerate(zip(clips, targets, strict=True)):
            samples, ids = np.array([max(len(clip), self.least_samples)]), self.encode(target)
            if ids is None or len(clip) > WHOLE_SAMPLES:
                continue
            if self.can_learn(samples, pa.chunked_array([[target]])).fits[0]:
                audio = pad_clips([clip], self.device, self.least_samples)
                loss = self.loss(Batch(audio, torch.from_numpy(samples), [ids], None))
                if math.isfinite(value := float(loss.per_example[0])):
                    results[index] = DevResult(results[index].text, value, loss.weight)
        return results

    def validate_frozen(
        self, recogniser: Recogniser, frozen: Tensor, samples: Tensor, targets: Sequence[str]
    ) -> list[DevResult]:
        """As `validate`, from the frozen outputs of a `layered_encoder`."""
        raise NotImplementedError

    def encode(self, target: str) -> list[int] | None:
        """None for a target that the tokenizer cannot spell, as a dev clip's may be."""
        try:
            return self.tokenizer.encode(target)
        except KeyError:
            return None


def pad_clips(clips: Sequence[Audio], device: torch.device, least_samples: int = 0) -> Tensor:
    """(clips, samples) on the device. A copy to a GPU overlaps whatever it is computing."""
    shape = len(clips), max(least_samples, *map(len, clips))
    audio = torch.zeros(shape, pin_memory=device.type == "cuda")
    for row, clip in zip(audio.numpy(), clips, strict=True):
        row[: len(clip)] = clip
    return audio.to(device, non_blocking=True)


def unpadded(outputs: Tensor, frames: Tensor) -> list[NDArray[np.float32]]:
    """Each clip's own frames of (clips, frames, channels), on the CPU."""
    return [
        clip[:count] for clip, count in zip(outputs.cpu().numpy(), frames.tolist(), strict=True)
    ]
