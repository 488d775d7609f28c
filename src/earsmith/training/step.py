"""One step: accumulate gradients over micro-batches, sum them over the ranks, and update."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.families.model import Loss, SpeechModel
from earsmith.features import devices
from earsmith.models.half_precision import normalise_in_fp32
from earsmith.parallel.engine import Engine
from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.statistics import RunningStatistics
from earsmith.planning.randomness import Stream, seed_of
from earsmith.training.batches import Batcher
from earsmith.training.frozen_cache import FrozenCache
from earsmith.training.loader import LoadedStep
from earsmith.training.noise_steps import shortest_step
from earsmith.training.optimizers import build_optimizer, set_rate
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress
from earsmith.training.stop_policy import VOTES

# The scalars that the ranks sum are the loss, its weight, the model's figures, and last the votes.
_LOSS, _WEIGHT, _FIGURES = 0, 1, 2
_SCALE_GROWTH_STEPS = 1_000
# Recomputing adds a third to the arithmetic. A pass with less audio than this leaves so much of a
# GPU idle that recomputing is thought to cost less than halving it.
LEAST_GPU_PASS_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """The same on every rank."""

    loss: float
    """Mean loss per target token."""
    figures: dict[str, float]
    gradient_norm: float
    skipped: str | None
    """Why the weights were not updated, if they were not."""
    non_finite_clips: list[str]
    votes: list[float]


class Stepper:
    def __init__(
        self,
        *,
        model: SpeechModel,
        engine: Engine,
        plan: RunPlan,
        group: ProcessGroup,
        precision: torch.dtype,
        cache: FrozenCache | None = None,
    ) -> None:
        self.model, self.engine, self.cache = model, engine, cache
        self.optimizer = build_optimizer(
            model.trained_module,
            plan.settings.optimizer,
            model.rate_factor,
            precision=precision,
            group=group,
        )
        if group.device.type == "cpu" and precision != torch.float32:
            normalise_in_fp32(model)
        self.batcher = Batcher(plan=plan, model=model, device=group.device, cache=cache)
        self.micro_batch_seconds = math.inf
        """The most padded audio in one forward pass."""
        self.unprobed_bytes = 0
        """What the largest pass needs beyond a usual one, if a trial has not tried it."""
        asked = plan.settings.execution.recompute
        by_default = bool(plan.settings.model.options.get("gradient_checkpointing"))
        self.recomputes = model.recompute_activations(by_default if asked is None else asked)
        self._plan, self._group, self._precision = plan, group, precision
        self._scalar_count = _FIGURES + len(model.figure_names) + VOTES
        self._example_losses: list[Tensor] = []
        self._running = slice(0)

    def accumulate(self, loaded: LoadedStep, progress: Progress, *, is_probe: bool = False) -> None:
        """This rank's gradients. Running out of memory makes room and begins again."""
        step = progress.step + 1
        if not self.model.saved_module.training:
            self.model.train()
        if not self.model.is_restricted:
            self.model.at_step(step)
        self.engine.prepare(len(self._statistics) + self._scalar_count)
        # The step's weight is known only once the ranks have summed it. Until then its seconds
        # stand in, to keep the gradients within the range of fp16.
        scale = self._loss_scale(progress) / loaded.examples.seconds
        while not self._try_passes(loaded, step, scale, is_probe):
            self._make_room(loaded, is_probe)
            self.engine.recover()
        self._statistics.record(self._changes, loaded.share.seconds / loaded.examples.seconds)
        self._statistics.restore()

    def update(
        self, loaded: LoadedStep, progress: Progress, learning_rate: float, votes: list[float]
    ) -> StepResult:
        """Sum the gradients and the `votes` over the ranks, and step unless they are not finite."""
        scalars = self._scalars
        scalars[-VOTES:].copy_(devices.send(torch.tensor(votes), self._group.device))
        norm = self.engine.reduce()
        unscale = loaded.examples.seconds / self._loss_scale(progress) / scalars[_WEIGHT]
        # This is the step's one wait for the device.
        *sums, gradient_norm, factor = torch.cat(
            [scalars, (norm * unscale)[None], unscale[None]]
        ).tolist()
        loss = sums[_LOSS] / sums[_WEIGHT]
        is_finite = math.isfinite(loss) and math.isfinite(gradient_norm)
        overflowed = not is_finite and math.isfinite(loss) and self._loss_scale(progress) > 1
        if is_finite:
            limit = self._plan.settings.optimizer.clip_norm
            self.engine.scale_gradients(
                factor * (limit / gradient_norm if 0 < limit < gradient_norm else 1)
            )
            set_rate(self.optimizer, learning_rate)
            self.optimizer.step()
            self._statistics.apply(self._changes)
        self._adapt_loss_scale(progress, overflowed)
        figures = zip(self.model.figure_names, sums[_FIGURES:-VOTES], strict=True)
        return StepResult(
            loss=loss,
            figures={name: total / sums[_WEIGHT] for name, total in figures},
            gradient_norm=gradient_norm,
            skipped=None if is_finite else "fp16 overflow" if overflowed else "non-finite",
            non_finite_clips=[] if is_finite or overflowed else self._non_finite_clips(loaded),
            votes=sums[-VOTES:],
        )

    def start_recomputing(self) -> bool:
        """False if it does already, if the user has forbidden it, or if the model cannot."""
        if self.recomputes or self._plan.settings.execution.recompute is False:
            return False
        self.recomputes = self.model.recompute_activations(True)
        return self.recomputes

    @cached_property
    def _statistics(self) -> RunningStatistics:
        """Made at the first pass, when the weights have been loaded."""
        return RunningStatistics(self.model.trained_module)

    @property
    def _changes(self) -> Tensor:
        return self.engine.totals[: -self._scalar_count]

    @property
    def _scalars(self) -> Tensor:
        return self.engine.totals[-self._scalar_count :]

    def _try_passes(self, loaded: LoadedStep, step: int, scale: float, is_probe: bool) -> bool:
        """False if the device ran out of memory, on the examples `self._running`."""
        self.engine.clear()
        self._example_losses = []
        parts = enumerate(self.batcher.parts(loaded, self.micro_batch_seconds))
        passes = [partial(self._forward, loaded, part, step, at, scale) for at, part in parts]
        try:
            self.engine.run(passes, partial(self._idle_forward, step), is_probe=is_probe)
        except (RuntimeError, MemoryError) as error:
            if not (passes and _is_out_of_memory(error)):
                raise
            return False
        return True

    def _forward(
        self, loaded: LoadedStep, part: slice, step: int, number: int, scale: float
    ) -> Tensor:
        self._running = part
        if number == 0:
            self._statistics.restore()  # An idle pass or a failed try may have moved them.
        self._seed_dropout(step, number)
        loss, scalars = self._loss(loaded, part, step), self._scalars
        with torch.no_grad():
            scalars[_LOSS] += loss.per_example.sum()
            scalars[_WEIGHT] += loss.weight
            for index, name in enumerate(self.model.figure_names, _FIGURES):
                scalars[index] += loss.figures[name]
        self._example_losses.append(loss.per_example.detach())
        return loss.to_differentiate * scale

    def _idle_forward(self, step: int) -> Tensor:
        return 0 * self._loss(self._idle_step, slice(0, 1), step).to_differentiate

    @cached_property
    def _idle_step(self) -> LoadedStep:
        return shortest_step(self._plan, self.model)

    def _loss(self, loaded: LoadedStep, part: slice, step: int) -> Loss:
        self._group.watchdog.feed()
        batch, precision = self.batcher.batch(loaded, part, step), self._precision
        # Autocast's cache would keep a copy of each weight that sharding has just freed.
        with torch.autocast(
            self._group.device.type,
            dtype=precision,
            enabled=precision != torch.float32,
            cache_enabled=self.engine.shards == 1,
        ):
            return self.model.loss(batch)

    def _make_room(self, loaded: LoadedStep, is_probe: bool) -> None:
        """Halve the micro-batch, or recompute activations where that would leave it too small."""
        examples, on_cpu = loaded.share[self._running], self._group.device.type == "cpu"
        rows, width = self.batcher.shape(loaded, self._running)
        seconds = (int(examples.padded_samples[0]) if on_cpu else width) / SAMPLE_RATE
        halved = seconds * (rows // 2) * 1.001
        if self.engine.shards > 1:
            raise UserError(
                f"Rank {self._group.rank} ran out of memory, and sharded ranks cannot begin a step "
                "again. Continue with --set execution.recompute=true, or with an "
                f"execution.micro_batch_seconds below {seconds * rows:.0f}."
            )
        if halved <= (0 if on_cpu else LEAST_GPU_PASS_SECONDS) and self.start_recomputing():
            change = "recomputes activations"
        elif halved:
            self.micro_batch_seconds, change = halved, f"takes {halved:.0f} s of audio at a time"
        else:
            name = self._plan.train.name(int(examples.first_rows[0]))
            raise UserError(
                f"The device runs out of memory on one clip alone, {name} ({seconds:.0f} s). Use "
                "a device with more memory, or several with execution.sharded=true; or start a "
                "run with a smaller model or a lower batch.max_clip_seconds."
            )
        if not on_cpu:
            torch.cuda.empty_cache()
        if self._group.is_first or not is_probe:  # In the probe, all ranks meet the same limit.
            warn(
                f"Rank {self._group.rank} ran out of memory, and now {change}. "
                "The global batch is unchanged."
            )

    def _non_finite_clips(self, loaded: LoadedStep) -> list[str]:
        """The clips whose loss is not finite, or all of the step's if only its gradient is not."""
        examples = loaded.examples
        marks = torch.zeros(len(examples), device=self._group.device)
        if self._example_losses:
            is_finite = torch.cat(self._example_losses).isfinite().cpu().numpy()
            local_keys = loaded.share.keys[~is_finite]
            marks += torch.from_numpy(np.isin(examples.keys, local_keys)).to(marks)
        self._group.sum_(marks)
        named = examples[np.flatnonzero(marks.cpu().numpy())] if marks.any() else examples
        return [self._plan.train.name(row) for row in chain(*named.rows)]

    def _loss_scale(self, progress: Progress) -> float:
        return progress.loss_scale if self._precision == torch.float16 else 1.0

    def _adapt_loss_scale(self, progress: Progress, overflowed: bool) -> None:
        if self._precision == torch.float16:
            progress.sound_steps = 0 if overflowed else progress.sound_steps + 1
            if overflowed:
                progress.loss_scale /= 2
            elif progress.sound_steps % _SCALE_GROWTH_STEPS == 0:
                progress.loss_scale *= 2

    def _seed_dropout(self, step: int, micro_batch: int) -> None:
        position = self._plan.settings.seed, step, self._group.rank, micro_batch
        torch.default_generator.manual_seed(seed := seed_of(Stream.DROPOUT, *position))
        if self._group.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _is_out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "can't allocate memory", "bad_alloc", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )
