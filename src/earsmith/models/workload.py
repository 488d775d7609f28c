"""What an architecture may know when it chooses its defaults."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.settings.loading import Tables
from earsmith.text.languages import UNKNOWN

# The default batch shrinks until an epoch, and a whole budget, have this many steps.
EPOCH_STEPS, BUDGET_STEPS = 70, 10_000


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
    varies_sound: bool = False
    """Whether the user asks for noise, rooms or a telephone's band, which differ in each epoch."""
    gpus: int
    """Over all nodes; 0 when training on CPUs."""
    cores: int
    """Over all nodes."""
    budget_seconds: float | None
    epochs: int | None = None
    """The run's length, if the user gave it in epochs."""
    max_steps: int | None = None
    """Or in steps."""
    ranks: int = 1
    inherited: Tables = field(default_factory=dict)
    """The options of the model after --init."""
    inherited_tokens: tuple[str, ...] = ()
    """The outputs of the model after --init."""
    asked: Tables = field(default_factory=dict)
    """The user's own [model] table."""
    overrides: Tables = field(default_factory=dict)
    """All of the user's tables."""
    asked_batch_seconds: float | None = None
    language: str = UNKNOWN
    memory_bytes: float = math.inf
    """Of one rank's device."""

    def batch_seconds(
        self, most: float, clips: int, parameters: float | None = None, steps: int = BUDGET_STEPS
    ) -> int:
        """For the CPUs, or for one GPU.

        It is up to `most` seconds: less if a budget would have fewer than `steps`, or an epoch too
        few, but at least `clips` clips.
        """
        seconds = min(most, self.hours * 3600 / EPOCH_STEPS)
        if self.budget_seconds and parameters:
            pace = self.throughput(parameters) / max(self.gpus, 1)
            seconds = min(seconds, self.budget_seconds * pace / steps)
        return math.ceil(max(seconds, clips * float(np.mean(self.samples)) / SAMPLE_RATE))

    def expected_epochs(self, parameters: float, batch_seconds: float) -> float:
        """How often a Conformer of this size will hear the corpus. Infinite for an open length."""
        corpus_seconds = self.hours * 3600
        if self.budget_seconds:
            return self.budget_seconds * self.throughput(parameters) / corpus_seconds
        if self.max_steps:
            batch_seconds = self.asked_batch_seconds or batch_seconds * max(self.gpus, 1)
            return self.max_steps * batch_seconds / corpus_seconds
        return self.epochs or math.inf

    def throughput(self, parameters: float) -> float:
        """Roughly the audio seconds per second at which a Conformer of this size trains."""
        if self.gpus:
            return self.gpus * min(3_000, 1e11 / parameters)
        return float(self.cores**0.9) * 5e8 / parameters
