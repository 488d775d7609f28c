"""From a rank's share of a step to the input of each forward pass.

A CPU pays for padding and little for a pass, so it cuts its share wherever lengths differ. A GPU
pays for each pass and each new shape, so it pads to the shapes of `planning/shapes.py`.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.model import Batch, SpeechModel, TeacherTargets, pad_clips
from earsmith.features import devices
from earsmith.features.augment import Augmentation
from earsmith.planning.epoch import LENGTH_JITTER, perturbed, usual_buckets
from earsmith.planning.randomness import Stream, seed_of
from earsmith.planning.shapes import LENGTH_RATIO, PassShapes
from earsmith.planning.shares import micro_batches
from earsmith.training.frozen_cache import FrozenCache
from earsmith.training.loader import LoadedStep
from earsmith.training.plan_run import RunPlan
from earsmith.training.staging import padded_rows


@dataclass(frozen=True, kw_only=True)
class Batcher:
    plan: RunPlan
    model: SpeechModel
    device: torch.device
    cache: FrozenCache | None = None

    def share_seconds(self, ranks: int) -> float:
        """The least `micro_batch_seconds` at which a rank takes its share in the fewest passes.

        On a GPU that is one, if `ranks` is a multiple of the step's buckets.
        """
        shortest, longest = self._extreme_samples
        if devices.is_gpu(self.device):
            return self._shapes.largest_seconds(shortest, longest, ranks)
        batch_seconds = self.plan.settings.batch.seconds
        if window := self.model.window:
            return math.ceil(window.per_step(batch_seconds) / ranks) * window.seconds
        return 1.1 * batch_seconds / ranks + longest / SAMPLE_RATE

    def parts(self, loaded: LoadedStep, micro_batch_seconds: float) -> list[slice]:
        """The examples of `loaded.share` that each pass takes.

        A slice spans the rows of its pass. Those past the end of the share are filler.
        """
        samples = loaded.share.padded_samples
        if not devices.is_gpu(self.device):
            return micro_batches(samples, micro_batch_seconds)
        samples = np.maximum(samples, self.model.least_samples)
        return self._shapes.passes(samples, micro_batch_seconds, loaded.ranks)

    def shape(self, loaded: LoadedStep, part: slice) -> tuple[int, int]:
        """The rows and the padded samples of the audio in a part's `batch`."""
        clips, least = loaded.audio[part], self.model.least_samples
        width = max(least, *map(len, clips))
        if devices.is_gpu(self.device) and not self.cache:  # With a cache, no audio is loaded.
            length = self._shapes.length(max(int(loaded.share.samples[part].max()), least))
            width = max(width, self._shapes.width(length))
        return max(len(clips), (part.stop or 0) - (part.start or 0)), width

    def batch(self, loaded: LoadedStep, part: slice, step: int) -> Batch:
        device, settings, examples = self.device, self.plan.settings, loaded.share[part]
        rows, width = self.shape(loaded, part)
        filler = rows - len(examples)
        samples = np.maximum(np.pad(examples.samples, (0, filler)), self.model.least_samples)
        speeds = np.pad(examples.speeds, (0, filler), constant_values=1)
        draws = np.pad(loaded.draws[part], ((0, filler), (0, 0)), constant_values=0.5)
        return Batch(
            audio=self._audio(loaded, part, filler, width),
            samples=torch.from_numpy(samples),
            targets=loaded.targets[part],
            augmentation=Augmentation(
                settings.augment,
                devices.send(torch.from_numpy(speeds).float(), device),
                devices.send(torch.from_numpy(draws), device),
                seed_of(Stream.LAYERDROP, settings.seed, step),
                filler,
            ),
            frozen=self.cache.outputs(examples.first_rows.tolist(), filler) if self.cache else None,
            teacher=self._teacher_targets(loaded, part),
        )

    def _teacher_targets(self, loaded: LoadedStep, part: slice) -> TeacherTargets | None:
        if loaded.teacher_targets is None:
            return None
        padded = pad_sequence(loaded.teacher_targets[part], batch_first=True)
        weight = self.plan.settings.model.teacher_weight
        return TeacherTargets(devices.send(padded, self.device), weight)

    def _audio(self, loaded: LoadedStep, part: slice, filler: int, width: int) -> Tensor:
        clips = [*loaded.audio[part], *[np.zeros(0, np.float32)] * filler]
        if loaded.on_device is None:
            return pad_clips(clips, self.device, width)
        first = sum(map(len, loaded.audio[: part.start or 0]))
        return padded_rows(loaded.on_device, first, list(map(len, clips)), width)

    @cached_property
    def _extreme_samples(self) -> tuple[int, int]:
        """The shortest clip at the fastest speed, and the longest at the slowest."""
        samples, speed = self.plan.train.samples, self.plan.settings.augment.speed
        extremes = np.array([samples.min(), samples.max()])
        shortest, longest = perturbed(extremes, np.array([1 + speed, 1 - speed])).tolist()
        return shortest, longest

    @cached_property
    def _shapes(self) -> PassShapes:
        batch, model = self.plan.settings.batch, self.model
        if window := model.window:
            buckets, bucket_samples = 1, window.per_step(batch.seconds) * window.samples
        else:
            buckets = batch.buckets or usual_buckets(batch.seconds, self._extreme_samples[1])
            bucket_samples = int(batch.seconds * SAMPLE_RATE) // buckets
            if not batch.buckets:  # These buckets were filled without counting their padding.
                bucket_samples = int(bucket_samples * (LENGTH_RATIO + 2 * LENGTH_JITTER))
        return PassShapes(
            buckets=buckets,
            bucket_samples=bucket_samples,
            window_samples=window.samples if window else 0,
            fastest_speed=1 + self.plan.settings.augment.speed * model.perturbs_speed,
            has_filler=model.takes_filler,
        )
