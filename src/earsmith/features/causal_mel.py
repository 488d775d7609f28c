"""Log-mel features that depend on no later audio, for a model that streams.

`LogMel` removes the level of the whole clip. Here the level is that of the loudest recent frame,
as in an automatic gain control. It forgets, so the hundredth utterance of a stream is as the first.
"""

import torch
from torch import Tensor
from torch.nn import functional

from earsmith.features.augment import Augmentation
from earsmith.features.mel import LogMel

# The level is the peak of a frame and so many before it.
HELD_FRAMES = 300
# It is never under that of faint speech, at about -45 dBFS, so a quiet room stays quiet.
_LEAST_LEVEL = 0.02
# These are relative to the level.
_ENERGY_FLOOR, _TYPICAL_MEAN, _TYPICAL_DEVIATION = 1e-6, -7.0, 3.0


class CausalLogMel(LogMel):
    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        """(clips, samples) to (clips, frames, bins), zero on padding."""
        with torch.autocast(audio.device.type, enabled=False):
            mel, valid = self.energies(audio, samples, augmentation)
            if augmentation:
                mel = mel * augmentation.level_offsets().exp()
            loudness = functional.pad(mel.mean(2), (HELD_FRAMES, 0))
            features = levelled(mel, loudness) * valid[..., None]
            return augmentation.mask(features, valid.sum(1)) if augmentation else features


def levelled(mel: Tensor, loudness: Tensor) -> Tensor:
    """The features of (clips, frames, bins) energies.

    `loudness` is each frame's mean energy, after those of the `HELD_FRAMES` before the first.
    """
    level = functional.max_pool1d(loudness[:, None], HELD_FRAMES + 1, 1).mT + _LEAST_LEVEL
    return (torch.log(mel / level + _ENERGY_FLOOR) - _TYPICAL_MEAN) / _TYPICAL_DEVIATION
