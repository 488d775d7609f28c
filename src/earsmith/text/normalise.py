"""The one normaliser for training, scoring and language models.

The result is lower-case words in composed Unicode, set apart by single spaces. It holds letters,
their marks, apostrophes inside words, and digits only where the language's numbers are unknown.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from earsmith.text.languages import DOTLESS_I, UNKNOWN, base_of, language_code

# Forms that differ from a letter only in print. Full NFKC would also turn ™ into tm, and take
# Thai vowels apart.
_PRINTED_FORMS = ("<wide>", "<narrow>", "<font>", "<isolated>", "<initial>", "<medial>", "<final>")
_LIGATURES = frozenset("ﬀﬁﬂﬃﬄﬅﬆĳĲŀĿǄǅǆǇǈǉǊǋǌſ")
_APOSTROPHES = "'’‘`´′‛׳"
_JOINERS = "\u200c\u200d"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_BREAK = "\x1f"  # Stands for punctuation until its neighbours are known.

_DIGIT = re.compile(r"\d")
_LONE_APOSTROPHE = re.compile(rf"(?<![^\s{_BREAK}'])'+|'+(?![^\s{_BREAK}'])")
_INNER_APOSTROPHE = re.compile(rf"(?<=[^\s{_BREAK}])['ʼ]+(?=[^\s{_BREAK}])")
_IDLE_JOINER = re.compile(rf"(?<![\u0600-\u0dff])[{_JOINERS}]+|[{_JOINERS}]+(?![\u0600-\u0dff])")
_IDLE_DOT = re.compile("(?<!l)·|·(?!l)")  # Catalan spells l·l.
_UNSPACED_BREAK = re.compile(rf"(?<=[{_UNSPACED}]){_BREAK}+(?=[{_UNSPACED}])")


class _Table(dict[int, str]):
    """A table for `str.translate` that works each entry out when it is first met."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, point: int) -> str:
        self[point] = self._rule(chr(point))
        return self[point]


def _plain_form(character: str) -> str:
    if character in _LIGATURES or unicodedata.decomposition(character).startswith(_PRINTED_FORMS):
        return unicodedata.normalize("NFKC", character)
    return character


def _kept_form(character: str) -> str:
    category = unicodedata.category(character)
    if character in _APOSTROPHES:
        return "'"
    if character in _JOINERS or character == "·":
        return character
    if category == "Cf" or character in "ـ\u20e3" or "VARIATION" in unicodedata.name(character, ""):
        return ""
    if character.isspace():
        return " "
    if character in "ºª":
        return _BREAK
    return character if category[0] in "LM" or category == "Nd" or character == "〇" else _BREAK


_PLAIN_FORMS, _KEPT_FORMS = _Table(_plain_form), _Table(_kept_form)


@dataclass(frozen=True)
class Normaliser:
    language: str = UNKNOWN
    replacements: Mapping[str, str] = field(default_factory=dict)
    """The user's own, applied first and whatever the case."""
    folds: Mapping[str, str] = field(default_factory=dict)
    """Stray letters, and the letters that stand for them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "language", language_code(self.language))

    def __call__(self, text: str) -> str:
        text = self.lowered(text)
        if self.replacements:
            pattern, table = self._replacing
            text = pattern.sub(lambda found: table[found[0]], text)
        if _DIGIT.search(text):
            from earsmith.text.numbers import speller_for

            if speller := speller_for(self.language):
                text = self.lowered(speller(text))
        text = text.translate(_KEPT_FORMS)
        if not text.isascii():
            text = _IDLE_DOT.sub(_BREAK, _IDLE_JOINER.sub("", text))
            text = unicodedata.normalize("NFC", _UNSPACED_BREAK.sub("", text))
        if "'" in text or "ʼ" in text:
            text = _INNER_APOSTROPHE.sub("'", _LONE_APOSTROPHE.sub(" ", text))
        return self.folded(text)

    def folded(self, text: str) -> str:
        # `split` takes _BREAK for white space.
        return " ".join((text.translate(self._folding) if self.folds else text).split())

    def lowered(self, text: str) -> str:
        if not text.isascii():
            text = unicodedata.normalize("NFC", text.translate(_PLAIN_FORMS)).replace("İ", "i")
        if base_of(self.language) in DOTLESS_I:
            text = text.replace("I", "ı")
        return text.lower()

    @cached_property
    def _replacing(self) -> tuple[re.Pattern[str], dict[str, str]]:
        table = {self.lowered(old): self.lowered(new) for old, new in self.replacements.items()}
        return re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True)))), table

    @cached_property
    def _folding(self) -> dict[int, str]:
        return {ord(letter): fold for letter, fold in self.folds.items()}

    def to_dict(self) -> dict[str, Any]:
        return {
            "language": self.language,
            "replacements": dict(self.replacements),
            "folds": dict(self.folds),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Normaliser":
        return cls(saved["language"], saved["replacements"], saved["folds"])
