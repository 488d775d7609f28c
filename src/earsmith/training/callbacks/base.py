"""Callbacks and their events. An event is plain data, so that it can cross to another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from earsmith.errors import UserError
from earsmith.launch.local import EventHandler
from earsmith.runs.model import DevFigures


@dataclass(frozen=True, kw_only=True)
class StepEvent:
    step: int
    """Counted from 1, over all of the run's jobs."""
    loss: float
    """Mean loss per target token. A classifier has one token per clip."""
    audio_seconds: float
    clips: int
    epoch: int
    """Counted from 1."""
    fraction: float
    """How much of the run is done, from 0 to 1."""
    learning_rate: float
    gradient_norm: float
    seconds: float
    wait_seconds: float
    """The part of `seconds` that was spent waiting for audio."""
    elapsed_seconds: float
    figures: dict[str, float]
    """The model's own figures, per target token."""
    skipped: str | None
    """Why the weights were not updated, if they were not."""
    skipped_clips: list[str]


@dataclass(frozen=True, kw_only=True)
class EvaluationEvent:
    step: int
    error: float
    """What chooses the best weights: the headline error rate, or 1 less the accuracy."""
    figures: DevFigures
    references: list[str]
    hypotheses: list[str]
    is_best: bool
    """Whether these weights are now the run's model."""
    stops_early: bool
    """Whether this evaluation used up `length.patience`."""
    averaged_steps: list[int]
    """Empty, except in the last evaluation, which is of the mean of these steps' weights."""


@dataclass(frozen=True, kw_only=True)
class CheckpointEvent:
    step: int
    path: str


class Callback:
    """Subclass this and give it to `train(callbacks=...)`. Return True to pause the run."""

    def on_step(self, event: StepEvent) -> bool | None:
        """Called after each step."""
        return None

    def on_evaluation(self, event: EvaluationEvent) -> bool | None:
        """Called after each evaluation on dev, once the run's model is up to date."""
        return None

    def on_checkpoint(self, event: CheckpointEvent) -> bool | None:
        """Called once a checkpoint is whole and on disk."""
        return None


class TrainerCallback(Callback):
    """One of earsmith's own, which runs in a rank and may act on the model and the run."""

    def between_steps(self) -> None:
        """Called before each step, and once more after the last."""

    def before_checkpoint(self) -> None:
        """The last moment to update the `Progress` that the checkpoint holds."""

    def after_last_step(self) -> None:
        """Called once the run has reached its length, and its last checkpoint is written."""


class CallbackList(TrainerCallback):
    """Passes each call on to its callbacks, in the order in which they were added."""

    def __init__(self) -> None:
        self._callbacks: list[TrainerCallback] = []

    def add(self, *callbacks: TrainerCallback) -> None:
        self._callbacks += callbacks

    def on_step(self, event: StepEvent) -> None:
        for callback in self._callbacks:
            callback.on_step(event)

    def on_evaluation(self, event: EvaluationEvent) -> None:
        for callback in self._callbacks:
            callback.on_evaluation(event)

    def on_checkpoint(self, event: CheckpointEvent) -> None:
        for callback in self._callbacks:
            callback.on_checkpoint(event)

    def between_steps(self) -> None:
        for callback in self._callbacks:
            callback.between_steps()

    def before_checkpoint(self) -> None:
        for callback in self._callbacks:
            callback.before_checkpoint()

    def after_last_step(self) -> None:
        for callback in self._callbacks:
            callback.after_last_step()


_EVENTS = {"on_step": StepEvent, "on_evaluation": EvaluationEvent, "on_checkpoint": CheckpointEvent}


def event_handler(callbacks: Sequence[Callback]) -> EventHandler | None:
    """What gives each event to the user's callbacks. None if there are none."""
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise UserError(
                f"callbacks holds {callback!r}. Give instances of a subclass of earsmith.Callback."
            )

    def on_event(method: str, fields: Any) -> bool:
        event = _EVENTS[method](**fields)
        answers = [getattr(callback, method)(event) for callback in callbacks]
        return any(answers)

    return on_event if callbacks else None
