"""`load`: a model that stays in memory, for programs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from earsmith.audio.decode import SAMPLE_RATE, AudioError, resampled, stream_audio
from earsmith.audio.sources import Block
from earsmith.commands.listening import Decoding, listener_for
from earsmith.errors import UserError
from earsmith.inference.listener import Listener
from earsmith.inference.loading import located, open_backend
from earsmith.inference.scoring import Audio

MAX_CHANNELS = 32
RATES = range(1_000, 768_001)


class Recogniser:
    """What `load` returns."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def transcribe(
        self, audio: ArrayLike | str | Path, sample_rate: int = SAMPLE_RATE
    ) -> dict[str, Any]:
        """`text`, `confidence` and `seconds`, and for a recogniser `words`.

        `audio` is a file, or an array of floats from -1 to 1 or of PCM integers, with or without
        an axis of channels.
        """
        is_file = isinstance(audio, str | Path)
        try:
            if isinstance(audio, str | Path):
                return self._listener.hear(stream_audio(Path(audio)))
            if sample_rate not in RATES:
                raise AudioError(f"its sample rate, {sample_rate}, is not one in hertz")
            return self._listener.hear(resampled([Block(_mono(audio), int(sample_rate), "pcm")]))
        except AudioError as error:
            name = audio if is_file else "The array"
            raise UserError(f"{name!s} cannot be transcribed: {error}. Check it.") from error


def load(
    model: str | Path,
    *,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    device: str | None = None,
    network: str | None = None,
) -> Recogniser:
    """Load a run, a saved or exported model, or a Hugging Face model, to transcribe many times."""
    asked = Decoding(lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width)
    model = located(model)
    return Recogniser(listener_for(open_backend(model, device, network), model, asked))


def _mono(audio: ArrayLike) -> Audio:
    array = np.asarray(audio)
    is_pcm = array.dtype.kind in "iu" and array.dtype.itemsize <= 4
    if not (is_pcm or array.dtype.kind == "f"):
        raise AudioError(f"it holds {array.dtype}, and not floats or 8, 16 or 32-bit integers")
    if not array.size:
        raise AudioError("it holds no samples")
    if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MAX_CHANNELS):
        raise AudioError(f"its shape, {array.shape}, is not samples, or samples by channels")
    samples = array.astype(np.float32)
    if is_pcm:
        samples = samples / 2 ** (8 * array.dtype.itemsize - 1) - (array.dtype.kind == "u")
    return samples if array.ndim == 1 else samples.mean(axis=int(np.argmin(array.shape)))
