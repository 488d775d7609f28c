"""The best weights so far, in `best/`, and the run's model, in `model/`."""

from dataclasses import replace

from earsmith.files import remove
from earsmith.runs.model import DevFigures, ModelHeader
from earsmith.runs.model_files import present_header, replace_model
from earsmith.runs.result_cache import DEV_HYPOTHESES, DevClip, ResultCache
from earsmith.training.best_weights import (
    link_model,
    logged_figures,
    model_has_weights_of,
    upcoming_weights,
)
from earsmith.training.callbacks.base import EvaluationEvent, TrainerCallback
from earsmith.training.checkpoint_files import saved_steps, step_file, step_of
from earsmith.training.checkpoints import best_steps_needed
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress
from earsmith.training.weight_files import WeightFiles


class BestCheckpoints(TrainerCallback):
    """Keeps `model/` at the best weights, or at the latest while there is no evaluation.

    Every rank has one, since each may hold a part of the weights. Only rank 0's writes.
    """

    def __init__(
        self, plan: RunPlan, weights: WeightFiles, header: ModelHeader, progress: Progress
    ) -> None:
        self._run, self._dev, self._weights = plan.run, plan.dev, weights
        self._on_first, self._header, self._progress = weights.group.on_first, header, progress
        self._checkpointed_steps = set[int]()
        self._is_mean_best = False

    def on_evaluation(self, event: EvaluationEvent) -> None:
        if not event.averaged_steps:
            self._keep(event.step)
        elif event.is_best:
            self._is_mean_best = True
            self._write_model(event.averaged_steps, event.figures)
        if event.is_best:
            self._on_first(lambda: self._write_hypotheses(event))

    def before_checkpoint(self) -> None:
        self._checkpointed_steps = {score["step"] for score in self._progress.best}
        if not self._progress.best and self._progress.step:
            self._write_model([self._progress.step], {})

    def after_last_step(self) -> None:
        """A job that was killed may have left the model of a later step than its checkpoint."""
        run, best, step = self._run, self._progress.best, self._progress.step
        if not best:  # There is no dev split, or all the best weights are lost.
            self._write_model([step], self._on_first(lambda: logged_figures(run).get(step, {})))
        elif not (self._is_mean_best or self._on_first(lambda: model_has_weights_of(run, best[0]))):
            self._link_best()

    def _keep(self, step: int) -> None:
        """Store the weights of `step` if they are among the best, and drop those that are not."""
        steps = [score["step"] for score in self._progress.best]
        if step in steps:
            self._weights.write_trained(step_file(self._run.best, step))
            if step == steps[0]:
                self._link_best(is_loaded=True)
            self._on_first(lambda: self._drop_all_but(steps))

    def _drop_all_but(self, steps: list[int]) -> None:
        """A checkpoint needs its own best weights too, even while it is being written."""
        needed = {*steps, *self._checkpointed_steps, *best_steps_needed(self._run)}
        for path in saved_steps(self._run.best):
            if step_of(path) not in needed:
                remove(path)

    def _link_best(self, *, is_loaded: bool = False) -> None:
        """`is_loaded` says that the network has the best weights now."""
        best = self._progress.best[0]
        source, steps = step_file(self._run.best, best["step"]), [best["step"]]
        if not self._weights.model.is_restricted:
            header = replace(self._header, steps=steps, dev_figures=best["figures"])
            self._on_first(lambda: link_model(self._run, source, header))
        elif is_loaded or self._weights.load_mean([source]):
            self._write_model(steps, best["figures"])  # `best/` holds only a part of the weights.

    def _write_model(self, steps: list[int], figures: DevFigures) -> None:
        """Make the network's present weights the run's model."""
        header = replace(self._header, steps=steps, dev_figures=figures)
        self._weights.write_model(path := upcoming_weights(self._run))
        self._on_first(lambda: replace_model(self._run.model, path, header))

    def _write_hypotheses(self, event: EvaluationEvent) -> None:
        dev, header = self._dev, present_header(self._run.model)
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
        ResultCache[list[DevClip]](self._run.path / DEV_HYPOTHESES, header).add("clips", clips)
