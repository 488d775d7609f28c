"""How far a run has come. A checkpoint holds this, the weights and the optimiser, and no more."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0
    step_in_epoch: int = 0
    epochs_done: float = 0.0
    elapsed_seconds: float = 0.0
    """Over all jobs, as the ranks agreed on it."""
    audio_seconds: float = 0.0
    metrics_bytes: int = 0

    length: dict[str, Any] = field(default_factory=dict)
    """The [length] table that the schedule was laid out for."""
    stage_start: float = 0.0
    """Where the schedule began anew when the run was extended, in the unit of `length`."""
    decay_step: int | None = None
    """The step at which the decay began."""
    cool_down: list[int] | None = None
    """After early stopping: the steps at which a last, short decay begins and ends."""

    loss_scale: float = 2.0**14
    """For fp16 only, with the count of steps since it last overflowed."""
    sound_steps: int = 0
    skipped_in_a_row: int = 0
    blank_in_a_row: int = 0

    evaluated_step: int = 0
    best: list[dict[str, Any]] = field(default_factory=list)
    """The best evaluations, best first: step, error, loss and the figures to show."""
    since_better: int = 0
    dev_losses: list[float] = field(default_factory=list)
    """The last few."""
    lowest_dev_loss: float | None = None
