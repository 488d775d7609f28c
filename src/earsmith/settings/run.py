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
    """Train for this many passes over the training clips. Give at most one of this,
    `length.max_steps` and `length.budget`. With none, earsmith chooses the length."""
    max_steps: PositiveInt | None = None
    """Train for this many steps, counted over all of the run's jobs. Use it to reproduce a recipe
    that is given in steps."""
    budget: Seconds | None = None
    """Train for this long, counted over all of the run's jobs. Use it if you know how much time you
    can spend."""
    patience: NonNegativeInt = 0
    """Stop early after this many evaluations without a better dev result. Set it if the run may be
    longer than it needs to be. 0 turns it off."""

    @model_validator(mode="after")
    def _one_length(self) -> "LengthSettings":
        if sum(value is not None for value in (self.epochs, self.max_steps, self.budget)) > 1:
            raise ValueError("give only one of --epochs, --max-steps and --budget")
        return self


class EvaluationSettings(Section):
    every_steps: PositiveInt = 1000
    """How many steps pass between evaluations on dev. The default is one epoch or 2,000 steps,
    whichever is less, or more if evaluating would slow the run much. Lower it to follow progress
    more closely."""
    average: PositiveInt = 5
    """How many of the best models are averaged when training ends. Their mean becomes the final
    model if it is no worse on dev. Set it to 1 to keep the single best."""
    lm: str | None = None
    """An ARPA language model whose weights are tuned, and scored on dev, when training ends. Set it
    if you will decode with one: `export` and `publish` then include it."""
    report: bool = True
    """Write `report.html` when training ends. Turn it off if you need none: `earsmith report` can
    still write it later."""


class CheckpointSettings(Section):
    every: Seconds = 600.0
    """The time between checkpoints, and so the most that a crash loses. Lower it if jobs die
    often."""
    every_steps: PositiveInt | None = None
    """Also save a checkpoint every this many steps. Set it if you need them at exact steps."""
    keep: Annotated[int, Field(ge=2)] = 2
    """How many of the latest checkpoints are kept, at least 2. If the latest is damaged, the one
    before it is used. Raise it to keep earlier ones, if the disk has room."""


class ExecutionSettings(Section):
    procs: Annotated[int, Field(ge=1, le=256)] | None = None
    """How many training processes run on this machine. The default is one per GPU, and on CPUs one,
    or up to 4 for small models. Lower it to leave some GPUs free."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """How many threads each process computes with, by default its share of the usable cores. Lower
    it on a shared machine."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train: `cpu`, `cuda`, or `auto`, which takes a GPU if there is one. A job that was
    given a GPU never falls back to the CPU, so set `cpu` if you want that."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The number format to compute in. `auto` takes `bf16` or `fp16` on a GPU, and `bf16` on a CPU
    that has it, from 0.5M parameters. Try `fp32` if the loss is not finite."""
    compile: bool = False
    """On a GPU, run the layers through `torch.compile`. That needs a C compiler and takes minutes,
    so turn it on only for long runs."""
    sharded: bool | None = None
    """Divide the weights and the optimiser's state among a node's processes. By default this
    happens if they would not fit on one device. Turn it on if memory still runs out."""
    recompute: bool | None = None
    """Save memory, at a cost in time, by computing each layer again in the backward pass. By
    default this happens when it is needed. Turn it on if memory still runs out."""
    micro_batch_seconds: PositiveFloat | None = None
    """The most seconds of audio, with padding, in one forward pass. A larger batch takes several
    passes. By default it is fitted to the memory. Lower it if memory runs out."""
    time_limit: Seconds | None = None
    """How long one job may run. The run saves a checkpoint and pauses before then. Set it if the
    machine is yours for only so long."""
    hang_after: Seconds = 300.0
    """A rank without progress for this long counts as hung. Raise it if steps take that long."""
    restarts: NonNegativeInt = 3
    """How often a job of several processes restarts from its checkpoint after one dies or hangs. On
    Kubeflow, each new checkpoint resets the count. Set it to 0 to stop at the first crash."""
    stage: str | None = None
    """A folder on each node's own disk, such as `$TMPDIR`, to copy the store to before training.
    Set it if the shared disk is slow."""
    cache_gb: Annotated[float, Field(ge=0)] = 50.0
    """How many GB of disk `--tune head` may use to keep the frozen layers' outputs. Clips that do
    not fit are computed again in each epoch, so raise it for a large corpus."""
    tensorboard: bool = True
    """Write the curves for TensorBoard, if that is installed. Turn it off if you do not use
    them."""
    mlflow: bool = False
    """Send the settings and curves to MLflow, at `MLFLOW_TRACKING_URI`. Turn it on if you track
    runs there. It needs the extra `mlflow`."""
    wandb: bool = False
    """Send the settings and curves to Weights & Biases, as the `WANDB_` variables say. Turn it on
    if you track runs there. It needs the extra `wandb`."""


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the initial weights, the batches and the augmentation. Change it to see how much a
    result varies by chance."""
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
