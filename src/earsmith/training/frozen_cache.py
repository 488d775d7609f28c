"""For `--tune head`: the output of the frozen layers for each clip, computed once.

A clip is computed when a step first needs it, so pauses, budgets and ranks need no special case.
"""

import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earsmith.families.model import pad_clips
from earsmith.features import devices
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.store.reader import Clips
from earsmith.training.clip_cache import ClipCache
from earsmith.training.mixture import covering_epochs
from earsmith.training.plan_run import RunPlan

# The cache takes at most this share of the disk's free space.
FREE_DISK_SHARE = 0.5


class FrozenCache:
    def __init__(
        self,
        path: Path,
        clips: Clips,
        encoder: PretrainedEncoder,
        *,
        precision: torch.dtype,
        stored: torch.dtype,
        most_bytes: float,
        filling_epochs: float = 1.0,
    ) -> None:
        """Outputs are computed in `precision` and kept as `stored`. Past `most_bytes`, none is."""
        self._clips, self._encoder = clips, encoder
        self._precision, self._stored = precision, stored
        self._samples = np.maximum(clips.samples, encoder.least_samples)
        frames = encoder.frames(torch.from_numpy(self._samples)).numpy()
        self._kept = ClipCache(path, frames, encoder.width, stored, most_bytes)
        self.bytes, self.share = self._kept.bytes, float(self._kept.fits.sum() / max(len(clips), 1))
        self.filling_epochs = filling_epochs
        """How many epochs pass before every clip has come: more than one if weights thin some."""
        self.seconds_saved = 0.0
        """The time spent so far on clips that later epochs will only read."""

    def close(self) -> None:
        self._kept.close()

    def samples(self, clips: Sequence[int]) -> Tensor:
        return torch.from_numpy(self._samples[list(clips)])

    def outputs(self, clips: Sequence[int], filler_rows: int = 0) -> Tensor:
        """(frames, width) in fp32 on the encoder's device: these clips', and then the filler's."""
        found = {clip: self._kept.read(clip) for clip in clips}
        if any(outputs is None for outputs in found.values()):
            started = time.monotonic()
            # All are computed, so that rounding does not depend on where a killed job stopped.
            computed = self._computed(list(found), filler_rows)
            for clip, outputs in zip(list(found), computed, strict=True):
                if found[clip] is None:
                    found[clip] = outputs
                    with suppress(OSError):  # On a full disk, the clip is only computed again.
                        self._kept.write(clip, outputs)
            kept_share = float(self._kept.fits[list(found)].mean())
            self.seconds_saved += kept_share * (time.monotonic() - started)
        own = [one for clip in clips if (one := found[clip]) is not None]
        frames = int(self._encoder.frames(torch.tensor(self._encoder.least_samples)))
        filler = own[0].new_zeros(filler_rows * frames, self._encoder.width)
        return devices.send(torch.cat([*own, filler]), self._device).float()

    @property
    def _device(self) -> torch.device:
        return next(self._encoder.parameters()).device

    @torch.no_grad()
    def _computed(self, clips: list[int], filler_rows: int) -> list[Tensor]:
        encoder, device, was_training = self._encoder, self._device, self._encoder.training
        with ThreadPoolExecutor() as readers:
            audio = list(readers.map(self._clips.audio, clips))
        audio += [np.zeros(encoder.least_samples, np.float32)] * filler_rows
        samples = functional.pad(self.samples(clips), (0, filler_rows), value=encoder.least_samples)
        try:
            with torch.autocast(device.type, self._precision, self._precision != torch.float32):
                padded = pad_clips(audio, device, int(devices.padded_samples(samples, device)))
                outputs = encoder.eval().frozen_outputs(padded, samples)[: len(clips)]
        finally:
            encoder.train(was_training)
        # In one copy, since each makes the host wait for the device.
        return list(torch.cat(outputs).to("cpu", self._stored).split([*map(len, outputs)]))


class FrozenCaches(NamedTuple):
    train: FrozenCache
    dev: FrozenCache
    """In fp32, as every evaluation is."""


def open_caches(
    plan: RunPlan, encoder: PretrainedEncoder, precision: torch.dtype, cleanup: ExitStack
) -> FrozenCaches:
    folder = plan.run.cache
    folder.mkdir(exist_ok=True)
    taken = sum(path.stat().st_blocks * 512 for path in folder.iterdir())
    room = FREE_DISK_SHARE * (shutil.disk_usage(folder).free + taken)
    room = min(room, plan.settings.execution.cache_gb * 1e9)
    exact = torch.float32
    dev = FrozenCache(
        folder / "dev", plan.dev, encoder, precision=exact, stored=exact, most_bytes=room
    )
    cleanup.callback(dev.close)
    train = FrozenCache(
        folder / "train",
        plan.train,
        encoder,
        precision=precision,
        stored=torch.bfloat16,
        most_bytes=room - dev.bytes,
        filling_epochs=covering_epochs(plan.train, plan.settings.data.weights, plan.scales),
    )
    cleanup.callback(train.close)
    return FrozenCaches(train, dev)
