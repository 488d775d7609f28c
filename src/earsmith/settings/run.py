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

from earsmith.settings.data import RunDataSettings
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
    """Train for this many passes over the training clips."""
    max_steps: PositiveInt | None = None
    """Train for this many steps, counted over all of the run's jobs."""
    budget: Seconds | None = None
    """Train for this long, counted over all of the run's jobs."""
    patience: NonNegativeInt = 0
    """Stop early after this many evaluations without a better dev result. 0 turns this off."""

    @model_validator(mode="after")
    def _one_length(self) -> "LengthSettings":
        if sum(value is not None for value in (self.epochs, self.max_steps, self.budget)) > 1:
            raise ValueError("give only one of --epochs, --max-steps and --budget")
        return self


class EvaluationSettings(Section):
    every_steps: PositiveInt = 1000
    """Steps between evaluations on dev. Default: enough to keep them under 5% of the run."""
    average: PositiveInt = 5
    """Average this many best models into the final one, if no worse on dev. 1 turns it off."""
    lm: str | None = None
    """An ARPA language model, to tune and score on dev when training ends."""
    report: bool = True
    """Write report.html when training ends."""


class CheckpointSettings(Section):
    every: Seconds = 600.0
    """Time between checkpoints, and so the most that a crash loses. Lower it if jobs die often."""
    every_steps: PositiveInt | None = None
    """Also save a checkpoint every this many steps."""
    keep: Annotated[int, Field(ge=2)] = 2
    """How many checkpoints are kept. If the latest is damaged, the one before it is used."""


class ExecutionSettings(Section):
    procs: Annotated[int, Field(ge=1, le=256)] | None = None
    """Processes on this machine. Default: one per GPU; on CPUs one, or up to 4 for small models."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads per process. Lower it on a shared machine. Default: its share of usable cores."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto uses a GPU if there is one. A job that was given a GPU never falls back to the CPU."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto takes bf16 or fp16 on a GPU, and bf16 from 0.5M parameters on a CPU that has it."""
    compile: bool = False
    """On a GPU, use torch.compile. It needs a C compiler and takes minutes: for long runs."""
    sharded: bool | None = None
    """Divide the weights and their state among a node's processes. Default: if they do not fit."""
    recompute: bool | None = None
    """Save memory by computing each layer again in the backward pass. Default: if it is needed."""
    micro_batch_seconds: PositiveFloat | None = None
    """Padded audio per forward pass. Lower it if memory runs out. Default: fitted to memory."""
    time_limit: Seconds | None = None
    """How long one job may run. The run saves a checkpoint and pauses before then."""
    hang_after: Seconds = 300.0
    """A rank without progress for this long counts as hung. Raise it if steps take that long."""
    restarts: NonNegativeInt = 3
    """Restarts after a rank dies or hangs, with --procs. On Kubeflow, a checkpoint renews them."""
    stage: str | None = None
    """Copy the store to this node-local folder first, such as $TMPDIR, if shared disk is slow."""
    cache_gb: Annotated[float, Field(ge=0)] = 50.0
    """The most disk for `--tune head`'s frozen outputs. Clips past it are computed each epoch."""
    tensorboard: bool = True
    """Write TensorBoard events, if the package is installed."""
    mlflow: bool = False
    """Send the settings and curves to MLflow, at MLFLOW_TRACKING_URI. Needs the extra `mlflow`."""
    wandb: bool = False
    """Send them to Weights & Biases, as the WANDB_ variables say. Needs the extra `wandb`."""


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the initial weights, the batches and the augmentation. Change it for a repeat run."""
    data: RunDataSettings = RunDataSettings()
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
