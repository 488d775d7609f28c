"""The best weights so far, their mean, and the run's `model/`."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from earsmith.console import warn
from earsmith.files import remove, replacing
from earsmith.models.tensors import DamagedError, read_tensors, write_tensors
from earsmith.runs.folder import Run
from earsmith.runs.model import WEIGHTS, ModelHeader
from earsmith.runs.records import HEARD, ResultCache
from earsmith.store.reader import Clips
from earsmith.training.checkpoints import best_steps_named, file_of, steps_in

Result = dict[str, Any]


def rank_of(result: Result) -> tuple[float, float]:
    """Lower is better. The loss breaks ties, which are many on a small dev split."""
    return result["error"], float("inf") if result["loss"] is None else result["loss"]


@dataclass(frozen=True)
class Shelf:
    """Only rank 0 has one."""

    run: Run
    header: ModelHeader
    dev: Clips

    def keep(self, weights: Mapping[str, Tensor], step: int, best: list[Result]) -> None:
        """Store the weights of `step` if they are among the `best`, and drop those that are not."""
        steps = [result["step"] for result in best]
        if step not in steps:
            return
        self.run.best.mkdir(exist_ok=True)
        write_tensors(file_of(self.run.best, step), weights)
        if step == steps[0]:
            self.publish_kept(best[0])
        for old in set(steps_in(self.run.best)) - set(steps) - best_steps_named(self.run):
            remove(file_of(self.run.best, old))

    def publish_kept(self, result: Result) -> None:
        source = file_of(self.run.best, result["step"])
        if not source.exists():  # Deleted to make room: `model/` had its own name for it.
            return
        self.run.model.mkdir(exist_ok=True)
        with replacing(self.run.model / WEIGHTS) as partial:
            try:
                os.link(source, partial)
            except OSError:
                shutil.copyfile(source, partial)
        self._describe([result["step"]], result["figures"])

    def publish(self, weights: Mapping[str, Tensor], steps: list[int], figures: Result) -> None:
        self.run.model.mkdir(exist_ok=True)
        write_tensors(self.run.model / WEIGHTS, weights)
        self._describe(steps, figures)

    def note_heard(self, steps: list[int], heard: list[str]) -> None:
        """What the model's weights made of each dev clip, so that a report needs no PyTorch."""
        dev = self.dev
        clips = [
            {
                "row": int(dev.rows[clip]),
                "path": dev.name(clip),
                "raw_text": dev.cell("raw_text", clip),
                "said": dev.cell("text", clip),
                "heard": text,
            }
            for clip, text in enumerate(heard)
        ]
        ResultCache(self.run.path / HEARD, steps).add("clips", clips)

    def mean(self, steps: list[int]) -> dict[str, Tensor] | None:
        total: dict[str, Tensor] = {}
        for step in steps:
            try:
                weights, _ = read_tensors(file_of(self.run.best, step))
            except DamagedError as error:
                warn(f"The best weights are not averaged: those of step {step} are lost ({error}).")
                return None
            for name, tensor in weights.items():
                if not tensor.is_floating_point():
                    total.setdefault(name, tensor)
                else:
                    total[name] = total.get(name, 0) + tensor / len(steps)
        return total

    def _describe(self, steps: list[int], figures: Result) -> None:
        replace(self.header, training={"steps": steps, **figures}).write(self.run.model)
