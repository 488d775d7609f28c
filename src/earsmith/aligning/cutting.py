"""Cutting runs of placed words into clips: in pauses, and where possible between sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from earsmith.aligning.hypothesis_letters import SHORT_PAUSE_SECONDS, HypothesisLetters
from earsmith.aligning.letters import LONG_BREAK
from earsmith.aligning.loudness import Loudness
from earsmith.aligning.placed_words import HeardWord, WordFit
from earsmith.aligning.records import AlignedWord, Clip
from earsmith.aligning.reference_words import ReferenceWords

# A clip's edge is the quietest moment at this distance from its first or last letter.
LEAST_ROOM_SECONDS, MOST_ROOM_SECONDS = 0.2, 0.45
# A longer pause, such as music, is in no clip.
_MOST_PAUSE_SECONDS = 2.0
_CLEAR_PAUSE_SECONDS = 0.5
# The costs that choose the cuts. A clip's is 0 at this share of the longest, and 1 at twice that.
_BEST_LENGTH_SHARE = 0.4
_NO_PAUSE_COST, _UNHEARD_WORD_COST = 6.0, 3.0
_COST_AT_BREAK = np.array([0.8, 0.4, 0.0])
_LETTER_SECONDS = 0.06


@dataclass(frozen=True)
class Cutter:
    heard: HypothesisLetters
    text: ReferenceWords
    fit: WordFit
    loudness: Loudness
    max_seconds: float

    def trimmed(self, run: Sequence[HeardWord]) -> Sequence[HeardWord]:
        """From its first pause to its last. What runs on into other speech cannot be cut out."""
        starts = (at for at, word in enumerate(run) if self._may_start(word))
        ends = (at + 1 for at in reversed(range(len(run))) if self._may_end(run[at]))
        return run[next(starts, len(run)) : next(ends, 0)]

    def _may_start(self, word: HeardWord) -> bool:
        start, _ = self._span(word)
        return self._is_edge(word.first_letter, word.first_word, start - MOST_ROOM_SECONDS)

    def _may_end(self, word: HeardWord) -> bool:
        return self._is_edge(word.end_letter, word.end_word, self._span(word)[1])

    def _is_edge(self, next_letter: int, next_word: int, room_start: float) -> bool:
        pause = self.heard.pause_before[next_letter]
        if not next_word or self.text.break_after[next_word - 1] == LONG_BREAK:
            return bool(pause >= SHORT_PAUSE_SECONDS / 2)
        # Within a sentence, a sound that goes on may be its next word, which the model missed.
        return bool(pause >= SHORT_PAUSE_SECONDS) and self.loudness.has_quiet(
            room_start, room_start + MOST_ROOM_SECONDS
        )

    def pieces(self, run: Sequence[HeardWord]) -> Iterator[Sequence[HeardWord]]:
        """A word that alone exceeds `max_seconds` is a piece too."""
        speakers = [self.text.passage_of(word.word).speaker for word in run]
        forced = [
            at
            for at in range(1, len(run))
            if speakers[at] != speakers[at - 1]
            or self._pause(run[at - 1], run[at]) > _MOST_PAUSE_SECONDS
        ]
        for first, end in pairwise([0, *forced, len(run)] if run else []):
            part = run[first:end]
            yield from (part[start:stop] for start, stop in pairwise(self._cuts(part)))

    def _pause(self, left: HeardWord, right: HeardWord) -> float:
        return float(self.heard.pause_before[left.end_letter : right.first_letter + 1].sum())

    def _cuts(self, run: Sequence[HeardWord]) -> list[int]:
        """The cheapest places to cut, with the run's two ends."""
        spans = np.array([self._span(word) for word in run])
        starts, ends = spans[:, 0] - MOST_ROOM_SECONDS, spans[:, 1] + MOST_ROOM_SECONDS
        pauses = np.array([self._pause(*pair) for pair in pairwise(run)])
        costs = _NO_PAUSE_COST * np.square(1 - np.minimum(pauses / _CLEAR_PAUSE_SECONDS, 1))
        costs += _COST_AT_BREAK[self.text.break_after[[word.end_word - 1 for word in run[:-1]]]]
        # It is not known on which side of the pause a word lies that the model did not hear.
        costs += _UNHEARD_WORD_COST * (np.diff([word.word for word in run]) > 1)
        totals, previous = np.append(0, np.append(costs, 0)), [0]
        best_seconds = _BEST_LENGTH_SHARE * self.max_seconds
        for end, earliest in enumerate(
            np.searchsorted(starts, ends - self.max_seconds).tolist(), 1
        ):
            first = min(earliest, end - 1)
            seconds = ends[end - 1] - starts[first:end]
            options = totals[first:end] + np.square(seconds / best_seconds - 1)
            previous.append(first + int(options.argmin()))
            totals[end] += options.min()
        cuts = [len(run)]
        while cuts[-1]:
            cuts.append(previous[cuts[-1]])
        return cuts[::-1]

    def clip(self, piece: Sequence[HeardWord]) -> Clip:
        words = [word for heard_word in piece for word in self._timed(heard_word)]
        first, end = piece[0].first_word, piece[-1].end_word
        before, after = self._speech_before(piece[0]), self._speech_after(piece[-1])
        return Clip(
            start=self._edge(words[0].start, before)
            if piece[0].first_letter
            else self._outer_edge(words[0].start, 0.0),
            end=self._edge(words[-1].end, after)
            if piece[-1].end_letter < len(self.heard)
            else self._outer_edge(words[-1].end, self.loudness.seconds),
            text=self.text.text(first, end),
            confidence=self.fit.confidence(first, end),
            speaker=self.text.passage_of(first).speaker,
            words=words,
        )

    def _edge(self, own: float, other: float) -> float:
        """Where to cut between the clip's last sound and the next, or its first and the last."""
        gap = abs(other - own)
        if gap >= 2 * MOST_ROOM_SECONDS:
            near, far = LEAST_ROOM_SECONDS, MOST_ROOM_SECONDS
        else:  # The clip on the other side finds the same moment.
            near, far = max(gap / 4, gap - MOST_ROOM_SECONDS), min(gap * 3 / 4, MOST_ROOM_SECONDS)
        side = np.sign(other - own)
        return round(
            float(self.loudness.quietest(*sorted([own + side * near, own + side * far]))), 3
        )

    def _outer_edge(self, own: float, limit: float) -> float:
        """Like `_edge`, where only the recording's start or end is beyond."""
        if abs(limit - own) <= MOST_ROOM_SECONDS:
            return int(limit * 1000) / 1000
        return self._edge(own, own + 3 * (limit - own))

    def _speech_before(self, word: HeardWord) -> float:
        return float(self.heard.end[word.first_letter - 1]) if word.first_letter else 0.0

    def _speech_after(self, word: HeardWord) -> float:
        is_last = word.end_letter == len(self.heard)
        return self.loudness.seconds if is_last else float(self.heard.start[word.end_letter])

    def _span(self, word: HeardWord) -> tuple[float, float]:
        """With time for the words that were not heard."""
        start, end = self.heard.start[word.first_letter], self.heard.end[word.end_letter - 1]
        if word.end_word - word.first_word > 1:
            firsts, ends = self.text.first_symbol, self.text.end_symbol
            unheard_before = firsts[word.word] - firsts[word.first_word]
            unheard_after = ends[word.end_word - 1] - ends[word.word]
            start -= min(_LETTER_SECONDS * unheard_before, (start - self._speech_before(word)) / 2)
            end += min(_LETTER_SECONDS * unheard_after, (self._speech_after(word) - end) / 2)
        return float(start), float(end)

    def _timed(self, word: HeardWord) -> Iterator[AlignedWord]:
        """Words that were not heard share the time by their lengths."""
        start, end = self._span(word)
        offset = int(self.text.first_symbol[word.first_word])
        per_symbol = (end - start) / (int(self.text.end_symbol[word.end_word - 1]) - offset)
        for at in range(word.first_word, word.end_word):
            yield AlignedWord(
                self.text.text(at, at + 1),
                round(start + per_symbol * (int(self.text.first_symbol[at]) - offset), 3),
                round(start + per_symbol * (int(self.text.end_symbol[at]) - offset), 3),
                self.fit.confidence(at, at + 1),
            )
