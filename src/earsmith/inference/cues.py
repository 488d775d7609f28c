"""Dividing timed words into subtitle cues of one or two lines.

Each place between two words has a cost of breaking there, which is lowest after a sentence, then
after a clause, and then in a pause. The cues are those of least total cost within the limits, so
an early break is taken if it spares a worse one later.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from earsmith.families.hypothesis import Word
from earsmith.text.words import has_unspaced
from earsmith.text.written import SENTENCE_ENDS

LINE_COLUMNS, CUE_SECONDS = 42, 6.5
# A longer pause always ends a cue.
PAUSE_SECONDS = 0.8

# The costs of a break. One below zero is made even where the words would fit in one cue.
_AFTER_SENTENCE, _AFTER_CLAUSE, _IN_SPEECH, _WITHIN_WORD = -6.0, 1.0, 16.0, 100.0
# A pause of this length halves the cost of a break in speech.
_HALVING_SECONDS, _LETTER_SECONDS = 0.15, 0.012
# A word alone costs more than any break between words, and other short cues up to `_SHORT_CUE`.
_ORPHAN, _SHORT_CUE, _SHORT_COLUMNS = 40.0, 8.0, 16
# A break between lines matters this much less than one between cues.
_LINE_SHARE = 0.3

_SENTENCE_END = re.compile(rf"[{SENTENCE_ENDS}]\W*$")
_CLAUSE_END = re.compile(rf"[{SENTENCE_ENDS},;:،؛、，；：፣၊—–]\W*$")
# An initial, or a title without a vowel, such as Mr. or Dr.
_ABBREVIATION = re.compile(r"\W*(?:[A-HJ-Z]|[A-Z][b-df-hj-np-tv-xz]{1,2})\.")
# Marks and letters that belong to the character before them, and to the one after them.
_TRAILING = re.compile(r"[ー々ぁぃぅぇぉっゃゅょァィゥェォッャュョะาำๆະາຳໆ]|[^\w¿¡]+$")
_LEADING = re.compile(r"[เ-ไເ-ໄ្္「『（(«¿¡]$")


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def cues_of(words: Sequence[Word], text: str) -> list[Cue]:
    words = [word for word in words if word["word"].strip()]
    if not words:
        return []
    layout = _Layout(words, text)
    # For the first n words: the least cost, and the indices that bound the last cue's lines.
    best: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for end in range(1, len(words) + 1):
        best.append(min((best[edges[0]][0] + cost, edges) for cost, edges in layout.ending_at(end)))
    cues, end = [], len(words)
    while end:
        edges = best[end][1]
        lines = [layout.line(*span) for span in pairwise(edges)]
        cues.append(Cue(words[edges[0]]["start"], words[end - 1]["end"], lines))
        end = edges[0]
    return cues[::-1]


def is_tight(before: str, after: str) -> bool:
    """Whether these would be written with no space between them."""
    return has_unspaced(before[-2:]) and has_unspaced(after[:2])


class _Layout:
    """The cues that the words could form. Place n lies before word n."""

    def __init__(self, words: Sequence[Word], text: str) -> None:
        self._words = words
        # A line break within a word could end the cue.
        self._texts = [" ".join(word["word"].split()) for word in words]
        self._spaces = list(_spaces_before(self._texts, text))
        self._pauses = [0.0, *(b["start"] - a["end"] for a, b in pairwise(words))]
        widths = (_columns(s + word) for s, word in zip(self._spaces, self._texts, strict=True))
        self._offsets = [0, *accumulate(widths)]
        self._break_costs = [0.0, *self._costs_of_breaks(), 0.0]

    def line(self, first: int, end: int) -> str:
        return "".join(self._spaces[at] + self._texts[at] for at in range(first, end)).strip()

    def ending_at(self, end: int) -> Iterator[tuple[float, tuple[int, ...]]]:
        """The cost and the lines' edges of each cue that may end here. One word always may."""
        for first in range(end - 1, -1, -1):
            width, is_single = self._width(first, end), first == end - 1
            if not is_single and (
                self._pauses[first + 1] > PAUSE_SECONDS
                or self._words[end - 1]["end"] - self._words[first]["start"] > CUE_SECONDS
                or width > 2 * LINE_COLUMNS + 1
            ):
                return
            cost = self._break_costs[end] + self._cost_of_brevity(first, end)
            if is_single or width <= LINE_COLUMNS:
                yield cost, (first, end)
                continue
            for middle in range(first + 1, end):
                if (upper := self._width(first, middle)) > LINE_COLUMNS:
                    break
                if (lower := self._width(middle, end)) <= LINE_COLUMNS:
                    wrap = max(self._break_costs[middle], 0) + 6 * abs(upper - lower) / width
                    wrap += self._cost_of_brevity(first, middle)
                    wrap += self._cost_of_brevity(middle, end)
                    yield cost + _LINE_SHARE * wrap, (first, middle, end)

    def _width(self, first: int, end: int) -> int:
        return self._offsets[end] - self._offsets[first] - len(self._spaces[first])

    def _cost_of_brevity(self, first: int, end: int) -> float:
        if end - first == 1:
            return _ORPHAN
        return _SHORT_CUE * max(1 - self._width(first, end) / _SHORT_COLUMNS, 0)

    def _costs_of_breaks(self) -> Iterator[float]:
        # CTC marks only a moment of each sound, which leaves a gap even between fluent words.
        usual = median([pause for pause in self._pauses if pause < 0.25])
        is_punctuated = any(map(_SENTENCE_END.search, self._texts))
        has_capitals = any(word != word.lower() for word in self._texts)
        for place, (before, after) in enumerate(pairwise(self._texts), 1):
            pause = max(self._pauses[place] - usual, 0)
            # Where the pauses are alike, it is better to end on a long word than on "the" or "of".
            length = _LETTER_SECONDS * (min(len(before), 7) - min(len(after), 7) / 2)
            in_speech = _IN_SPEECH * math.exp2(-(pause + length) / _HALVING_SECONDS)
            # In a script without spaces between words, a space ends a phrase.
            is_phrase_end = self._spaces[place] and is_tight(before, after)
            if _TRAILING.match(after) or _LEADING.search(before) or not _columns(after[0]):
                yield _WITHIN_WORD
            elif _ABBREVIATION.fullmatch(before):
                yield _IN_SPEECH + in_speech
            elif _SENTENCE_END.search(before) and not (has_capitals and after[0].islower()):
                yield _AFTER_SENTENCE
            elif _CLAUSE_END.search(before) or is_phrase_end:
                yield _AFTER_CLAUSE - 4 * pause
            else:
                # Without punctuation, a pause of some 0.4 s stands in for the end of a sentence.
                yield in_speech + (2 if is_punctuated else -2)


def _spaces_before(words: Sequence[str], text: str) -> Iterator[str]:
    """As in `text`. For a word that it lacks, as the script has them."""
    position, before = 0, ""
    for word in words:
        if (found := text.find(word, position)) >= 0:
            yield " " * (found > position)
            position = found + len(word)
        else:
            yield " " * (not is_tight(before, word))
        before = word


def _columns(text: str) -> int:
    """A Chinese or Japanese character takes two, and a mark on another letter takes none."""
    return sum(
        1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
        if unicodedata.category(character) != "Mn"
    )
