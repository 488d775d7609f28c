"""For `--teacher`: each training clip's targets, computed when a step first needs them.

The run's clock stops meanwhile, so a budget is all the student's.
"""

import math
import time
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.model import SpeechModel
from earsmith.models.distillation import (
    TARGET_FRAME_SAMPLES,
    TARGET_WIDTH,
    compressed,
    target_frames,
)
from earsmith.training.clip_cache import ClipCache
from earsmith.training.initial_weights import load_teacher
from earsmith.training.job import Job
from earsmith.training.loader import LoadedStep
from earsmith.training.plan_run import RunPlan
from earsmith.training.stop_policy import StopPolicy

# A longer clip is heard in equal parts, since Whisper has no more positions.
PART_SAMPLES = 30 * SAMPLE_RATE
# After this many steps that needed nothing new, the teacher's weights leave the memory.
IDLE_STEPS = 200
# A trial times the teacher for this long, and then lets blank targets stand in.
TRIAL_SECONDS = 3.0


class Teacher:
    def __init__(
        self, plan: RunPlan, job: Job, stop_policy: StopPolicy, precision: torch.dtype
    ) -> None:
        self._plan, self._group, self._stop_policy = plan, job.group, stop_policy
        self._precision, self._frames = precision, target_frames(plan.train.samples)
        plan.run.cache.mkdir(exist_ok=True)
        cache = ClipCache(plan.run.cache / "teacher", self._frames, TARGET_WIDTH, torch.int8)
        self.cache = job.cleanup.enter_context(closing(cache))
        self._model: SpeechModel | None = None
        self._most_seconds = TRIAL_SECONDS if job.request.trial else math.inf
        self._idle_steps = 0
        self._seconds = self._audio_seconds = 0.0

    def with_targets(self, loaded: LoadedStep) -> LoadedStep:
        """Every rank must call this in each step."""
        examples = loaded.share.rows
        found = {clip: self.cache.read(clip) for clip in chain(*examples)}
        targets = {clip: one for clip, one in found.items() if one is not None}
        if self._group.least(int(len(targets) == len(found))):
            self._idle_steps += 1
            self._model = self._model if self._idle_steps < IDLE_STEPS else None
        else:
            self._idle_steps = 0
            with self._stop_policy.off_the_clock():
                model = self._loaded_model()
                targets |= {c: self._computed(model, c) for c in found.keys() - targets.keys()}
                self._group.barrier()
        by_example = [[targets[clip] for clip in clips] for clips in examples]
        if loaded.pauses:
            by_example = list(map(_with_pauses, by_example, loaded.pauses))
        return replace(loaded, teacher_targets=list(map(torch.cat, by_example)))

    @property
    def pass_seconds(self) -> float:
        """The time that all ranks need for the whole corpus. 0 if this job has computed none."""
        whole = self._plan.corpus_scale * self._plan.train.seconds / self._group.size
        return whole * self._seconds / self._audio_seconds if self._audio_seconds else 0.0

    def _loaded_model(self) -> SpeechModel:
        if not self._model:
            with self._group.patiently():
                model = load_teacher(self._plan.settings.model.teacher or "")
                self._model = model.to(self._group.device)
        return self._model

    @torch.no_grad()
    def _computed(self, model: SpeechModel, clip: int) -> Tensor:
        """Clip by clip, so that rounding depends neither on the ranks nor on where a job began."""
        frames, device, started = int(self._frames[clip]), self._group.device, time.monotonic()
        if self._seconds > self._most_seconds:
            return torch.zeros(frames, TARGET_WIDTH, dtype=torch.int8)
        self._group.watchdog.feed()
        audio = torch.from_numpy(self._plan.train.audio(clip)).to(device)
        parts = audio.tensor_split(math.ceil(len(audio) / PART_SAMPLES))
        with torch.autocast(device.type, self._precision, self._precision != torch.float32):
            activations = torch.cat([model.teacher_activations(part) for part in parts])
        self.cache.write(clip, targets := compressed(activations, frames))
        self._seconds += time.monotonic() - started
        self._audio_seconds += len(audio) / SAMPLE_RATE
        return targets


def _with_pauses(targets: list[Tensor], pauses: NDArray[np.int64]) -> list[Tensor]:
    """The teacher has not heard them. Their targets are zero, which gives no gradient."""
    frames = (pauses // TARGET_FRAME_SAMPLES).tolist()
    return [functional.pad(one, (0, 0, *pad)) for one, pad in zip(targets, frames, strict=True)]
