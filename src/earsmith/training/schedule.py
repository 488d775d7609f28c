"""The learning rate, which warms up, holds and decays, and the end of a run."""

from dataclasses import dataclass

from earsmith.settings.run import LengthSettings, Settings
from earsmith.training.progress import Progress

FINAL_FACTOR = 0.02
# Under a budget the steps are not known beforehand, so the warm-up also ends by the clock.
BUDGET_WARMUP_SHARE = 0.2
COOL_DOWN_SHARE = 0.1


@dataclass(frozen=True)
class Schedule:
    settings: Settings
    progress: Progress

    def adapt_to_length(self) -> None:
        """If the length has changed, a run that had begun to decay goes back to the held rate."""
        progress, length = self.progress, self.settings.length.model_dump()
        if progress.length and progress.length != length:
            progress.cool_down, progress.since_better = None, 0
            if {**progress.length, "patience": 0} != {**length, "patience": 0}:
                progress.stage_start = 0.0
                if progress.decay_step is not None or self._decay_factor() < 1:
                    progress.stage_start = _position(progress, self.settings.length)[0]
                progress.decay_step = None
        progress.length = length

    @property
    def fraction(self) -> float:
        done, total = _position(self.progress, self.settings.length)
        return min(done / total, 1.0)

    @property
    def is_over(self) -> bool:
        cool_down = self.progress.cool_down
        return self.fraction >= 1 or bool(cool_down and self.progress.step >= cool_down[1])

    def next_rate(self) -> float:
        progress, settings = self.progress, self.settings
        warmup = (progress.step + 1) / max(settings.schedule.warmup_steps, 1)
        if settings.length.budget:
            warmup = max(warmup, self.fraction / BUDGET_WARMUP_SHARE)
        factor = self._decay_factor()
        if progress.cool_down:
            first, last = progress.cool_down
            factor *= (last - progress.step) / (last - first + 1)
        if factor < 1 and progress.decay_step is None:
            progress.decay_step = progress.step + 1
        return settings.optimizer.learning_rate * min(warmup, 1) * max(factor, FINAL_FACTOR)

    def stop_early(self) -> None:
        """Weights from a held rate are noisy, so a short decay comes first."""
        step = self.progress.step
        self.progress.cool_down = [step, step + int(COOL_DOWN_SHARE * step)]

    def _decay_factor(self) -> float:
        done, total = _position(self.progress, self.settings.length)
        span = self.settings.schedule.decay * (total - self.progress.stage_start)
        return min((total - done) / span, 1.0) if span > 0 else 1.0


def _position(progress: Progress, length: LengthSettings) -> tuple[float, float]:
    """How much is done, and how much there is in all, in the unit that the length is given in."""
    if length.budget:
        return progress.elapsed_seconds, length.budget
    if length.max_steps:
        return progress.step, length.max_steps
    return progress.epochs_done, length.epochs or 1
