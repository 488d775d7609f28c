"""Mel-frequency cepstral coefficients of a padded batch."""

import math

import torch
from torch import Tensor

from earsmith.features.augment import Augmentation
from earsmith.features.masks import standardise
from earsmith.features.mel import LogMel


class Mfcc(LogMel):
    cosines: Tensor

    def __init__(self, coefficients: int, bins: int, window: int, hop: int) -> None:
        super().__init__(bins, window, hop)
        angles = (torch.arange(bins)[:, None] + 0.5) * torch.arange(coefficients) * math.pi / bins
        self.register_buffer("cosines", angles.cos() * math.sqrt(2 / bins), persistent=False)

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        """(clips, frames, coefficients), standardised in each clip, zero on padding."""
        with torch.autocast(audio.device.type, enabled=False):
            log_mel, valid = self.log_energies(audio, samples, augmentation)
            features = standardise(log_mel @ self.cosines, valid, 1e-2)
            return augmentation.mask(features, valid.sum(1)) if augmentation else features
