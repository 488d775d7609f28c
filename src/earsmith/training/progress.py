"""How far a run has come. With the weights and the optimiser, it is all that a run resumes from."""

from dataclasses import dataclass, field
from typing import TypedDict

from earsmith.runs.folder import RunFacts
from earsmith.runs.metrics import MetricsLine
from earsmith.runs.model import DevFigures


class DevScore(TypedDict):
    step: int
    error: float
    loss: float | None
    figures: DevFigures


@dataclass
class Progress:
    """The names are keys of the checkpoint format. A new field needs a default."""

    step: int = 0
    epoch: int = 0
    step_in_epoch: int = 0
    epochs_done: float = 0.0
    elapsed_seconds: float = 0.0
    """Over all jobs, as the ranks agreed on it."""
    audio_seconds: float = 0.0
    metrics_bytes: int = 0
    """The length of metrics.jsonl at the checkpoint. A resume drops the lines after it."""

    length: dict[str, float | None] = field(default_factory=dict)
    """The [length] table that the schedule was laid out for."""
    stage_start: float = 0.0
    """Where the schedule began anew when the run was extended, in the unit of `length`."""
    decay_step: int | None = None
    """The step at which the decay began."""
    cool_down: list[int] | None = None
    """After early stopping: the steps at which a last, short decay begins and ends."""

    loss_scale: float = 2.0**14
    """Used only in fp16."""
    sound_steps: int = 0
    """Steps since the loss scale last overflowed."""
    skipped_in_a_row: int = 0
    blank_in_a_row: int = 0

    before: DevFigures | None = None
    """When fine-tuning: the figures at step 0."""
    evaluated_step: int = 0
    best: list[DevScore] = field(default_factory=list)
    """The best evaluations, best first."""
    since_better: int = 0
    """Evaluations since dev last improved."""
    dev_losses: list[float] = field(default_factory=list)
    """Those of the last few evaluations."""
    lowest_dev_loss: float | None = None

    def includes(self, line: MetricsLine) -> bool:
        """Whether this line of the metrics had been written by now."""
        if "loss" in line or line["step"] != self.step:
            return bool(line["step"] <= self.step)
        is_evaluated = self.evaluated_step == self.step if self.step else self.before is not None
        return is_evaluated and "averaged_steps" not in line

    def run_facts(self) -> RunFacts:
        """The part that `state.json` repeats."""
        facts: RunFacts = {
            "step": self.step,
            "epochs_done": self.epochs_done,
            "elapsed_seconds": self.elapsed_seconds,
            "audio_seconds": self.audio_seconds,
            "decay_step": self.decay_step,
        }
        return facts | {"before": self.before} if self.before else facts
