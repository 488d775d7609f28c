"""What the module of an architecture provides, and what it may know when it chooses defaults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import nn

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.settings.loading import Tables
from earsmith.settings.section import Section
from earsmith.text.languages import UNKNOWN
from earsmith.text.vocabulary import Tokenizer

# The default batch shrinks until an epoch, and a whole budget, have this many steps.
EPOCH_STEPS, BUDGET_STEPS = 70, 10_000
Options = TypeVar("Options", bound=Section)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The corpus, the hardware and the budget of a new run."""

    name: str
    """The model as the user named it."""
    samples: NDArray[np.int64]
    targets: pa.ChunkedArray
    hours: float
    """Of training audio. In a trial, `samples` and `targets` may be only a part of it."""
    has_noise: bool
    gpus: int
    """Over all nodes; 0 when training on CPUs."""
    cores: int
    """Over all nodes."""
    budget_seconds: float | None
    ranks: int = 1
    inherited: Tables = field(default_factory=dict)
    """The options of the model after --init."""
    inherited_tokens: tuple[str, ...] = ()
    """The outputs of the model after --init."""
    asked: Tables = field(default_factory=dict)
    """The user's own [model] table."""
    language: str = UNKNOWN
    memory_bytes: float = math.inf
    """Of one rank's device."""

    def batch_seconds(self, most: float, clips: int, parameters: float | None = None) -> int:
        """Up to `most` seconds: less if the steps would be too few, but at least `clips` clips."""
        seconds = min(most, self.hours * 3600 / EPOCH_STEPS)
        if self.budget_seconds and parameters:
            seconds = min(seconds, self.budget_seconds * self.throughput(parameters) / BUDGET_STEPS)
        return math.ceil(max(seconds, clips * float(np.mean(self.samples)) / SAMPLE_RATE))

    def throughput(self, parameters: float) -> float:
        """Roughly the audio seconds per second at which a Conformer of this size trains."""
        if self.gpus:
            return self.gpus * min(3_000, 1e11 / parameters)
        return float(self.cores**0.9) * 5e8 / parameters


@dataclass(frozen=True)
class Architecture(Generic[Options]):
    """A module in `models` offers one of these as `ARCHITECTURE`."""

    options: type[Options]
    """The keys of the [model] table. With the tokenizer, they must be enough for `build`."""
    defaults: Callable[[Workload], Tables]
    """Settings by table (model, text, batch, optimizer, schedule, augment) for the workload."""
    build: Callable[[Options, Tokenizer], nn.Module]
    """A network with fresh weights. It reads no file and uses no network connection."""
    family: str | None
    """The family that trains it. With None, the corpus decides."""
    head: tuple[str, ...] = ("head.weight", "head.bias")
    """The tensors that have one row per output, for the transfer to another vocabulary."""
    initialise: Callable[[nn.Module, str, Tokenizer], None] | None = None
    """Loads pretrained weights, given the model's name. Only rank 0 of a new run calls it."""
    fit: Callable[[Workload, Options, Tokenizer], Tables] | None = None
    """Default options that depend on the vocabulary, such as the frame rate."""
    tokenizer: Callable[[str, Options], Tokenizer | None] | None = None
    """Given a pretrained model's name, the tokenizer that fine-tuning keeps, if it has one."""
    load_as_published: Callable[[str], tuple[nn.Module, Tokenizer]] | None = None
    """A pretrained model's network and tokenizer, as its makers trained them."""
    fetch: Callable[[str, str], None] | None = None
    """Downloads a pretrained model for a language into the Hub's cache, and checks it."""
    tunes: tuple[str, ...] = ("full",)
    """The values of --tune that it takes."""
    lasting_options: tuple[str, ...] | None = None
    """The options that --init takes over, if not all. The others are chosen as for any new run."""
    epochs: int | None = None
    """The length of a run that is given none. By default it goes on while dev improves."""
