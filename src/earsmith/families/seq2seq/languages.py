"""Which of Whisper's language tokens stands for a language."""

from earsmith.text.languages import base_of
from earsmith.text.whisper_tokenizer import WhisperTokenizer

# Whisper's codes, where they differ from the standard ones.
_CODES = {"jv": "jw", "fil": "tl", "zh-HK": "yue"}


def token_for(language: str, tokenizer: WhisperTokenizer) -> str | None:
    """The code in its token. None if the model has none for it."""
    base = base_of(language)
    codes = _CODES.get(language), _CODES.get(base), base
    return next((code for code in codes if code in tokenizer.languages), None)


def ranked(probabilities: list[dict[str, float]]) -> list[str]:
    """The languages that several clips sound like, the likeliest first."""
    return sorted(probabilities[0], key=lambda code: -sum(one[code] for one in probabilities))
