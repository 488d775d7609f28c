"""Augmentation of samples: a shift in time, a room, background noise and a telephone line."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.audio.responses import convolved
from earsmith.features.augment import WAVEFORM_DRAWS
from earsmith.features.noise import NOISE_DRAWS, varied_noise
from earsmith.features.rooms import ROOM_DRAWS, between, simulated_room, telephone_band
from earsmith.runs.sounds import Sound
from earsmith.settings.recipe import AugmentSettings

Audio = NDArray[np.float32]

# At a run's first step, noise that fades in is this much quieter.
FADE_DB = 30.0
# The columns of a clip's draws. Each kind has its own, so turning one off does not change the rest.
_HAS_ROOM, _HAS_NOISE, _HAS_TELEPHONE, _SNR = range(4)
_ROOM = slice(4, 4 + ROOM_DRAWS)
_NOISE = slice(_ROOM.stop, _ROOM.stop + NOISE_DRAWS)
ACOUSTIC_DRAWS = _NOISE.stop
_TELEPHONE = telephone_band()


@dataclass(frozen=True)
class WaveformAugmenter:
    """A pure function of the audio and its random numbers. It never changes a length."""

    settings: AugmentSettings
    noises: Sequence[Sound] = field(default=(), repr=False)
    rooms: Sequence[Sound] = field(default=(), repr=False)
    """Without any, rooms are simulated."""
    corpus_noises: Sequence[Audio] = field(default=(), repr=False)
    """These are mixed as they are, over a whole example."""

    @property
    def is_idle(self) -> bool:
        return not (self.settings.shift_seconds or self.corpus_noises or self.has_acoustics)

    @property
    def has_acoustics(self) -> bool:
        return bool(self.noises or self.settings.rooms or self.settings.telephone)

    def __call__(
        self,
        audio: Audio,
        draws: NDArray[np.float32],
        clip_samples: NDArray[np.int64],
        clip_draws: NDArray[np.float64],
        steps_done: int = 0,
    ) -> Audio:
        """Augment an example, whose row of random numbers is `draws`.

        Each of its clips has its own room, noise and line, by its row of `clip_draws`, which is
        (clips, ACOUSTIC_DRAWS). `clip_samples` are their lengths before speed perturbation.
        """
        shift_draw, *noise_draws = draws[WAVEFORM_DRAWS].tolist()
        audio = self._shifted(audio, shift_draw)
        if not self.has_acoustics:
            return self._with_corpus_noise(audio, *noise_draws)
        ends = (np.cumsum(clip_samples) * len(audio) // clip_samples.sum()).tolist()
        clips = list(zip(map(slice, [0, *ends], ends), clip_draws.tolist(), strict=True))
        audio = audio.copy()  # The loader's cache holds the original.
        for span, row in clips:
            if row[_HAS_ROOM] < self.settings.rooms:
                audio[span] = self._in_room(audio[span], row[_ROOM])
            if self.noises and row[_HAS_NOISE] < self.settings.noise:
                self._add_noise(audio[span], row, steps_done)
        audio = self._with_corpus_noise(audio, *noise_draws)
        for span, row in clips:
            if row[_HAS_TELEPHONE] < self.settings.telephone:
                audio[span] = convolved(audio[span], _TELEPHONE)
        return audio

    def _shifted(self, audio: Audio, draw: float) -> Audio:
        max_shift_samples = min(self.settings.shift_seconds * SAMPLE_RATE, len(audio) / 4)
        if not (shift := round(max_shift_samples * (2 * draw - 1))):
            return audio
        silence = np.zeros(abs(shift), audio.dtype)
        return np.concatenate((silence, audio[:-shift]) if shift > 0 else (audio[-shift:], silence))

    def _in_room(self, clip: Audio, draws: Sequence[float]) -> Audio:
        if self.rooms:
            reverberant = convolved(clip, self.rooms[int(draws[0] * len(self.rooms))])
        else:
            reverberant = convolved(clip, simulated_room(self.settings.room_rt60, draws))
        return _scaled_to(reverberant, _energy(clip))

    def _add_noise(self, clip: Audio, row: Sequence[float], steps_done: int) -> None:
        snr_db = between(self.settings.noise_snr, row[_SNR])
        if steps_done < self.settings.noise_fade_steps:
            snr_db += FADE_DB * (1 - steps_done / self.settings.noise_fade_steps)
        noise = varied_noise(self.noises, len(clip), row[_NOISE])
        clip += _scaled_to(noise, _energy(clip) / 10 ** (snr_db / 10))

    def _with_corpus_noise(self, audio: Audio, *draws: float) -> Audio:
        mix_draw, file_draw, start_draw, snr_draw = draws
        if not (noises := self.corpus_noises) or mix_draw >= self.settings.noise:
            return audio
        noise = noises[int(file_draw * len(noises)) % len(noises)]
        start = int(start_draw * max(len(noise) - len(audio), 0))
        noise = noise[start : start + len(audio)]
        if len(noise) < len(audio):
            noise = np.resize(noise, len(audio))
        snr_db = between(self.settings.noise_snr, snr_draw)
        power_ratio = float(audio @ audio) / (float(noise @ noise) + 1e-9)
        mixed: Audio = audio + noise * (power_ratio / 10 ** (snr_db / 10)) ** 0.5
        return mixed


def _energy(audio: Audio) -> float:
    """BLAS is avoided, because its sum may depend on its number of threads."""
    return float(np.einsum("i,i->", audio, audio))


def _scaled_to(audio: Audio, energy: float) -> Audio:
    """In place. Silence stays silence."""
    audio *= (energy / (_energy(audio) + 1e-12)) ** 0.5
    return audio
