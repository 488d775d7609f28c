"""Log-mel features of a padded batch.

Speed perturbation resamples nothing here. Playing a clip faster moves its frames closer together
and scales its frequencies, so each clip gets its own hop and its own mel filters instead.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.features import devices
from earsmith.features.augment import Augmentation
from earsmith.features.masks import mean_over_time, standardise, valid_mask
from earsmith.features.spectra import power_spectra, strided_power_spectra, works_in_blocks

# Relative to the clip's mean energy, so that gain, digital silence and the empty bands that a
# codec leaves do not change the features.
_ENERGY_FLOOR = 1e-5
# Typical for log energies relative to the clip's level. Used when bins are not standardised.
_TYPICAL_MEAN, _TYPICAL_DEVIATION = -5.0, 3.0


class LogMel(nn.Module):
    """A module that turns 16 kHz audio into log-mel features, and augments them in training."""

    window: Tensor
    filters: Tensor

    def __init__(
        self,
        bins: int = 80,
        window: int = 400,
        hop: int = 160,
        fft: int = 512,
        *,
        by_bin: bool = True,
    ) -> None:
        """Set up features with `bins` frequency bands, and one frame every `hop` samples.

        Each frame covers `window` samples, padded to `fft` for the Fourier transform. `by_bin`
        standardises each mel bin within each clip, which erases much of what tells short phrases
        apart. Without it, only the clip's overall level is removed.
        """
        super().__init__()
        self.by_bin = by_bin
        self.bins, self.hop, self.fft = bins, hop, fft
        margin = (fft - window) // 2
        hann = functional.pad(torch.hann_window(window), (margin, fft - window - margin))
        self.register_buffer("window", hann, persistent=False)
        self.register_buffer("filters", self._filters(None)[0], persistent=False)

    def frames(self, samples: Tensor) -> Tensor:
        """Return how many feature frames each clip gets, given its length in samples."""
        return samples // self.hop + 1

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        """Turn zero-padded audio of (clips, samples) into features of (clips, frames, bins).

        The arguments are those of `Network.forward`. Each clip is normalised by itself, and its
        padding is zero.
        """
        with torch.autocast(audio.device.type, enabled=False):
            log_mel, valid = self.log_energies(audio, samples, augmentation)
            if self.by_bin:
                features = standardise(log_mel, valid, 1e-2)
            else:
                # Energies are averaged, since a mean of logarithms would depend on the silence.
                level = mean_over_time(log_mel.exp().mean(2, keepdim=True), valid).log()
                level = level + augmentation.level_offsets() if augmentation else level
                features = (log_mel - (level + _TYPICAL_MEAN)) * (
                    valid[..., None] / _TYPICAL_DEVIATION
                )
            return augmentation.mask(features, valid.sum(1)) if augmentation else features

    def log_energies(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None
    ) -> tuple[Tensor, Tensor]:
        """The raw (clips, frames, bins) features, and their (clips, frames) mask."""
        mel, valid = self.energies(audio, samples, augmentation)
        floor = _ENERGY_FLOOR * mean_over_time(mel.mean(2, keepdim=True), valid) + 1e-12
        return torch.log(mel + floor), valid

    def energies(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None
    ) -> tuple[Tensor, Tensor]:
        """As `log_energies`, before the logarithm."""
        frames = self.frames(samples)
        if torch.compiler.is_exporting():
            mel = self._mel_by_convolution(audio)
            valid = valid_mask(frames, mel.shape[1], audio.device)
        else:
            count = int(self.frames(devices.padded_samples(samples, audio.device)))
            valid = valid_mask(frames, count, audio.device)
            mel = self._mel_by_fft(audio, valid, augmentation)
        return mel, valid

    def _mel_by_convolution(self, audio: Tensor) -> Tensor:
        """Mel energies for export: every runtime has a fast convolution, and int8 skips it."""
        angles = np.outer(np.arange(self.fft // 2 + 1), np.arange(self.fft)) * 2 * np.pi / self.fft
        dft_basis = torch.from_numpy(np.concatenate([np.cos(angles), np.sin(angles)]).astype("f4"))
        padded = functional.pad(audio, (self.fft // 2, self.fft - self.fft // 2))[:, None]
        spectrum = functional.conv1d(padded, (dft_basis * self.window)[:, None], stride=self.hop)
        return functional.conv1d(spectrum * spectrum, self.filters.T.repeat(1, 2)[..., None]).mT

    def _mel_by_fft(
        self, audio: Tensor, valid: Tensor, augmentation: Augmentation | None
    ) -> Tensor:
        count = valid.shape[1]
        if augmentation is None:
            if not self.training and works_in_blocks(audio, self.window):
                return strided_power_spectra(audio, count, self.hop, self.window) @ self.filters
            centres = torch.arange(count, device=audio.device).repeat(len(audio), 1) * self.hop
            return power_spectra(audio, centres, self.window) @ self.filters
        centres = (augmentation.source_frames(count, valid.sum(1)) * self.hop).long()
        return power_spectra(audio, centres, self.window) @ self._filters(augmentation)

    def _filters(self, augmentation: Augmentation | None) -> Tensor:
        """(clips, fft bins, mel bins): triangles on the mel scale, over each clip's frequencies."""
        scales = augmentation.frequency_scales() if augmentation else torch.ones(1)
        hertz = torch.linspace(0, SAMPLE_RATE / 2, self.fft // 2 + 1, device=scales.device)
        positions = torch.log1p(hertz * scales[:, None] / 700) / math.log1p(SAMPLE_RATE / 2 / 700)
        positions = augmentation.warp_mel_positions(positions) if augmentation else positions
        centres = torch.arange(1, self.bins + 1, device=scales.device)
        filters = ((positions * (self.bins + 1))[..., None] - centres).abs_().neg_().add_(1).relu_()
        if augmentation:
            filters *= augmentation.equaliser_gains(centres[None] / self.bins)[:, None]
        return filters
