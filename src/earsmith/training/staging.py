"""Copying a step's audio to a GPU while the step before it is still being computed."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from earsmith.features.masks import bounded
from earsmith.models.saved import padded


class Stage:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def copy(self, clips: Sequence[NDArray[np.float32]]) -> Tensor:
        """(clips, samples) on the device. Only the calling thread waits, on a stream of its own."""
        width = bounded(max(map(len, clips)), self._device)
        if self._stream is None:
            return padded(clips, self._device, width)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            audio = padded(clips, self._device, width)
        self._stream.synchronize()
        # Or the allocator could hand its memory to the next copy while a step still reads it.
        audio.record_stream(torch.cuda.default_stream(self._device))
        return audio


def stage_for(device: torch.device) -> Stage | None:
    """A CPU has nothing to copy, and no core to spare for doing so ahead."""
    return None if device.type == "cpu" else Stage(device)
