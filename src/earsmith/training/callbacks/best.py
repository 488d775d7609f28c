"""The best weights so far, in `best/`, and the run's model, in `model/`."""

import os
import shutil
from dataclasses import replace

from torch import Tensor

from earsmith.console import warn
from earsmith.families.model import SpeechModel
from earsmith.files import remove, replacing
from earsmith.models.tensors import DamagedError, read_tensors, write_tensors
from earsmith.models.tuning import merged_weights
from earsmith.runs.folder import Run
from earsmith.runs.model import WEIGHTS, DevFigures, ModelHeader
from earsmith.runs.result_cache import DEV_HYPOTHESES, DevClip, ResultCache
from earsmith.training.callbacks.base import CheckpointEvent, EvaluationEvent, TrainerCallback
from earsmith.training.checkpoints import best_steps_needed, step_file, steps_in
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress


class BestCheckpoints(TrainerCallback):
    """Keeps `model/` at the best weights, or at the latest while there is no evaluation."""

    def __init__(
        self, plan: RunPlan, model: SpeechModel, header: ModelHeader, progress: Progress
    ) -> None:
        self._run, self._dev, self._network = plan.run, plan.dev, model.trained_module
        self._model, self._written_steps = model, list[int]()
        self._header, self._progress = header, progress
        self._is_mean_best = False

    def on_evaluation(self, event: EvaluationEvent) -> None:
        if not event.averaged_steps:
            self._keep(event.step)
        elif event.is_best:
            self._is_mean_best = True
            self._write_model(event.averaged_steps, event.figures)
        if event.is_best:
            self._write_hypotheses(event)

    def on_checkpoint(self, event: CheckpointEvent) -> None:
        if not self._progress.best and event.step:
            self._write_model([event.step], {})

    def after_last_step(self) -> None:
        """A job that was killed may have left the model of a later step than its checkpoint."""
        if not self._progress.best:
            self._write_model([self._progress.step], {})
        elif not self._is_mean_best:
            self._link_best()

    def _keep(self, step: int) -> None:
        """Store the weights of `step` if they are among the best, and drop those that are not."""
        run, steps = self._run, [score["step"] for score in self._progress.best]
        if step not in steps:
            return
        run.best.mkdir(exist_ok=True)
        write_tensors(step_file(run.best, step), self._network.state_dict())
        if step == steps[0]:
            self._link_best(is_loaded=True)
        for old in set(steps_in(run.best)) - set(steps) - best_steps_needed(run):
            remove(step_file(run.best, old))

    def _link_best(self, *, is_loaded: bool = False) -> None:
        """`is_loaded` says that the network has the best weights now."""
        best = self._progress.best[0]
        source = step_file(self._run.best, best["step"])
        if not source.exists():  # The user may delete `best/`. `model/` then still has its link.
            return
        if self._model.is_restricted:  # `best/` then holds only a part of the weights.
            if self._written_steps != [best["step"]]:
                if not is_loaded:
                    self._network.load_state_dict(read_tensors(source)[0])
                self._write_model([best["step"]], best["figures"])
            return
        self._run.model.mkdir(exist_ok=True)
        with replacing(self._run.model / WEIGHTS) as partial:
            try:
                os.link(source, partial)
            except OSError:
                shutil.copyfile(source, partial)
        self._write_header([best["step"]], best["figures"])

    def _write_model(self, steps: list[int], figures: DevFigures) -> None:
        """Make the network's present weights the run's model."""
        network = self._model.saved_module
        weights = merged_weights(network) if self._model.is_restricted else network.state_dict()
        self._run.model.mkdir(exist_ok=True)
        write_tensors(self._run.model / WEIGHTS, weights)
        self._write_header(steps, figures)

    def _write_header(self, steps: list[int], figures: DevFigures) -> None:
        replace(self._header, steps=steps, dev_figures=figures).write(self._run.model)
        self._written_steps = steps

    def _write_hypotheses(self, event: EvaluationEvent) -> None:
        dev, steps = self._dev, event.averaged_steps or [event.step]
        clips = [
            DevClip(
                row=int(dev.rows[clip]),
                path=dev.name(clip),
                raw_text=dev.cell("raw_text", clip),
                said=event.references[clip],
                heard=event.hypotheses[clip],
            )
            for clip in range(len(dev))
        ]
        ResultCache[list[DevClip]](self._run.path / DEV_HYPOTHESES, steps).add("clips", clips)


def average_weights(run: Run, steps: list[int]) -> dict[str, Tensor] | None:
    """The mean of these steps' weights in `best/`. None if any of them is lost."""
    total: dict[str, Tensor] = {}
    for step in steps:
        try:
            weights, _ = read_tensors(step_file(run.best, step))
        except DamagedError as error:
            warn(f"The best weights are not averaged: those of step {step} are lost ({error}).")
            return None
        for name, tensor in weights.items():
            if not tensor.is_floating_point():
                total.setdefault(name, tensor)
            else:
                total[name] = total.get(name, 0) + tensor / len(steps)
    return total
