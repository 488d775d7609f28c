"""What rank 0 records and shows while training: metrics, the display and warnings."""

import time
from collections import deque
from contextlib import ExitStack, closing
from itertools import pairwise

from earsmith.console import Status, duration, note, warn
from earsmith.runs.metrics import MetricsLog
from earsmith.scoring.metric import describe_rates, rates_in
from earsmith.training.callbacks.base import EvaluationEvent, StepEvent, TrainerCallback
from earsmith.training.callbacks.evaluation import RECENT_LOSSES
from earsmith.training.job import Job
from earsmith.training.pace import PaceMeter
from earsmith.training.progress import Progress
from earsmith.training.schedule import Schedule

# A new model's output is blank, often for half of a short run, while its loss falls. The loss is
# judged only after this many blank steps, or after this share of the run.
BLANK_STEPS, BLANK_SHARE = 1_000, 0.5
# Over fewer losses than the least, noise hides a fall. The most bounds how slow a fall may be.
_LEAST_LOSSES, _MOST_LOSSES, _JUDGE_EVERY_STEPS = 300, 2_000, 50
# On AN4, from the third quarter of the blank steps to the last, a stuck loss fell by about 1%, and
# that of a model about to write by 2.6% or more.
_LEAST_FALL = 0.02
_NAMED_CLIPS = 8
_EVALUATION_LINE_SECONDS = 20.0


class MetricsWriter(TrainerCallback):
    """Writes `metrics.jsonl`."""

    def __init__(self, job: Job, progress: Progress) -> None:
        self._progress, self._tags = (
            progress,
            {"ranks": job.group.size, "job": job.run.state()["job"]},
        )
        log = MetricsLog(job.run.metrics_file, progress.metrics_bytes)
        self._log = job.cleanup.enter_context(closing(log))

    def on_step(self, event: StepEvent) -> None:
        self._log.write(
            {
                "step": event.step,
                "loss": event.loss,
                **event.figures,
                "audio_seconds": event.audio_seconds,
                "clips": event.clips,
                "epoch": event.epoch,
                "fraction": round(event.fraction, 6),
                "learning_rate": event.learning_rate,
                "gradient_norm": event.gradient_norm,
                "seconds": round(event.seconds, 5),
                "wait_seconds": round(event.wait_seconds, 5),
                "elapsed_seconds": round(event.elapsed_seconds, 3),
                **({"skipped": event.skipped} if event.skipped else {}),
                **({"skipped_clips": event.skipped_clips} if event.skipped_clips else {}),
                **self._tags,
            }
        )

    def on_evaluation(self, event: EvaluationEvent) -> None:
        averaged = {"averaged_steps": event.averaged_steps} if event.averaged_steps else {}
        self._log.write({"step": event.step, **event.figures, **averaged, **self._tags})

    def before_checkpoint(self) -> None:
        self._progress.metrics_bytes = self._log.sync()


class Display(TrainerCallback):
    """The progress line, and one dev clip to show how the model is doing."""

    def __init__(self, schedule: Schedule, meter: PaceMeter, cleanup: ExitStack) -> None:
        self._schedule, self._progress, self._meter = schedule, schedule.progress, meter
        self._status = cleanup.enter_context(Status())
        self._recent_losses: deque[float] = deque(maxlen=50)
        self._dev_rates, self._sample_lines, self._last_noted = "", list[str](), 0.0

    def on_step(self, event: StepEvent) -> None:
        self._meter.add(event)
        if not event.skipped:
            self._recent_losses.append(event.loss)
        if self._status.due:
            self._status.show(event.fraction, self._line(), *self._sample_lines)

    def on_evaluation(self, event: EvaluationEvent) -> None:
        if event.averaged_steps:
            return
        self._dev_rates = f"dev {describe_rates(rates_in(event.figures, 'dev_'))}"
        shown = max((clip for clip, text in enumerate(event.references) if text), default=-1)
        self._sample_lines = [
            f"  said:  {event.references[shown][:200]}",
            f"  heard: {event.hypotheses[shown][:200]}",
        ]
        if event.stops_early:
            evaluations = self._progress.since_better
            note(f"Dev has not improved in {evaluations} evaluations: stopping early.")
        now = time.monotonic()
        if now - self._last_noted >= _EVALUATION_LINE_SECONDS or self._schedule.is_over:
            self._last_noted = now
            note("\n".join([self._line(), *self._sample_lines]))

    def _line(self) -> str:
        parts = [f"step {self._progress.step:,}", f"epoch {self._progress.epochs_done:.1f}"]
        if losses := self._recent_losses:
            parts.append(f"loss {sum(losses) / len(losses):.3f}")
        parts += filter(None, [self._dev_rates])
        if pace := self._meter.pace():
            throughput, left = pace
            parts += [f"{throughput:,.0f} audio s/s", f"{duration(left)} left"]
        return "  ".join(parts)


