"""Filtered power spectra of windows at arbitrary positions in a padded batch."""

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
# A mel band spans too few bins to fill a vector, so its loop runs over this many frames.
_LANES = 32


def works_in_blocks(audio: Tensor, window: Tensor) -> bool:
    return audio.device.type == "cpu" and not audio.requires_grad and window.dtype == torch.float32


def filtered_spectra(audio: Tensor, centres: Tensor, window: Tensor, filters: Tensor) -> Tensor:
    """(clips, frames, bands) energies of windows centred on the (clips, frames) sample indices.

    `filters` are (clips or 1, bins, bands). Samples beyond either end count as zero.
    """
    size, (clips, width) = len(window), audio.shape
    starts = centres.clamp(0, width + size // 2)
    if works_in_blocks(audio, window):
        return _filtered_in_blocks(audio.float().contiguous(), starts - size // 2, window, filters)
    padded = functional.pad(audio, (size // 2, size))
    starts = starts + torch.arange(clips, device=audio.device)[:, None] * padded.shape[1]
    windows = padded.view(-1).unfold(0, size, 1).index_select(0, starts.view(-1))
    spectrum = torch.fft.rfft(windows.view(clips, -1, size) * window)
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ filters


def strided_power_spectra(audio: Tensor, frames: int, hop: int, window: Tensor) -> Tensor:
    """The power spectra of windows `hop` apart, where `works_in_blocks`. It compiles nothing."""
    size = len(window)
    right = (frames - 1) * hop + size - size // 2 - audio.shape[1]
    windows = functional.pad(audio.float(), (size // 2, right)).unfold(1, size, hop)
    power = torch.empty(len(audio), frames, size // 2 + 1)
    for clip, first in product(range(len(audio)), range(0, frames, _BLOCK_WINDOWS)):
        block = slice(first, first + _BLOCK_WINDOWS)
        squares = torch.view_as_real(torch.fft.rfft(windows[clip, block] * window)).square_()
        torch.add(squares[..., 0], squares[..., 1], out=power[clip, block])
    return power


def _filtered_in_blocks(audio: Tensor, starts: Tensor, window: Tensor, filters: Tensor) -> Tensor:
    energies = torch.empty(*starts.shape, filters.shape[2])
    windows, taper = torch.empty(_BLOCK_WINDOWS, len(window)), window.numpy()
    by_band = np.ascontiguousarray(filters.expand(len(audio), -1, -1).mT.numpy())
    for samples, own_starts, bands, own_energies in zip(
        audio.numpy(), starts.numpy(), by_band, energies.numpy(), strict=True
    ):
        is_used = bands != 0
        firsts, ends = is_used.argmax(1), bands.shape[1] - is_used[:, ::-1].argmax(1)
        spans = np.stack([firsts, ends * is_used.any(1)], 1).astype(np.uintp)
        for first in range(0, len(own_starts), _BLOCK_WINDOWS):
            block = windows[: len(own_starts) - first]
            _cut_windows(samples, own_starts[first:], taper, block.numpy())
            spectra = torch.fft.rfft(block).numpy().view(np.float32)
            _filter_powers(spectra, bands, spans, own_energies[first:])
    return energies


@vectorised
def _cut_windows(
    audio: NDArray[Any], starts: NDArray[Any], window: NDArray[Any], windows: NDArray[Any]
) -> None:
    for row in range(len(windows)):
        leading_zeros = max(-starts[row], 0)
        samples = audio[starts[row] + leading_zeros : starts[row] + len(window)]
        taper, target = window[leading_zeros:], windows[row, leading_zeros:]
        windows[row, :leading_zeros] = 0
        target[len(samples) :] = 0
        for i in range(len(samples)):
            target[i] = samples[i] * taper[i]


@vectorised
def _filter_powers(
    spectra: NDArray[Any], bands: NDArray[Any], spans: NDArray[Any], energies: NDArray[Any]
) -> None:
    """`spectra` alternate real and imaginary parts. A band is zero outside its span."""
    power, total = np.empty((bands.shape[1], _LANES), np.float32), np.empty(_LANES, np.float32)
    for first in range(0, len(spectra), _LANES):
        count = min(len(spectra) - first, _LANES)
        for row in range(count):
            spectrum = spectra[first + row]
            for i in range(len(power)):
                real, imaginary = spectrum[np.uintp(2 * i)], spectrum[np.uintp(2 * i + 1)]
                power[i, row] = real * real + imaginary * imaginary
        for band in range(len(bands)):
            total[:] = 0
            for i in range(spans[band, 0], spans[band, 1]):
                weight = bands[band, i]
                for row in range(count):
                    total[row] += weight * power[i, row]
            for row in range(count):
                energies[np.uintp(first + row), band] = total[row]
