"""Spelling numbers out in words, by the rules of the Unicode CLDR."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from earsmith.text.languages import base_of, decimal_mark

_MAX_NUMBER_DIGITS = 12  # A longer run is an identifier, and is read digit by digit.
_ORDINAL_ENDINGS = {"en": "st|nd|rd|th", "fr": "er|ème|e", "nl": "ste|de|e", "es": r"\.?º"}


class NumberSpeller:
    """Spells out the numbers of a lower-case text, without inflecting them for case or gender."""

    def __init__(self, language: str, engine: RbnfEngine) -> None:
        self._engine = engine
        self._base = base_of(language)
        self._word_separator = (
            "" if self._base in ("ja", "km", "lo", "my", "th", "yue", "zh") else " "
        )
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

    def _spell(self, match: re.Match[str]) -> str:
        whole = "".join(str(unicodedata.decimal(c)) for c in match["whole"] if c.isdecimal())
        words = []
        if len(whole) <= _MAX_NUMBER_DIGITS and not whole.startswith("0"):
            words = [self._words(int(whole), bool(match["ending"]))]
        if not any(words):
            words = self._digit_words(whole)
        if match["part"]:
            # The engine passes fractions through floats, which loses digits. So only its word for
            # the decimal mark is used, cut out of its spelling of 3.5.
            three, five = self._digit_words("35")
            mark = self._words(3.5, False).removeprefix(three).removesuffix(five).strip()
            words += [mark, *self._digit_words(match["part"])]
        return self._word_separator.join(["", *words, ""])

    def _digit_words(self, digits: str) -> list[str]:
        return [self._words(int(digit), False) or digit for digit in digits]

    def _format(self, number: float, ordinal: bool) -> str:
        """The number in words, or an empty string if the rules cannot spell it."""
        with suppress(RbnfError, ValueError, RecursionError):
            purpose = FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL
            result = self._engine.format_number(number, purpose)
            if self._base in ("zh", "yue"):  # The default rules write 〇 for the spoken 零.
                return result.text_by_ruleset.get("spellout-cardinal", result.text)
            return result.text
        return ""


@lru_cache(maxsize=8)
def speller_for(language: str) -> NumberSpeller | None:
    """The language's speller, or None if the CLDR has no rules for it."""
    known = RbnfEngine.get_supported_languages()
    traditional = "zh_Hant" if language in ("zh-TW", "zh-HK") else ""
    for name in (traditional, language.replace("-", "_"), base_of(language)):
        if name in known:
            return NumberSpeller(language, RbnfEngine.for_language(name))
    return None
