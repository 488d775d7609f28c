"""Augmentation of a batch, decided wholly by numbers that were drawn for each clip."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from earsmith.planning.randomness import uniform
from earsmith.settings.recipe import MAX_MASKS, AugmentSettings

# Each kind of augmentation has its own columns, so that turning one off leaves the others alone.
_FREQUENCY_WARP = 0
_TIME_WARP = slice(1, 3)
WAVEFORM_DRAWS = slice(3, 8)
_FREQUENCY_MASKS = 8
_TIME_MASKS = _FREQUENCY_MASKS + 2 * MAX_MASKS
_CURVE_TERMS = 3
_SWAY = _TIME_MASKS + 2 * MAX_MASKS
_COLOUR = _SWAY + _CURVE_TERMS
_LEVEL = _COLOUR + _CURVE_TERMS
DRAWS_PER_CLIP = _LEVEL + 1


@dataclass(frozen=True)
class Augmentation:
    settings: AugmentSettings
    speeds: Tensor
    """(clips,) on the device: above 1 is faster and higher."""
    draws: Tensor
    """(clips, DRAWS_PER_CLIP) on the device, uniform in [0, 1)."""
    step_seed: int
    """The same on every rank and micro-batch of a step."""

    def drops_layer(self, index: int, probability: float) -> bool:
        """Layerdrop: whether the whole step skips this layer."""
        return bool(probability and uniform(self.step_seed, np.array([index]))[0] < probability)

    def frequency_scales(self) -> Tensor:
        """(clips,): the pitch change of the speed, times a change in the voice alone."""
        draw = 2 * self.draws[:, _FREQUENCY_WARP] - 1
        return self.speeds * (1 + self.settings.frequency_warp * draw)

    def swayed(self, places: Tensor) -> Tensor:
        """(clips, count) places on the mel scale, from 0 to 1, each moved a little."""
        return places + self.settings.frequency_sway * self._curve(_SWAY, places, torch.sin)

    def gains(self, places: Tensor) -> Tensor:
        """(clips, count): the factor on the energy at these places on the mel scale."""
        return torch.pow(10, self.settings.colour_db / 10 * self._curve(_COLOUR, places, torch.cos))

    def level_errors(self) -> Tensor:
        """(clips, 1, 1): what to add to the natural logarithm of each clip's mean energy."""
        return (
            self.settings.level_db * math.log(10) / 10 * (2 * self.draws[:, _LEVEL, None, None] - 1)
        )

    def _curve(self, column: int, places: Tensor, wave: Callable[[Tensor], Tensor]) -> Tensor:
        orders = torch.arange(1, _CURVE_TERMS + 1, device=places.device)[:, None]
        sizes = (2 * self.draws[:, column : column + _CURVE_TERMS, None] - 1) / orders
        return (sizes * wave(math.pi * orders * places[:, None])).sum(1)

    def source_frames(self, count: int, frames: Tensor) -> Tensor:
        """(clips, count): the place in the recording, in hops, of each perturbed frame.

        The tempo is the clip's speed, swaying by up to `time_warp`; both ends stay in place.
        """
        places = torch.arange(count, device=frames.device)[None]
        amount, cycles = self.draws[:, _TIME_WARP, None].unbind(1)
        angle = math.pi * (1 + (cycles * (1 + frames[:, None] / 50)).floor()) / frames[:, None]
        sway = self.settings.time_warp * (2 * amount - 1) * torch.sin(angle * places) / angle
        return (places + sway) * self.speeds[:, None]

    def mask(self, features: Tensor, frames: Tensor) -> Tensor:
        """SpecAugment on normalised features (clips, frames, bins)."""
        settings, (_, count, bins) = self.settings, features.shape
        all_bins = torch.full_like(frames, bins)
        bands = self._spans(
            _FREQUENCY_MASKS, settings.frequency_masks, settings.frequency_mask, all_bins, bins
        )
        return features.masked_fill(bands[:, None, :] | self.time_mask(frames, count)[..., None], 0)

    def time_mask(self, frames: Tensor, count: int) -> Tensor:
        """(clips, count), true on the frames to hide."""
        settings = self.settings
        return self._spans(_TIME_MASKS, settings.time_masks, settings.time_mask, frames, count)

    def _spans(self, column: int, masks: int, fraction: float, sizes: Tensor, count: int) -> Tensor:
        draws = self.draws[:, column : column + 2 * masks, None]
        widths = draws[:, 0::2] * fraction * sizes[:, None, None]
        starts = draws[:, 1::2] * (sizes[:, None, None] - widths)
        places = torch.arange(count, device=sizes.device)
        return ((places >= starts) & (places < starts + widths)).any(1)
