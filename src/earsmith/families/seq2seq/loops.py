"""Telling a decoder that is stuck in a loop from a speaker who says the same thing again."""

from collections.abc import Sequence

from earsmith.text.whisper_tokenizer import WhisperTokenizer

# Fast speech has 20 characters a second.
MOST_CHARACTERS_PER_SECOND, SPARE_CHARACTERS = 25, 20
LEAST_REPEATS, LEAST_REPEATED_TOKENS = 3, 12


def is_runaway(ids: Sequence[int], seconds: float, tokenizer: WhisperTokenizer) -> bool:
    """Whether the text ends in repeats, and is longer than anyone could say in the time."""
    return _is_too_long(ids, seconds, tokenizer) and without_repeats(ids) is not None


def _is_too_long(ids: Sequence[int], seconds: float, tokenizer: WhisperTokenizer) -> bool:
    return len(tokenizer.decode(ids)) > MOST_CHARACTERS_PER_SECOND * seconds + SPARE_CHARACTERS


def without_repeats(ids: Sequence[int]) -> list[int] | None:
    """The tokens up to the end of the first of the repeats that they end in. None if none."""
    best = None
    for period in range(1, len(ids) // LEAST_REPEATS + 1):
        kept = len(ids)
        while kept > period and ids[kept - 1] == ids[kept - 1 - period]:
            kept -= 1
        repeated = len(ids) - kept + period
        if repeated >= max(LEAST_REPEATS * period, LEAST_REPEATED_TOKENS):
            best = min(kept, best or kept)
    return None if best is None else list(ids[:best])


def cut_loop(
    ids: Sequence[int], has_ended: bool, seconds: float, tokenizer: WhisperTokenizer
) -> list[int] | None:
    """The tokens before a loop, or None if there is none.

    A backend may stop as soon as `is_runaway` holds. One that goes on gets the same result here.
    """
    if _is_too_long(ids, seconds, tokenizer):
        for end in range(LEAST_REPEATED_TOKENS, len(ids) + 1):
            if is_runaway(ids[:end], seconds, tokenizer):
                return without_repeats(ids[:end])
    return None if has_ended else without_repeats(ids)
