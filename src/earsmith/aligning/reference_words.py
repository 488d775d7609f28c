"""A transcript as words in the user's own spelling, and as the symbols that are aligned."""

import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from earsmith.aligning.letters import LONG_BREAK, SHORT_BREAK, SPACE, UNKNOWN_LETTER, Letters
from earsmith.aligning.records import Passage
from earsmith.decoding.gapped_alignment import Integers, Symbols
from earsmith.text.normalise import Normaliser
from earsmith.text.words import WORD, has_unspaced
from earsmith.text.written import SENTENCE_ENDS, SPOKEN_PUNCTUATION

# In nats, what it costs to begin or end a gap at a space, a short break and a long break.
_GAP_COSTS = {SPACE: 6.0, SHORT_BREAK: 4.0, LONG_BREAK: 2.0}
_WITHIN_WORD = 1e6
_SPOKEN_SIGNS = frozenset("%‰&§@+°")
_SIGN_LETTERS = 4
_ABBREVIATION_LETTERS = 3
_OPENING_CATEGORIES = ("Ps", "Pi")


@dataclass(frozen=True)
class ReferenceWords:
    """The arrays that follow `symbols` have one entry per word."""

    passages: Sequence[Passage]
    symbols: Symbols
    """A letter that may be said in another way, as in a number, has `len(letters)` added."""
    passage: Integers
    first_character: Integers
    end_character: Integers
    first_symbol: Integers
    end_symbol: Integers
    break_after: Integers

    @classmethod
    def of(
        cls, passages: Sequence[Passage], letters: Letters, normaliser: Normaliser
    ) -> "ReferenceWords":
        @cache
        def spelt(word: str) -> list[int]:
            symbols = letters.symbols(normaliser(word))
            if not symbols and any(map(_is_spoken_sign, word)):
                symbols = [UNKNOWN_LETTER] * _SIGN_LETTERS
            if _is_number(word) or _is_abbreviation(word):
                return [symbol + len(letters) for symbol in symbols]
            return [symbol + len(letters) * (symbol == UNKNOWN_LETTER) for symbol in symbols]

        ids, rows = array("i", [LONG_BREAK]), array("i")
        for number, passage in enumerate(passages):
            spans = list(_word_spans(passage.text))
            for at, (start, end) in enumerate(spans):
                word, first_symbol = passage.text[start:end], len(ids)
                ids.extend(spelt(word) or [UNKNOWN_LETTER + len(letters)])
                between = passage.text[end : spans[at + 1][0]] if at + 1 < len(spans) else None
                kind = _break_after(word, between)
                rows.extend((number, start, end, first_symbol, len(ids), kind))
                if kind != SPACE or between:
                    ids.append(kind)
        columns = np.array(rows, np.int32).reshape(-1, 6).T
        *_, first_symbols, end_symbols, kinds = columns
        costs = np.full(len(ids) + 1, _WITHIN_WORD, np.float32)
        cost_after = np.array(list(_GAP_COSTS.values()), np.float32)[kinds]
        costs[end_symbols], costs[first_symbols[1:]] = cost_after, cost_after[:-1]
        costs[:2] = costs[-1] = _GAP_COSTS[LONG_BREAK]
        return cls(passages, Symbols(np.array(ids, np.int32), costs), *columns)

    def __len__(self) -> int:
        return len(self.passage)

    def text(self, first: int, end: int) -> str:
        """These words as the user wrote them, on one line, and without a rule such as `* * *`."""
        texts = [p.text for p in self.passages[self.passage[first] : self.passage[end - 1] + 1]]
        texts[-1] = texts[-1][: self.end_character[end - 1]]
        texts[0] = texts[0][self.first_character[first] :]
        lines = filter(_has_word, "\n".join(texts).split("\n"))
        return " ".join(" ".join(lines).split())

    def passage_of(self, word: int) -> Passage:
        return self.passages[int(self.passage[word])]

    def is_number(self, word: int) -> bool:
        return _is_number(self.text(word, word + 1))


def _word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Punctuation that stands alone goes with the word before it, or if it opens, the next."""
    last: tuple[int, int] | None = None
    opened: int | None = None
    for found in WORD.finditer(text):
        start, end = found.span()
        if _has_word(found[0]):
            if last:
                yield last
            last, opened = (start if opened is None else opened, end), None
        elif last and opened is None and not _opens(found[0][0]):
            last = last[0], end
        elif opened is None:
            opened = start
    if last:
        yield last[0], last[1] if opened is None else len(text.rstrip())


def _has_word(text: str) -> bool:
    return any(character.isalnum() or _is_spoken_sign(character) for character in text)


def _opens(character: str) -> bool:
    return character in "¿¡" or unicodedata.category(character) in _OPENING_CATEGORIES


def _is_spoken_sign(character: str) -> bool:
    return character in _SPOKEN_SIGNS or unicodedata.category(character) == "Sc"


def _is_number(word: str) -> bool:
    return any(character.isdigit() or _is_spoken_sign(character) for character in word)


def _is_abbreviation(word: str) -> bool:
    return word.endswith(".") and word.istitle() and len(word) <= _ABBREVIATION_LETTERS + 1


def _break_after(word: str, between: str | None) -> int:
    """`between` is the white space up to the next word, or None at the end of a passage."""
    ending = set(word[max((at for at, c in enumerate(word) if c.isalnum()), default=0) :])
    if between is None or (not ending.isdisjoint(SENTENCE_ENDS) and not _is_abbreviation(word)):
        return LONG_BREAK
    is_clause_end = not ending.isdisjoint(SPOKEN_PUNCTUATION) or "\n" in between
    return SHORT_BREAK if is_clause_end or (between and has_unspaced(word)) else SPACE
