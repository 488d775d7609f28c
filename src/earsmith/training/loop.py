"""The training loop. Every rank runs it, and takes every branch together with the others."""

from dataclasses import dataclass
from typing import cast

from earsmith.errors import UserError
from earsmith.launch.request import TrainResult
from earsmith.training.callbacks.base import CallbackList, StepEvent
from earsmith.training.checkpoints import Checkpointer
from earsmith.training.forecast import Forecaster, describe_forecast
from earsmith.training.loader import LoadedStep, Loader
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress
from earsmith.training.schedule import Schedule
from earsmith.training.step import Stepper, StepResult
from earsmith.training.stop_policy import StopPolicy
from earsmith.training.teacher import Teacher

MAX_SKIPPED_IN_A_ROW = 10
TRIAL_SECONDS = 8.0


@dataclass(kw_only=True)
class Trainer:
    plan: RunPlan
    progress: Progress
    schedule: Schedule
    loader: Loader
    stepper: Stepper
    stop_policy: StopPolicy
    checkpointer: Checkpointer
    forecaster: Forecaster
    callbacks: CallbackList
    teacher: Teacher | None = None

    def train(self) -> str | None:
        """Returns why the run paused, or None once it is finished."""
        stop_policy, is_checkpoint_due = self.stop_policy, False
        stop_policy.poll()
        while not stop_policy.reason:
            self.callbacks.between_steps()
            if stop_policy.reason or self.schedule.is_over:
                break
            if is_checkpoint_due:
                self.checkpointer.save(in_background=True)
            self.checkpointer.poll()
            if stop_policy.poll_for_request():
                break
            step = self._step()
            is_checkpoint_due = self._is_checkpoint_due(step)
        self.checkpointer.save(in_background=False)
        if not stop_policy.reason:
            self.callbacks.after_last_step()
        return stop_policy.reason

    def trial(self) -> TrainResult:
        """Time a few steps, and forecast the whole run."""
        self.loader.fill_cache()
        while not (self.forecaster.has_enough(TRIAL_SECONDS) or self.stop_policy.reason):
            self.forecaster.add(self._step())
        forecast = self.forecaster.forecast(fraction_left=1.0)
        summary = describe_forecast(forecast, self.plan.settings.execution.time_limit)
        return cast(TrainResult, {"state": "trial", **forecast, "summary": summary})

    def _step(self) -> StepEvent:
        loaded, learning_rate = next(self.loader), self.schedule.next_rate()
        if self.teacher:
            loaded = self.teacher.with_targets(loaded)
        self.stepper.accumulate(loaded, self.progress)
        result = self.stepper.update(loaded, self.progress, learning_rate, self.stop_policy.votes())
        seconds = self.stop_policy.count_votes(result.votes)
        self._advance(loaded, result, seconds)
        event = StepEvent(
            step=self.progress.step,
            loss=result.loss,
            audio_seconds=loaded.examples.seconds,
            clips=int(loaded.examples.counts.sum()),
            epoch=loaded.position.epoch + 1,
            fraction=self.schedule.fraction,
            learning_rate=learning_rate,
            gradient_norm=result.gradient_norm,
            seconds=seconds,
            wait_seconds=loaded.wait_seconds,
            elapsed_seconds=self.progress.elapsed_seconds,
            figures=result.figures,
            skipped=result.skipped,
            skipped_clips=result.non_finite_clips,
        )
        self.callbacks.on_step(event)
        if self.progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise UserError(
                f"The loss or its gradient was not finite in {MAX_SKIPPED_IN_A_ROW} steps in a "
                f"row, up to step {event.step}. Try --set execution.precision=fp32, or start "
                "a new run with a lower optimizer.learning_rate or a longer schedule.warmup_steps."
            )
        return event

    def _advance(self, loaded: LoadedStep, result: StepResult, seconds: float) -> None:
        progress, (epoch, index, steps) = self.progress, loaded.position
        progress.step += 1
        progress.epoch, progress.step_in_epoch = epoch + (index + 1) // steps, (index + 1) % steps
        progress.epochs_done = epoch + (index + 1) / steps
        progress.elapsed_seconds += seconds
        progress.audio_seconds += loaded.examples.seconds
        is_blank = self.stepper.model.writes_nothing(result.figures)
        progress.blank_in_a_row = progress.blank_in_a_row + 1 if is_blank else 0
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if result.non_finite_clips else 0

    def _is_checkpoint_due(self, step: StepEvent) -> bool:
        """Never after a step that was not finite, so that a good checkpoint is not pushed out."""
        every = self.plan.settings.checkpoint.every_steps
        is_due = self.stop_policy.is_time_to_save or bool(every and step.step % every == 0)
        return is_due and not step.skipped_clips
