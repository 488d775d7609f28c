"""Callbacks and their events. An event is plain data, so that it can cross to another process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from earsmith.errors import UserError
from earsmith.launch.local import EventHandler
from earsmith.runs.model import DevFigures


@dataclass(frozen=True, kw_only=True)
class StepEvent:
    """What `Callback.on_step` is told about one training step."""

    step: int
    """The step's number, counted from 1 over all of the run's jobs."""
    loss: float
    """Mean loss per target token. A classifier has one token per clip."""
    audio_seconds: float
    """Seconds of audio in the step's batch, over all ranks."""
    clips: int
    """How many clips the batch had, over all ranks."""
    epoch: int
    """The epoch that the step belongs to, counted from 1."""
    fraction: float
    """How much of the run is done, from 0 to 1."""
    learning_rate: float
    """The learning rate of this step."""
    gradient_norm: float
    """The norm of the gradient, before clipping."""
    seconds: float
    """How long the step took, including any evaluation or checkpoint just before it."""
    wait_seconds: float
    """The part of `seconds` that was spent waiting for audio."""
    elapsed_seconds: float
    """The sum of `seconds` over all of the run's steps, which is what a budget counts."""
    figures: dict[str, float]
    """The model's own figures, per target token. A CTC model has `emitted`, which counts the frames
    whose likeliest output is not the blank."""
    skipped: str | None
    """Why the weights were not updated (`non-finite` or `fp16 overflow`), or None if they were."""
    skipped_clips: list[str]
    """After a `non-finite` step, the clips whose loss was not finite, or all of the batch's if only
    the gradient was not. Otherwise it is empty."""


@dataclass(frozen=True, kw_only=True)
class EvaluationEvent:
    """What `Callback.on_evaluation` is told about one evaluation on dev."""

    step: int
    """The step after which it took place. Fine-tuning also evaluates its start, as step 0."""
    error: float
    """The fraction that chooses the best weights: the WER, the CER for a script without spaces, or
    1 minus a classifier's accuracy."""
    figures: DevFigures
    """A dictionary of `dev_loss`, `dev_clips` and each rate, such as `dev_wer`."""
    references: list[str]
    """What was said in each evaluated clip, in the form in which it was scored."""
    hypotheses: list[str]
    """What the model wrote for each of those clips, in the same form and order."""
    is_best: bool
    """Whether these weights are now the run's model."""
    stops_early: bool
    """Whether this evaluation used up `length.patience`."""
    averaged_steps: list[int]
    """The steps whose weights were averaged, if this is the final evaluation of their mean.
    Otherwise it is empty."""


@dataclass(frozen=True, kw_only=True)
class CheckpointEvent:
    """What `Callback.on_checkpoint` is told about a checkpoint that has been saved."""

    step: int
    """The last step that the checkpoint includes. Training may be some steps further by now."""
    path: str
    """Where the checkpoint lies. It is deleted once `checkpoint.keep` newer ones exist."""


class Callback:
    """Follows a run's steps, evaluations and checkpoints, and can pause it.

    Subclass it, override the methods that you need, and give an instance to `train(callbacks=...)`.
    A method that returns True pauses the run.
    """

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
