"""Power spectra of windows at arbitrary positions in a padded batch."""

from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from earsmith.compiled import vectorised

# The CPU takes this many windows at a time, so that they and their spectra fit in a core's cache.
_BLOCK_WINDOWS = 256


def works_in_blocks(audio: Tensor, window: Tensor) -> bool:
    return audio.device.type == "cpu" and not audio.requires_grad and window.dtype == torch.float32


def power_spectra(audio: Tensor, centres: Tensor, window: Tensor) -> Tensor:
    """(clips, frames, bins) spectra of windows centred on the (clips, frames) sample indices.

    Samples beyond either end of the audio count as zero.
    """
    size, (clips, width) = len(window), audio.shape
    starts = centres.clamp(0, width + size // 2)
    if works_in_blocks(audio, window):
        return _power_in_blocks(audio.float().contiguous(), starts - size // 2, window)
    padded = functional.pad(audio, (size // 2, size))
    starts = starts + torch.arange(clips, device=audio.device)[:, None] * padded.shape[1]
    windows = padded.view(-1).unfold(0, size, 1).index_select(0, starts.view(-1))
    spectrum = torch.fft.rfft(windows.view(clips, -1, size) * window)
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def strided_power_spectra(audio: Tensor, frames: int, hop: int, window: Tensor) -> Tensor:
    """`power_spectra` of windows `hop` apart, where `works_in_blocks`. It compiles nothing."""
    size = len(window)
    right = (frames - 1) * hop + size - size // 2 - audio.shape[1]
    windows = functional.pad(audio.float(), (size // 2, right)).unfold(1, size, hop)
    power = torch.empty(len(audio), frames, size // 2 + 1)
    for clip, first in product(range(len(audio)), range(0, frames, _BLOCK_WINDOWS)):
        block = slice(first, first + _BLOCK_WINDOWS)
        squares = torch.view_as_real(torch.fft.rfft(windows[clip, block] * window)).square_()
        torch.add(squares[..., 0], squares[..., 1], out=power[clip, block])
    return power


def _power_in_blocks(audio: Tensor, starts: Tensor, window: Tensor) -> Tensor:
    power = torch.empty(starts.numel(), len(window) // 2 + 1)
    windows = torch.empty(_BLOCK_WINDOWS, len(window))
    arrays = audio.numpy(), starts.numpy(), window.numpy()
    for first in range(0, len(power), _BLOCK_WINDOWS):
        block = windows[: len(power) - first]
        _cut_windows(*arrays, first, block.numpy())
        spectrum = torch.view_as_real(torch.fft.rfft(block))
        _squared_magnitudes(spectrum.numpy().reshape(-1), power.numpy()[first:].reshape(-1))
    return power.view(*starts.shape, -1)


@vectorised
def _cut_windows(
    audio: NDArray[Any],
    starts: NDArray[Any],
    window: NDArray[Any],
    first: int,
    windows: NDArray[Any],
) -> None:
    """Fill `windows` with windowed audio, from frame `first` of the flattened batch onwards."""
    for row in range(len(windows)):
        clip, frame = divmod(first + row, starts.shape[1])
        start = starts[clip, frame]
        leading_zeros = max(-start, 0)
        samples = audio[clip, start + leading_zeros : start + len(window)]
        taper, target = window[leading_zeros:], windows[row, leading_zeros:]
        windows[row, :leading_zeros] = 0
        target[len(samples) :] = 0
        for i in range(len(samples)):
            target[i] = samples[i] * taper[i]


@vectorised
def _squared_magnitudes(interleaved: NDArray[Any], power: NDArray[Any]) -> None:
    for i in range(len(interleaved) // 2):
        real, imaginary = interleaved[np.uintp(2 * i)], interleaved[np.uintp(2 * i + 1)]
        power[i] = real * real + imaginary * imaginary
