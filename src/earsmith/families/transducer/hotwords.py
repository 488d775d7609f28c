"""Favouring names and terms in a greedy search: a token that continues one gets a bonus.

The bonus only chooses among tokens, and never replaces a blank.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence, Set

import numpy as np
from numpy.typing import NDArray

from earsmith.text.vocabulary import check_spelling

# A greedy search cannot take a token back, and a term's first one also begins many other words.
_FIRST_SHARE, _LATER_SHARE = 0.25, 0.75


def spelt(term: str, tokens: Set[str]) -> str:
    """The term with single spaces, if each of its characters is a token."""
    text = " ".join(unicodedata.normalize("NFC", term).split())
    check_spelling(term, text, tokens)
    return text


class Hotwords:
    """A search's place is the beginning of a term that it has just written, or else ""."""

    def __init__(self, terms: Sequence[str], tokens: Sequence[str], bonus: float) -> None:
        self.terms, self.bonus, self._tokens = tuple(terms), bonus, tokens
        ids = {token: row for row, token in enumerate(tokens) if token}
        longest, self._continuations = max(map(len, ids)), defaultdict[str, set[int]](set)
        for term in terms:
            text = spelt(term, ids.keys())
            for form in {f" {text}", f" {text[0].upper()}{text[1:]}"}:
                for at in range(len(form)):
                    pieces = {form[at : at + length] for length in range(1, longest + 1)}
                    self._continuations[form[:at]] |= {ids[one] for one in pieces & ids.keys()}

    def choose(self, place: str, scores: NDArray[np.float32], best: int) -> tuple[int, str]:
        """The token to write in place of `best`, which is no blank, and the place after it."""
        offers = {best: (scores[best], "")}
        for start in ("", place):
            bonus = self.bonus * (_LATER_SHARE if start.strip() else _FIRST_SHARE)
            for token in self._continuations.get(start, ()):
                offers[token] = scores[token] + bonus, start + self._tokens[token]
        token = max(offers, key=offers.__getitem__)
        return token, offers[token][1]
