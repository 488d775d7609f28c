"""The bridge from the trainer to a user's callbacks, which may be in another process."""

from dataclasses import asdict, dataclass

from earsmith.launch.local import EventHandler
from earsmith.training.callbacks.base import (
    CheckpointEvent,
    EvaluationEvent,
    StepEvent,
    TrainerCallback,
)
from earsmith.training.schedule import Schedule
from earsmith.training.stop_policy import StopPolicy


@dataclass(frozen=True)
class UserCallbacks(TrainerCallback):
    on_event: EventHandler
    schedule: Schedule
    stop_policy: StopPolicy

    def on_step(self, event: StepEvent) -> None:
        self._send("on_step", event)

    def on_evaluation(self, event: EvaluationEvent) -> None:
        self._send("on_evaluation", event)

    def on_checkpoint(self, event: CheckpointEvent) -> None:
        self._send("on_checkpoint", event)

    def _send(self, method: str, event: StepEvent | EvaluationEvent | CheckpointEvent) -> None:
        # A run that has reached its length finishes, whatever the answer is.
        if self.on_event(method, asdict(event)) and not self.schedule.is_over:
            self.stop_policy.request_pause()
