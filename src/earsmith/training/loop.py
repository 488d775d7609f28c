"""The training loop. Every rank runs it, and takes every branch together with the others."""

from dataclasses import dataclass
from typing import Any

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.files import remove
from earsmith.models.saved import TorchBackend
from earsmith.parallel.process_group import ProcessGroup
from earsmith.runs.folder import Run
from earsmith.training import forecast
from earsmith.training.best import Result, Shelf, rank_of
from earsmith.training.checkpoints import save_checkpoint
from earsmith.training.loader import Loader
from earsmith.training.memory import peak_bytes
from earsmith.training.pacing import Pacer
from earsmith.training.progress import Progress
from earsmith.training.reporter import Reporter
from earsmith.training.schedule import Schedule
from earsmith.training.setup import Setup
from earsmith.training.step import Stepper
from earsmith.training.validation import evaluate_dev, take_in

MAX_SKIPPED_IN_A_ROW = 10
# The first steps fill caches and compile kernels, so a forecast leaves them out.
FORECAST_STEPS, FORECAST_SECONDS, FORECAST_LEAST_STEPS = 20, 30.0, 3
TRIAL_SECONDS = 8.0


@dataclass
class Trainer:
    run: Run
    setup: Setup
    group: ProcessGroup
    progress: Progress
    schedule: Schedule
    loader: Loader
    stepper: Stepper
    backend: TorchBackend
    pacer: Pacer
    reporter: Reporter | None
    """Rank 0 alone has a reporter and a shelf."""
    shelf: Shelf | None
    saved_step: int | None

    def __post_init__(self) -> None:
        self._first_step = self.progress.step

    def train(self) -> str | None:
        """Returns why the run paused, or None once it is finished."""
        timings: list[tuple[float, float]] | None = []
        wants_save = False
        with self.pacer.aside():
            self._poll()
        while not self.pacer.reason:
            if self._is_evaluation_due():
                self._evaluate()
            elif self.schedule.is_over:
                self._save()
                self._choose_model()
                return self.pacer.reason
            else:
                if wants_save:
                    self._save()
                wants_save, timing = self._step()
                if timings is not None:
                    timings.append(timing)
                    if _are_enough(timings, 0) or self.schedule.is_over or self.pacer.reason:
                        self._tell(self._forecast(timings, 1.0))
                        timings = None
        self._save()
        return self.pacer.reason

    def trial(self, scale: float) -> dict[str, Any]:
        self.loader.as_in_later_epochs(scale)
        timings = [self._step()[1]]
        while not _are_enough(timings, TRIAL_SECONDS) and not self.pacer.reason:
            timings.append(self._step()[1])
        self.progress.step, self.progress.epochs_done, self.progress.elapsed_seconds = 0, 0, 0
        return self._forecast(timings, scale)

    def _step(self) -> tuple[bool, tuple[float, float]]:
        """Returns whether a checkpoint is due, and the step's audio seconds and seconds."""
        progress, batch, rate = self.progress, next(self.loader), self.schedule.next_rate()
        self.stepper.accumulate(batch, progress)
        outcome = self.stepper.update(batch, progress, rate, self.pacer.votes())
        is_time_to_save, seconds = self.pacer.count(outcome.votes)

        epoch, index, steps = batch.position
        progress.step += 1
        progress.epoch, progress.step_in_epoch = epoch + (index + 1) // steps, (index + 1) % steps
        progress.epochs_done = epoch + (index + 1) / steps
        progress.elapsed_seconds += seconds
        progress.audio_seconds += batch.whole.seconds
        progress.blank_in_a_row = progress.blank_in_a_row + 1 if outcome.is_blank else 0
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if outcome.culprits else 0
        if self.reporter:
            self.reporter.step(batch, outcome, rate, seconds)
        if progress.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise UserError(
                f"The loss or its gradient was not finite in {MAX_SKIPPED_IN_A_ROW} steps in a "
                f"row, up to step {progress.step}. Try --set execution.precision=fp32, or start "
                "a new run with a lower optimizer.learning_rate or a longer schedule.warmup_steps."
            )
        every = self.setup.settings.checkpoint.every_steps
        is_due = is_time_to_save or bool(every and progress.step % every == 0)
        return is_due and not outcome.culprits, (batch.whole.seconds, seconds)

    def _poll(self) -> None:
        self.pacer.count(self.group.sum(*self.pacer.stop_votes()))

    def _is_evaluation_due(self) -> bool:
        progress, every = self.progress, self.setup.settings.evaluation.every_steps
        is_due = progress.step % every == 0 or self.schedule.is_over
        return is_due and progress.evaluated_step < progress.step and len(self.setup.dev) > 0

    def _score(self) -> Result | None:
        with self.pacer.aside():
            seconds = min(self.stepper.micro_seconds * 2, 400)
            result = evaluate_dev(
                self.backend, self.setup.dev, self.group, seconds, self.pacer.wants_stop
            )
        if result is None:
            self._poll()
        return result

    def _evaluate(self) -> None:
        """One that is interrupted is due again when the run continues."""
        progress, settings = self.progress, self.setup.settings
        if (result := self._score()) is None:
            return
        take_in(progress, result, settings.evaluation.average)
        self.saved_step = None
        if 0 < settings.length.patience <= progress.since_better and not progress.cool_down:
            self.schedule.stop_early()
            if self.reporter:
                note(
                    f"Dev has not improved in {progress.since_better} evaluations: stopping early."
                )
        if self.reporter and self.shelf:
            self.reporter.evaluation(result)
            with self.pacer.aside():
                self.shelf.keep(self.stepper.network.state_dict(), progress.step, progress.best)
                if progress.best[0]["step"] == progress.step:
                    self.shelf.note_heard([progress.step], result["heard"])

    def _save(self) -> None:
        progress, network = self.progress, self.stepper.network
        if self.reporter and self.shelf and self.saved_step != progress.step:
            with self.pacer.aside(saving=True):
                progress.metrics_bytes = self.reporter.metrics.settled_length()
                keep = self.setup.settings.checkpoint.keep
                save_checkpoint(self.run, network, self.stepper.optimizer, progress, keep)
                self.run.record("running", "training", **self.facts())
                if progress.step > self._first_step:
                    remove(self.run.chain.tries_file)
                if not progress.best and progress.step:
                    self.shelf.publish(network.state_dict(), [progress.step], {})
        self.saved_step = progress.step

    def _choose_model(self) -> None:
        """The mean of the best weights if it is no worse on dev, or else the best alone."""
        best, network = self.progress.best, self.stepper.network
        steps = sorted(result["step"] for result in best)
        mean = self.shelf.mean(steps) if self.shelf and len(best) > 1 else None
        result = None
        if self.group.sum(mean is not None)[0]:
            if mean:
                network.load_state_dict(mean)
            self.group.copy_from_first(network.state_dict().values())
            result = self._score()
        if not self.shelf or not self.reporter:
            return
        if result:
            self.reporter.evaluation(result, averaged_steps=steps)
        if mean and result and rank_of(result)[0] <= rank_of(best[0])[0]:
            self.shelf.publish(mean, steps, result["figures"])
            self.shelf.note_heard(steps, result["heard"])
        elif best:
            self.shelf.publish_kept(best[0])
        else:
            self.shelf.publish(network.state_dict(), [self.progress.step], {})

    def facts(self) -> dict[str, Any]:
        names = ("step", "epochs_done", "elapsed_seconds", "audio_seconds", "decay_step")
        return {name: getattr(self.progress, name) for name in names}

    def _forecast(self, timings: list[tuple[float, float]], scale: float) -> dict[str, Any]:
        audio, seconds = map(sum, zip(*timings[len(timings) // 3 :], strict=True))
        parameters = list(self.stepper.network.parameters())
        found = forecast.forecast(
            self.setup.settings,
            audio / seconds,
            scale * self.setup.train.seconds,
            sum(audio for audio, _ in timings) / len(timings),
            sum(parameter.numel() for parameter in parameters),
            1 - self.schedule.fraction,
        )
        state = [value for one in self.stepper.optimizer.state.values() for value in one.values()]
        found["checkpoint_bytes"] = sum(t.nbytes for t in (*parameters, *state) if t is not None)
        return found | {"peak_memory_bytes": peak_bytes(self.group.device)}

    def _tell(self, found: dict[str, Any]) -> None:
        if self.reporter:
            note(forecast.described(found, self.setup.settings.execution.time_limit))


def _are_enough(timings: list[tuple[float, float]], least_seconds: float) -> bool:
    seconds = sum(seconds for _, seconds in timings)
    if seconds >= FORECAST_SECONDS:
        return len(timings) >= FORECAST_LEAST_STEPS
    return len(timings) >= FORECAST_STEPS and seconds >= least_seconds
