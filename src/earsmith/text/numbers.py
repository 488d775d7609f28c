"""Numbers in words, by the rules of the Unicode CLDR."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from earsmith.text.languages import base_of, decimal_mark

_LONGEST_DIGITS = 12  # A longer run is an identifier, and is read digit by digit.
_ORDINAL_ENDINGS = {"en": "st|nd|rd|th", "fr": "er|ème|e", "nl": "ste|de|e", "es": r"\.?º"}


class Speller:
    """Spells out the numbers of a lower-case text. It does not decline them for case or gender."""

    def __init__(self, language: str, engine: RbnfEngine) -> None:
        self._engine = engine
        self._base = base_of(language)
        self._gap = "" if self._base in ("ja", "km", "lo", "my", "th", "yue", "zh") else " "
        point = decimal_mark(language)
        group = f"[{',' if point == '.' else '.'}'’\u00a0\u202f\u2009]"
        self._pattern = re.compile(
            rf"(?P<whole>[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?!\d)|\d+)"
            rf"(?:{re.escape(point)}(?P<part>\d+)"
            rf"|(?P<ending>{_ORDINAL_ENDINGS.get(self._base, '(?!)')})\b)?"
        )
        self._words = lru_cache(maxsize=100_000)(self._format)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._spell, text)

    def _spell(self, found: re.Match[str]) -> str:
        whole = "".join(str(unicodedata.decimal(c)) for c in found["whole"] if c.isdecimal())
        words = []
        if len(whole) <= _LONGEST_DIGITS and not whole.startswith("0"):
            words = [self._words(int(whole), bool(found["ending"]))]
        if not any(words):
            words = self._digits(whole)
        if found["part"]:
            # The engine reads fractions through floats, so only its word for the mark is taken.
            three, five = self._digits("35")
            mark = self._words(3.5, False).removeprefix(three).removesuffix(five).strip()
            words += [mark, *self._digits(found["part"])]
        return self._gap.join(["", *words, ""])

    def _digits(self, digits: str) -> list[str]:
        return [self._words(int(digit), False) or digit for digit in digits]

    def _format(self, number: float, ordinal: bool) -> str:
        with suppress(RbnfError, ValueError, RecursionError):
            purpose = FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL
            result = self._engine.format_number(number, purpose)
            if self._base in ("zh", "yue"):  # Their default writes 〇 for the spoken 零.
                return result.text_by_ruleset.get("spellout-cardinal", result.text)
            return result.text
        return ""


@lru_cache(maxsize=8)
def speller_for(language: str) -> Speller | None:
    """None for a language without rules, whose digits then stay as they are."""
    known = RbnfEngine.get_supported_languages()
    traditional = "zh_Hant" if language in ("zh-TW", "zh-HK") else ""
    for name in (traditional, language.replace("-", "_"), base_of(language)):
        if name in known:
            return Speller(language, RbnfEngine.for_language(name))
    return None
