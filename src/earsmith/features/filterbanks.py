"""The log-mel features that Parakeet and w2v-BERT were trained on.

All that either does to a frame before taking its power is linear, so one matrix holds the window,
the Fourier transform and the rest. That also exports to any runtime.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.features.masks import stacked, valid_mask
from earsmith.features.whisper_mel import mel_filters

WINDOW, HOP, FFT, PREEMPHASIS = 400, 160, 512, 0.97


class _Filterbank(nn.Module):
    basis: Tensor
    filters: Tensor

    def __init__(self, shaping: NDArray[np.float64], filters: NDArray[np.floating]) -> None:
        """`shaping` is (WINDOW, WINDOW), and is applied to a frame. `filters` is (bins, hertz)."""
        super().__init__()
        angles = np.outer(np.arange(FFT // 2 + 1), np.arange(WINDOW)) * 2 * np.pi / FFT
        basis = np.concatenate([np.cos(angles), np.sin(angles)]) @ shaping
        for name, matrix in (("basis", basis), ("filters", np.tile(filters, 2))):
            self.register_buffer(name, torch.from_numpy(matrix.astype("f4")), persistent=False)

    def energies(self, audio: Tensor) -> Tensor:
        """(clips, samples) to (clips, frames, bins)."""
        if torch.compiler.is_exporting():  # int8 leaves convolutions as they are.
            spectra = functional.conv1d(audio[:, None], self.basis[:, None], stride=HOP)
            return functional.conv1d(spectra * spectra, self.filters[..., None]).mT
        return (stacked(audio[..., None], WINDOW, HOP) @ self.basis.T).square() @ self.filters.T


class ParakeetFeatures(_Filterbank):
    least_samples = 2 * HOP

    def __init__(self, bins: int) -> None:
        super().__init__(np.diag(np.hanning(WINDOW)), mel_filters(bins, FFT))

    def frames(self, samples: Tensor) -> Tensor:
        return samples // HOP

    def forward(self, audio: Tensor, samples: Tensor) -> Tensor:
        """(clips, frames, bins), standardised in each clip, and zero on padding."""
        with torch.autocast(audio.device.type, enabled=False):
            audio = audio - PREEMPHASIS * functional.pad(audio, (1, 0))[:, :-1]
            audio = audio * valid_mask(samples, audio.shape[1], audio.device)
            padded = functional.pad(audio, (WINDOW // 2, WINDOW // 2 - HOP))
            centred, variance = _moments((self.energies(padded) + 2**-24).log(), samples // HOP)
            return centred / (variance.sqrt() + 1e-5)


class KaldiFeatures(_Filterbank):
    """Kaldi's filterbank with two frames stacked, as w2v-BERT takes it."""

    least_samples = WINDOW + HOP

    def __init__(self, bins: int) -> None:
        emphasis = np.eye(WINDOW) - PREEMPHASIS * np.eye(WINDOW, k=-1)
        emphasis[0, 0] -= PREEMPHASIS
        shaping = np.diag(np.hanning(WINDOW) ** 0.85) @ emphasis @ (np.eye(WINDOW) - 1 / WINDOW)
        mels = np.log1p(np.fft.rfftfreq(FFT, 1 / SAMPLE_RATE) / 700)
        edges = np.linspace(np.log1p(20 / 700), mels[-1], bins + 2)
        filters = [np.interp(mels, edges[at : at + 3], [0, 1, 0]) for at in range(bins)]
        super().__init__(shaping * 2**15, np.array(filters))

    def frames(self, samples: Tensor) -> Tensor:
        return ((samples - WINDOW) // HOP + 1) // 2

    def forward(self, audio: Tensor, samples: Tensor) -> Tensor:
        """(clips, twice the frames, bins): standardised in each clip, and not yet stacked."""
        with torch.autocast(audio.device.type, enabled=False):
            logs = self.energies(audio).clamp(min=2**-23).log()
            centred, variance = _moments(logs, (samples - WINDOW) // HOP + 1)
            return centred * (variance + 1e-7).rsqrt()


def _moments(values: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """The values less each clip's mean, zero on padding, and each clip's unbiased variance."""
    own = valid_mask(frames, values.shape[1], values.device)[..., None].to(values.dtype)
    # In digital silence all frames are equal. This keeps the mean's rounding from being magnified.
    values, count = values - values[:, :1], own.sum(1, keepdim=True)
    centred = (values - (values * own).sum(1, keepdim=True) / count) * own
    return centred, centred.square().sum(1, keepdim=True) / (count - 1)
