"""Audio that arrives piece by piece, as mono at 16 kHz. Where it was cut makes no difference."""

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray

from earsmith.audio.arrays import MAX_CHANNELS, check_rate, float_samples
from earsmith.audio.blocks import SAMPLE_RATE, AudioError

Audio = NDArray[np.float32]
# Floats above this are not a loud signal, but PCM integers that were never scaled.
_LARGEST_FLOAT = 100.0


class PcmDecoder:
    """Little-endian PCM bytes to (samples, channels) floats. A piece may end within a sample."""

    def __init__(self, width: int = 2, channels: int = 1) -> None:
        if width not in (1, 2, 3, 4) or not 1 <= channels <= MAX_CHANNELS:
            raise AudioError(f"it has {channels} channel(s) of {width}-byte samples")
        self.width, self.channels, self._rest = width, channels, b""

    def decode(self, piece: bytes) -> Audio:
        data = self._rest + piece
        whole = len(data) - len(data) % (self.width * self.channels)
        samples, self._rest = np.frombuffer(data, np.uint8, whole), data[whole:]
        if self.width == 3:
            samples = np.pad(samples.reshape(-1, 3), ((0, 0), (1, 0)))
        kind = {1: "u1", 2: "<i2"}.get(self.width, "<i4")
        return float_samples(samples.view(kind)).reshape(-1, self.channels)


class LiveAudio:
    def __init__(self) -> None:
        self._pcm, self._channels = PcmDecoder(), 0
        self._rate, self._resampler = SAMPLE_RATE, None

    def convert(self, piece: ArrayLike | bytes, rate: int) -> Audio:
        """A piece that is refused changes nothing. The resampler holds back a few samples."""
        check_rate(rate)
        if isinstance(piece, bytes | bytearray):
            piece = self._pcm.decode(bytes(piece))
        samples = float_samples(np.asarray(piece))
        if not np.abs(samples).max(initial=0) <= _LARGEST_FLOAT:
            raise AudioError("it holds floats that are not finite, or not between -1 and 1")
        mono, held = self._mono(samples), np.zeros(0, np.float32)
        if rate != self._rate:
            held, self._rate = self.flush(), rate
        if rate != SAMPLE_RATE:
            resampler = self._resampler or soxr.ResampleStream(rate, SAMPLE_RATE, 1, "float32")
            mono, self._resampler = resampler.resample_chunk(mono), resampler
        return np.concatenate([held, mono])

    def flush(self) -> Audio:
        nothing, resampler, self._resampler = np.zeros(0, np.float32), self._resampler, None
        return resampler.resample_chunk(nothing, last=True) if resampler else nothing

    def _mono(self, samples: Audio) -> Audio:
        """A piece may have fewer samples than channels, so an earlier piece's count is kept."""
        if samples.ndim < 2 or not samples.size:
            return samples.reshape(-1)
        if samples.ndim > 2 or min(samples.shape) > MAX_CHANNELS:
            raise AudioError(f"its shape, {samples.shape}, is not samples, or samples by channels")
        if self._channels not in samples.shape:
            self._channels = min(samples.shape)
        mono: Audio = samples.mean(1 if samples.shape[1] == self._channels else 0)
        return mono
