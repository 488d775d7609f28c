"""Praat's TextGrid, in its long and short text forms.

Both forms are the same strings and numbers in the same order, and all else is comment. Read so,
as Praat reads it, a file that is cut short is noticed. praatio would return the part that is left.
"""

import re

from earsmith.aligning.readers.tiers import Tier
from earsmith.aligning.records import Passage
from earsmith.errors import UserError

_TOKEN = re.compile(
    r'"(?P<string>(?:[^"]++|"")*+)"'
    r"|(?<![^\s=])(?P<number>[-+]?\d++(?:[.,]\d*+)?(?:[eE][-+]?\d++)?)(?!\S)"
    r"|!.*|\[[ \d]{0,12}\]"
)


class _Values:
    def __init__(self, text: str, location: str) -> None:
        self._text, self._location = text, location
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup)

    def string(self) -> str:
        return self._next("string").replace('""', '"')

    def number(self) -> float:
        return float(self._next("number").replace(",", "."))

    def count(self) -> int:
        return int(max(0, min(self.number(), len(self._text))))

    def check_end(self) -> None:
        if token := next(self._tokens, None):
            raise self._fault(token, "goes on after its last tier")

    def _next(self, kind: str) -> str:
        if not (token := next(self._tokens, None)):
            raise UserError(f"{self._location} is cut short. Save it again from Praat.")
        if token.lastgroup != kind:
            raise self._fault(token, f"has a {token.lastgroup} where a {kind} belongs")
        return token[kind]

    def _fault(self, token: re.Match[str], what: str) -> UserError:
        line = self._text.count("\n", 0, token.start()) + 1
        return UserError(
            f"{self._location}, line {line}, {what}. Check that each tier's size is right, and "
            "that quotes within a text are doubled."
        )


def textgrid_tiers(text: str, location: str) -> list[Tier]:
    values = _Values(text, location)
    if "ooTextFile" not in text[:1000] or (values.string() and values.string()) != "TextGrid":
        raise UserError(
            f"{location} is not a TextGrid in the long or short text form. "
            "In Praat, use Save as text file."
        )
    values.number(), values.number()
    tiers = []
    for _ in range(0 if "<absent>" in text[:1000] else values.count()):
        is_points, name = values.string() != "IntervalTier", values.string().strip()
        values.number(), values.number()
        annotations = []
        for number in range(1, values.count() + 1):
            start = values.number()
            end = start if is_points else values.number()
            if words := values.string().strip():
                place = f"tier {name}, {'point' if is_points else 'interval'} {number}"
                annotations.append(Passage(words, place, start, end))
        tiers.append(Tier(name, annotations, is_points=is_points))
    values.check_end()
    return tiers
