"""All the settings of a run. Those defined here may change from one job to the next."""

import re
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from earsmith.settings.data import DataSettings
from earsmith.settings.recipe import (
    AugmentSettings,
    BatchSettings,
    ModelSettings,
    OptimizerSettings,
    ScheduleSettings,
    TextSettings,
)
from earsmith.settings.section import Section

RECIPE_TABLES = ("seed", "data", "model", "text", "batch", "optimizer", "schedule", "augment")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _seconds(value: object) -> object:
    """`90s`, `10m`, `1h30m`, `2d`, or a scheduler's `[D-]H:MM:SS`. A bare number is seconds."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        return sum(
            int(n or 0) * unit
            for n, unit in zip(found.groups(), (86_400, 3600, 60, 1), strict=True)
        )
    part = r"(\d+(?:\.\d+)?) ?(s|m|h|d)(?:ec|in)? ?"
    if re.fullmatch(f"(?:{part})+", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(part, text))
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    raise ValueError("give a time such as 90s, 10m, 1h30m, 2d or 24:00:00")


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]


class LengthSettings(Section):
    epochs: PositiveInt | None = None
    """Passes over the training clips."""
    max_steps: PositiveInt | None = None
    """Steps in all."""
    budget: Seconds | None = None
    """Time for the whole training, over all its jobs."""
    patience: NonNegativeInt = 0
    """Stop after this many evaluations without a better dev result; 0 never does."""

    @model_validator(mode="after")
    def _one_length(self) -> "LengthSettings":
        if sum(value is not None for value in (self.epochs, self.max_steps, self.budget)) > 1:
            raise ValueError("give only one of --epochs, --max-steps and --budget")
        return self


class EvaluationSettings(Section):
    every_steps: PositiveInt = 1000
    """Steps between two evaluations on dev. Default: so that they take under 5% of the run."""
    average: PositiveInt = 5
    """The final model is the mean of this many best ones, if that is no worse on dev."""
    lm: str | None = None
    """An ARPA language model, to tune and score on dev when training ends."""
    report: bool = True
    """Write report.html when training ends."""


class CheckpointSettings(Section):
    every: Seconds = 600.0
    """Time between two checkpoints."""
    every_steps: PositiveInt | None = None
    """Steps between two checkpoints, besides those by time."""
    keep: Annotated[int, Field(ge=2)] = 2
    """How many are kept. The one before the last serves if the last is damaged."""


class ExecutionSettings(Section):
    procs: Annotated[int, Field(ge=1, le=256)] | None = None
    """Processes on this machine. Default: one a GPU, or one."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads a process. Default: its share of the usable cores."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU if there is one, and never falls back in a job that was given one."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto takes bf16 or fp16 where the hardware has it and the model is large enough to gain."""
    compile: bool = False
    """On a GPU, run the layers through torch.compile. That needs a C compiler, and minutes."""
    micro_batch_seconds: PositiveFloat | None = None
    """Padded audio in one forward pass. Default: fitted to the device's memory."""
    time_limit: Seconds | None = None
    """How long this job may run. The run pauses before then."""
    hang_after: Seconds = 300.0
    """A rank that does nothing for this long is taken to hang."""
    restarts: NonNegativeInt = 3
    """How often --procs starts again from the checkpoint after a rank died or hung."""
    stage: str | None = None
    """A folder on each node's own disk, such as $TMPDIR, to copy the store to first."""
    tensorboard: bool = True
    """Write TensorBoard events, if the package is installed."""


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Decides the first weights, the batches and the augmentation."""
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    text: TextSettings = TextSettings()
    batch: BatchSettings = BatchSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    augment: AugmentSettings = AugmentSettings()
    length: LengthSettings = LengthSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    execution: ExecutionSettings = ExecutionSettings()
