"""`load`: a model that stays in memory, for programs."""

from collections.abc import Sequence
from pathlib import Path

from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.recogniser import Recogniser
from earsmith.inference.loading import ModelSource, load_recogniser


def load(
    model: str | Path,
    *,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    language: str | None = None,
    device: str | None = None,
    network: str | None = None,
) -> Recogniser:
    """Load a run, a saved or exported model, or a Hugging Face model, to transcribe many times."""
    options = DecodingOptions(
        lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width, language
    )
    return load_recogniser(ModelSource.find(model, network), options, device)
