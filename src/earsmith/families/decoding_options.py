"""How the user asks for a model to be decoded."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from earsmith.errors import UserError
from earsmith.families.stream import check_timing
from earsmith.text.languages import UNKNOWN, language_code

MAX_BEAM_WIDTH = 4_096


class LanguageModelRecord(TypedDict):
    """The language model that gave a result, and its weights."""

    name: str
    digest: str
    lm_weight: float
    word_bonus: float
    unknown_letter: float


@dataclass(frozen=True)
class DecodingOptions:
    """None stands for the default, which for the weights means those tuned on dev."""

    lm: str | Path | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    hotwords: Sequence[str] = ()
    hotword_bonus: float | None = None
    beam_width: int | None = None
    language: str | None = None
    latency: float | None = None
    """In seconds. With None, a streaming model hears a clip whole."""

    def __post_init__(self) -> None:
        check_timing(self.latency)
        if self.beam_width is not None and not 1 <= self.beam_width <= MAX_BEAM_WIDTH:
            raise UserError(f"--beam-width is {self.beam_width}. Give 1 to {MAX_BEAM_WIDTH:,}.")
        for name, least in (("lm_weight", 0), ("word_bonus", -100), ("hotword_bonus", -100)):
            if (value := getattr(self, name)) is not None and not least <= value <= 100:
                raise UserError(f"--{name.replace('_', '-')} is {value:g}. Give {least} to 100.")
        if self.hotword_bonus is not None and not self.hotwords:
            raise UserError("--hotword-bonus has no effect without a word. Add --hotword WORD.")
        if self.language is not None:
            code = language_code(self.language)
            object.__setattr__(self, "language", None if code == UNKNOWN else code)
        if isinstance(self.hotwords, str):
            object.__setattr__(self, "hotwords", [self.hotwords])

    @property
    def needs_search(self) -> bool:
        """If not, greedy decoding gives what was asked for."""
        return bool(self.lm or self.hotwords or self.beam_width or self.word_bonus)


def those_accepted(terms: Sequence[str], check: Callable[[str], object]) -> list[str]:
    """The terms for which `check` raises no `UserError`."""
    accepted = []
    for term in terms:
        with suppress(UserError):
            check(term)
            accepted.append(term)
    return accepted
