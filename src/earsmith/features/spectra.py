"""Power spectra of windows at any places in a padded batch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from earsmith.compiled import vectorised

# This many windows and their spectra stay in a core's own cache.
_BLOCK_WINDOWS = 256


def power_spectra(audio: Tensor, centres: Tensor, window: Tensor) -> Tensor:
    """(clips, frames, bins), around the (clips, frames) samples `centres`. Zeros lie outside."""
    size, (clips, width) = len(window), audio.shape
    starts = centres.clamp(0, width + size // 2)
    if audio.device.type == "cpu" and not audio.requires_grad and window.dtype == torch.float32:
        return _in_blocks(audio.float().contiguous(), starts - size // 2, window)
    padded = functional.pad(audio, (size // 2, size))
    starts = starts + torch.arange(clips, device=audio.device)[:, None] * padded.shape[1]
    windows = padded.view(-1).unfold(0, size, 1).index_select(0, starts.view(-1))
    spectrum = torch.fft.rfft(windows.view(clips, -1, size) * window)
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def _in_blocks(audio: Tensor, starts: Tensor, window: Tensor) -> Tensor:
    power = torch.empty(starts.numel(), len(window) // 2 + 1)
    windows = torch.empty(_BLOCK_WINDOWS, len(window))
    given = audio.numpy(), starts.numpy(), window.numpy()
    for first in range(0, len(power), _BLOCK_WINDOWS):
        some = windows[: len(power) - first]
        _cut(*given, first, some.numpy())
        spectrum = torch.view_as_real(torch.fft.rfft(some))
        _square(spectrum.numpy().reshape(-1), power.numpy()[first:].reshape(-1))
    return power.view(*starts.shape, -1)


@vectorised
def _cut(
    audio: NDArray[Any],
    starts: NDArray[Any],
    window: NDArray[Any],
    first: int,
    windows: NDArray[Any],
) -> None:
    for row in range(len(windows)):
        clip, frame = divmod(first + row, starts.shape[1])
        start = starts[clip, frame]
        lead = max(-start, 0)
        own, shape, found = (
            audio[clip, start + lead : start + len(window)],
            window[lead:],
            windows[row, lead:],
        )
        windows[row, :lead] = 0
        found[len(own) :] = 0
        for at in range(len(own)):
            found[at] = own[at] * shape[at]


@vectorised
def _square(parts: NDArray[Any], power: NDArray[Any]) -> None:
    for at in range(len(parts) // 2):
        real, imaginary = parts[np.uintp(2 * at)], parts[np.uintp(2 * at + 1)]
        power[at] = real * real + imaginary * imaginary
