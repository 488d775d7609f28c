"""One alphabet for a transcript and for the model's tokens, romanised where they share none."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from string import ascii_lowercase

from earsmith.errors import require_extra
from earsmith.text.alphabet import fold_letter
from earsmith.text.languages import base_of
from earsmith.text.vocabulary import FOREIGN_SHARE

# The first symbols stand between words. In a text, the breaks are the ends of clauses and of
# sentences. In a hypothesis they are pauses.
SPACE, SHORT_BREAK, LONG_BREAK, UNKNOWN_LETTER, FIRST_LETTER = range(5)
# A larger alphabet, such as Chinese, is romanised too: its confusions are too many to learn.
MOST_LETTERS = 200
_LETTERS_PER_DIGIT = 4


class Letters:
    def __init__(self, tokens: Sequence[str], text: str, language: str) -> None:
        """`tokens` are the model's, and `text` is the transcript. Both are in lower case."""
        known = {letter for token in tokens for letter in token if _is_letter(letter)}
        counts = {letter: n for letter, n in Counter(text).items() if _is_letter(letter)}
        lacking = sum(n for letter, n in counts.items() if _spelt_in(known, letter) is None)
        self.is_romanised = (
            lacking > FOREIGN_SHARE * sum(counts.values()) or len(known) > MOST_LETTERS
        )
        self._romanise = _romaniser(language) if self.is_romanised else str
        self._known = set(ascii_lowercase) if self.is_romanised else known
        self.ids = {letter: at for at, letter in enumerate(sorted(self._known), FIRST_LETTER)}
        self._symbols_of_character = cache(self._symbols_of)

    def __len__(self) -> int:
        return FIRST_LETTER + len(self.ids)

    def symbols(self, text: str) -> list[int]:
        """Punctuation gives none."""
        return [
            symbol
            for character in self._romanise(text).lower()
            for symbol in self._symbols_of_character(character)
        ]

    def _symbols_of(self, character: str) -> list[int]:
        if character.isspace():
            return [SPACE]
        if character.isnumeric():
            return [UNKNOWN_LETTER] * _LETTERS_PER_DIGIT
        if not _is_letter(character):
            return []
        spelt = _spelt_in(self._known, character)
        return [UNKNOWN_LETTER] if spelt is None else [self.ids[letter] for letter in spelt]


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def _spelt_in(alphabet: set[str], letter: str) -> str | None:
    return letter if letter in alphabet else fold_letter(letter, alphabet)


@cache
def _romaniser(language: str) -> Callable[[str], str]:
    require_extra("uroman", "align", "Aligning a script that the model does not write")
    from langcodes import Language
    from uroman import Uroman

    code = None
    with suppress(LookupError):  # uroman names languages by three letters.
        code = Language.make(base_of(language)).to_alpha3()
    return partial(Uroman().romanize_string, lcode=code)
