"""Evaluation on dev, shared among the ranks, and what follows from it: the best, and patience."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, repeat

import numpy as np
import torch
from numpy.typing import NDArray

from earsmith.families.batching import batches_by_length, read_batches
from earsmith.families.model import DevResult, SpeechModel
from earsmith.families.recogniser import Audio, Recogniser
from earsmith.parallel.engine import Engine
from earsmith.parallel.process_group import ProcessGroup
from earsmith.scoring.metric import Metric
from earsmith.store.by_corpus import corpus_of_each
from earsmith.training.best_weights import drop_lost_best
from earsmith.training.callbacks.base import CallbackList, EvaluationEvent, TrainerCallback
from earsmith.training.checkpoint_files import step_file
from earsmith.training.frozen_cache import FrozenCache
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import DevScore, Progress
from earsmith.training.schedule import Schedule
from earsmith.training.stop_policy import StopPolicy
from earsmith.training.weight_files import WeightFiles

MOST_BATCH_SECONDS, MOST_BATCH_WINDOWS = 400, 32
# A pause waits for a batch. On a CPU it has as many windows as take this much work to train on.
CPU_BATCH_FLOPS = 6e12
RECENT_LOSSES = 4
# Up to this much of dev stays decoded: for a small model, decoding is half of an evaluation.
KEPT_SECONDS = 1_800
# Above this error the output is still mostly empty, and only the loss shows any learning.
UNTRAINED_ERROR = 0.9


@dataclass(frozen=True, kw_only=True)
class Evaluator(TrainerCallback):
    """Every rank has one. It tells the other callbacks of each result."""

    plan: RunPlan
    model: SpeechModel
    engine: Engine
    recogniser: Recogniser
    micro_batch_seconds: Callable[[], float]
    """The size of a training micro-batch now. It shrinks if the device runs out of memory."""
    schedule: Schedule
    group: ProcessGroup
    stop_policy: StopPolicy
    callbacks: CallbackList
    cache: FrozenCache | None = None
    """With `--tune head`: that of dev."""
    _decoded: dict[int, Audio] = field(default_factory=dict)

    def between_steps(self) -> None:
        """Evaluate if it is due. An evaluation that a pause interrupts is due again afterwards."""
        progress, settings = self.schedule.progress, self.plan.settings
        is_due = progress.step % settings.evaluation.every_steps == 0 or self.schedule.is_over
        is_due = is_due and progress.evaluated_step < progress.step
        if progress.step == 0:
            is_due = self.plan.is_fine_tuning and progress.before is None
        if not is_due or not len(self.plan.dev) or not (evaluated := self._evaluate()):
            return
        score, metric = evaluated
        if progress.step == 0:
            progress.before = score["figures"]
        record_score(progress, score, keep=settings.evaluation.average)
        is_out_of_patience = 0 < settings.length.patience <= progress.since_better
        if stops_early := is_out_of_patience and not progress.cool_down:
            self.schedule.stop_early()
        is_best = progress.best[0]["step"] == progress.step
        self._announce(score, metric, is_best=is_best, stops_early=stops_early, averaged_steps=[])

    def after_last_step(self) -> None:
        """Evaluate the mean of the best weights. It becomes the model if it is no worse."""
        best, weights = self.schedule.progress.best, WeightFiles(self.model, self.group)
        steps = sorted(filter(None, drop_lost_best(self.plan.run, self.schedule.progress, weights)))
        paths = [step_file(self.plan.run.best, step) for step in steps]
        if not (steps[1:] and weights.load_mean(paths)):
            return
        if evaluated := self._evaluate():
            score, metric = evaluated
            is_best = score["error"] <= best[0]["error"]
            self._announce(score, metric, is_best=is_best, stops_early=False, averaged_steps=steps)

    def _evaluate(self) -> tuple[DevScore, Metric] | None:
        """The same result on every rank, or None once the ranks have agreed to pause."""
        if (results := self._decode_dev()) is None:
            return None
        # The store's normalised text is spelt as the training targets are.
        references = self.plan.dev.column("text").to_pylist()
        metric = self.recogniser.score(self.plan.dev, references, [one.text for one in results])
        total, weight = sum(r.loss for r in results), sum(r.weight for r in results)
        loss = total / weight if weight and math.isfinite(total) else None
        rates = {f"dev_{name}": rate for name, rate in metric.rates(metric.total).items()}
        score = DevScore(
            step=self.schedule.progress.step,
            error=metric.error,
            loss=loss,
            figures={**rates, "dev_loss": loss, "dev_clips": len(results)},
        )
        if by_corpus := metric.by_group(corpus_of_each(self.plan.dev)):
            score["figures"]["dev_by_corpus"] = by_corpus
        return score, metric

    @torch.no_grad()
    def _decode_dev(self) -> list[DevResult] | None:
        self.group.barrier()
        dev, group, batches = self.plan.dev, self.group, self._batches()
        own = batches[group.rank :: group.size]
        local_batches = zip(own, repeat([])) if self.cache else self._read(own)
        targets = self.plan.family.targets(dev, self.plan.settings.text).to_pylist()
        local_results: list[tuple[int, DevResult]] = []
        self.model.eval()
        # A rank that has run out of batches still takes part in each poll.
        rounds = math.ceil(len(batches) / group.size)
        for rows, audio in islice(chain(local_batches, repeat(([], []))), rounds):
            with self.engine.decoding():
                if rows:
                    results = self._validate(rows, audio, [targets[row] for row in rows])
                    local_results += zip(rows, results, strict=True)
            self.stop_policy.poll()
            if self.stop_policy.reason:
                return None
        return [DevResult(*result) for _, result in sorted(chain(*group.gather(local_results)))]

    def _read(self, batches: list[list[int]]) -> Iterator[tuple[list[int], list[Audio]]]:
        if all(row in self._decoded for rows in batches for row in rows):
            yield from ((rows, [self._decoded[row] for row in rows]) for rows in batches)
            return
        for rows, audio in read_batches(self.plan.dev, batches):
            if self.plan.dev.seconds <= KEPT_SECONDS:
                self._decoded.update(zip(rows, audio, strict=True))
            yield rows, audio

    def _validate(self, rows: list[int], audio: list[Audio], targets: list[str]) -> list[DevResult]:
        if not self.cache:
            return self.model.validate(self.recogniser, audio, targets)
        if (samples := self.cache.samples(rows)).max() > self.recogniser.whole_samples:
            return self.model.validate(self.recogniser, [*map(self.plan.dev.audio, rows)], targets)
        return self.model.validate_frozen(
            self.recogniser, self.cache.outputs(rows), samples, targets
        )

    def _batches(self) -> list[list[int]]:
        samples = self.plan.dev.samples
        if not self.model.window:
            # Without gradients, twice training's micro-batch fits. All ranks must cut dev alike,
            # even after one has run out of memory.
            seconds = min(*self.group.gather(2 * self.micro_batch_seconds()), MOST_BATCH_SECONDS)
            return batches_by_length(samples, seconds, packed=self.recogniser.packs_batches)
        # Each clip is a window, and the model bounds the memory itself.
        most = MOST_BATCH_WINDOWS
        if self.model.device.type == "cpu":
            most = min(math.ceil(CPU_BATCH_FLOPS / self.model.window_flops), most)
        return _batches_of_windows(samples, self.group.size, most)

    def _announce(
        self,
        score: DevScore,
        metric: Metric,
        *,
        is_best: bool,
        stops_early: bool,
        averaged_steps: list[int],
    ) -> None:
        event = EvaluationEvent(
            step=score["step"],
            error=score["error"],
            figures=score["figures"],
            references=list(metric.references),
            hypotheses=list(metric.hypotheses),
            is_best=is_best,
            stops_early=stops_early,
            averaged_steps=averaged_steps,
        )
        with self.stop_policy.outside_steps():
            self.callbacks.on_evaluation(event)


def _batches_of_windows(samples: NDArray[np.int64], ranks: int, most: int) -> list[list[int]]:
    """Clips of similar length together, in as many batches for each rank."""
    count = ranks * math.ceil(len(samples) / ranks / most)
    parts = np.array_split(np.argsort(-samples, kind="stable"), count)
    return [part.tolist() for part in parts if len(part)]


def record_score(progress: Progress, score: DevScore, keep: int) -> None:
    """Update the `keep` best scores, and the count for early stopping."""
    loss, lowest = score["loss"], progress.lowest_dev_loss
    is_lowest = loss is not None and (lowest is None or loss < lowest)
    best_error = progress.best[0]["error"] if progress.best else math.inf
    is_better = score["error"] < best_error or (best_error > UNTRAINED_ERROR and is_lowest)
    progress.since_better = 0 if is_better else progress.since_better + 1
    progress.best = sorted([*progress.best, score], key=_sort_key)[:keep]
    progress.lowest_dev_loss = loss if is_lowest else lowest
    if loss is not None:
        progress.dev_losses = [*progress.dev_losses, loss][-RECENT_LOSSES:]
    progress.evaluated_step = progress.step


def _sort_key(score: DevScore) -> tuple[float, float]:
    """Lower is better. The loss breaks ties, which are many on a small dev split."""
    return score["error"], math.inf if score["loss"] is None else score["loss"]