class Warnings(TrainerCallback):
    """Names skipped steps, and the signs that a run is going wrong."""

    def __init__(self, schedule: Schedule) -> None:
        self._settings, self._progress = schedule.settings, schedule.progress
        self._given: set[str] = set()
        self._blank_losses: deque[float] = deque(maxlen=_MOST_LOSSES)
        self._stuck_message = (
            "The model's output stays blank, and its loss has stopped falling. Check "
            f"optimizer.learning_rate (now {self._settings.optimizer.learning_rate:g}), and that "
            "the transcripts belong to their audio."
        )

    def on_step(self, event: StepEvent) -> None:
        if clips := event.skipped_clips:
            names = ", ".join(clips[:_NAMED_CLIPS])
            more = ", and more in metrics.jsonl" * (len(clips) > _NAMED_CLIPS)
            warn(f"Step {event.step} is skipped: it is not finite with {names}{more}.")
        if not self._progress.blank_in_a_row:
            self._blank_losses.clear()
        elif not event.skipped:
            self._blank_losses.append(event.loss)
        if event.step % _JUDGE_EVERY_STEPS == 0 and self._is_stuck(event):
            self._warn_once(self._stuck_message)

    def after_last_step(self) -> None:
        was_blank = self._progress.blank_in_a_row > BLANK_SHARE * self._progress.step
        if was_blank and self._stuck_message not in self._given:
            warn(
                "The run ended before the model began to write. Train for longer, or check "
                f"optimizer.learning_rate (now {self._settings.optimizer.learning_rate:g})."
            )

    def on_evaluation(self, event: EvaluationEvent) -> None:
        if not event.averaged_steps and loss_keeps_rising(self._progress):
            self._warn_once(
                "The dev loss keeps rising: the model is learning the training clips by heart. "
                "The best model is kept. More data, augmentation or dropout would help."
            )

    def _is_stuck(self, event: StepEvent) -> bool:
        blank_steps, losses = self._progress.blank_in_a_row, list(self._blank_losses)
        is_late = blank_steps > max(BLANK_STEPS, self._settings.schedule.warmup_steps) or (
            event.fraction * blank_steps / event.step >= BLANK_SHARE
        )
        if not is_late or len(losses) < _LEAST_LOSSES:
            return False
        quarter = len(losses) // 4
        return sum(losses[-quarter:]) > (1 - _LEAST_FALL) * sum(losses[-2 * quarter : -quarter])

    def _warn_once(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            warn(message)


def loss_keeps_rising(progress: Progress) -> bool:
    losses, lowest = progress.dev_losses, progress.lowest_dev_loss
    # While the error still falls, a rising loss means only that the model grows more confident.
    if len(losses) < RECENT_LOSSES or lowest is None or progress.since_better < RECENT_LOSSES - 1:
        return False
    is_steady = all(earlier < later for earlier, later in pairwise(losses))
    has_turned = is_steady and losses[0] <= 1.02 * lowest and losses[-1] > 1.1 * lowest
    return has_turned or min(losses) > 1.3 * lowest + 0.05
