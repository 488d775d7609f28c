"""What rank 0 shows and records while training: the display, the metrics, and warnings."""

import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from typing import Any

from earsmith.console import Status, duration, note, warn
from earsmith.runs.folder import Run
from earsmith.runs.metrics import MetricsLog
from earsmith.training.best import Result
from earsmith.training.loader import Batch
from earsmith.training.schedule import Schedule
from earsmith.training.step import Outcome
from earsmith.training.validation import loss_keeps_rising

# CTC output starts blank. It is a fault only if it outlasts the warm-up, or this part of the run.
BLANK_STEPS, BLANK_SHARE = 1_000, 0.25
_NAMED_CLIPS = 8
_EVALUATION_LINE_SECONDS = 20.0


class Reporter:
    def __init__(
        self, run: Run, schedule: Schedule, ranks: int, job: int, stack: ExitStack
    ) -> None:
        self._schedule, self._progress = schedule, schedule.progress
        self._tags = {"ranks": ranks, "job": job}
        self.metrics = stack.enter_context(
            closing(MetricsLog(run.metrics_file, self._progress.metrics_bytes))
        )
        self._status = stack.enter_context(Status())
        self._board = _open_board(run, schedule, stack)
        self._recent: deque[tuple[float, float, float]] = deque(maxlen=200)
        self._losses: deque[float] = deque(maxlen=50)
        self._dev, self._sample, self._noted = "", ("", ""), 0.0
        self._warned: set[str] = set()

    def step(self, batch: Batch, outcome: Outcome, rate: float, seconds: float) -> None:
        progress = self._progress
        line: dict[str, Any] = {
            "step": progress.step,
            "loss": outcome.loss,
            "audio_seconds": batch.whole.seconds,
            "clips": len(batch.whole.all_rows),
            "epoch": batch.position.epoch + 1,
            "fraction": round(self._schedule.fraction, 6),
            "learning_rate": rate,
            "gradient_norm": outcome.gradient_norm,
            "seconds": round(seconds, 5),
            "wait_seconds": round(batch.waited_seconds, 5),
            "elapsed_seconds": round(progress.elapsed_seconds, 3),
        }
        if outcome.overflowed:
            line["skipped"] = "fp16 overflow"
        elif outcome.culprits:
            line |= {"skipped": "non-finite", "skipped_clips": outcome.culprits}
            names = ", ".join(outcome.culprits[:_NAMED_CLIPS])
            more = ", and more in metrics.jsonl" * (len(outcome.culprits) > _NAMED_CLIPS)
            warn(f"Step {progress.step} is skipped: it is not finite with {names}{more}.")
        else:
            self._losses.append(outcome.loss)
        self.metrics.write(line | self._tags)
        if progress.step <= 100 or progress.step % 10 == 0:
            self._plot({key: line[key] for key in ("loss", "learning_rate", "gradient_norm")})
        fraction = self._schedule.fraction
        self._recent.append((progress.elapsed_seconds, progress.audio_seconds, fraction))
        self._check_blank()
        if self._status.due:
            self._status.show(fraction, self._line(), *self._sample_lines())

    def evaluation(self, result: Result, **more: Any) -> None:
        figures = result["figures"]
        self.metrics.write({"step": self._progress.step, **figures, **more, **self._tags})
        self._dev, self._sample = dev_summary(figures), result["sample"]
        if more:
            return
        self._plot({key: value for key, value in figures.items() if key != "dev_clips"})
        if time.monotonic() - self._noted >= _EVALUATION_LINE_SECONDS or self._schedule.is_over:
            self._noted = time.monotonic()
            note("\n".join([self._line(), *self._sample_lines()]))
        if loss_keeps_rising(self._progress):
            self._warn_once(
                "The dev loss keeps rising: the model is learning the training clips by heart. "
                "The best model is kept. More data, augmentation or dropout would help."
            )

    def _check_blank(self) -> None:
        progress, settings = self._progress, self._schedule.settings
        streak = progress.blank_in_a_row
        share = self._schedule.fraction * streak / progress.step
        if streak > max(BLANK_STEPS, settings.schedule.warmup_steps) or (
            share >= BLANK_SHARE and streak >= 5
        ):
            self._warn_once(
                "The model's output stays blank. Unless the run is simply very short, check "
                f"optimizer.learning_rate (now {settings.optimizer.learning_rate:g}), and that "
                "the transcripts belong to their audio."
            )

    def _line(self) -> str:
        progress = self._progress
        parts = [f"step {progress.step:,}", f"epoch {progress.epochs_done:.1f}"]
        if self._losses:
            parts.append(f"loss {sum(self._losses) / len(self._losses):.3f}")
        parts += filter(None, [self._dev])
        if len(self._recent) > 1:
            seconds, audio, fraction = (
                b - a for a, b in zip(self._recent[0], self._recent[-1], strict=True)
            )
            left = (1 - self._recent[-1][2]) * seconds / max(fraction, 1e-12)
            parts += [f"{audio / max(seconds, 1e-9):,.0f} audio s/s", f"{duration(left)} left"]
        return "  ".join(parts)

    def _sample_lines(self) -> list[str]:
        said, heard = self._sample
        return [f"  said:  {said[:200]}", f"  heard: {heard[:200]}"] if said else []

    def _plot(self, values: dict[str, float | None]) -> None:
        for name, value in values.items() if self._board else ():
            if value is not None:
                tag = name.replace("dev_", "dev/") if name.startswith("dev_") else f"train/{name}"
                with suppress(OSError):
                    self._board.add_scalar(tag, value, self._progress.step)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def dev_summary(figures: dict[str, Any]) -> str:
    if "dev_accuracy" in figures:
        return f"dev accuracy {figures['dev_accuracy']:.1%}"
    return f"dev WER {figures['dev_wer']:.1%}, CER {figures['dev_cer']:.1%}"


def _open_board(run: Run, schedule: Schedule, stack: ExitStack) -> Any:
    if not schedule.settings.execution.tensorboard or find_spec("tensorboard") is None:
        return None
    from torch.utils.tensorboard import SummaryWriter

    # An absolute path, since TensorBoard takes a name with :// in it for an address.
    folder = (run.logs / "tensorboard").absolute()
    board = SummaryWriter(str(folder), purge_step=schedule.progress.step + 1, flush_secs=10)
    stack.callback(_close_quietly, board)
    return board


def _close_quietly(board: Any) -> None:
    with suppress(OSError):
        board.close()
