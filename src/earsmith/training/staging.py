"""Copying a step's audio to a GPU while the step before it is still being computed."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from earsmith.families.model import pad_clips
from earsmith.features.masks import bounded


class DeviceCopier:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def copy(self, clips: Sequence[NDArray[np.float32]]) -> Tensor:
        """(clips, samples) on the device. Only the calling thread waits, on a stream of its own."""
        width = bounded(max(map(len, clips)), self._device)
        if self._stream is None:
            return pad_clips(clips, self._device, width)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            audio = pad_clips(clips, self._device, width)
        self._stream.synchronize()
        # Without this, the allocator could reuse its memory while a step still reads it.
        audio.record_stream(torch.cuda.default_stream(self._device))
        return audio


def copier_for(device: torch.device) -> DeviceCopier | None:
    """A CPU has nothing to copy, and no core to spare for doing so ahead."""
    return None if device.type == "cpu" else DeviceCopier(device)
