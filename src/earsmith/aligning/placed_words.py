"""From a path of letters to runs of words that no unplaced speech or text interrupts."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from earsmith.aligning.hypothesis_letters import (
    LONG_PAUSE_SECONDS,
    SHORT_PAUSE_SECONDS,
    HypothesisLetters,
)
from earsmith.aligning.reference_words import ReferenceWords
from earsmith.decoding.gapped_alignment import DELETION, INSERTION, PAIR, LogOdds, Steps

# This many letters that belong to no word are speech. Fewer may be a cough, or a word's own end.
SPEECH_LETTERS = 3


@dataclass(slots=True)
class HeardWord:
    """A word of which the model heard a letter, with those beside it of which it heard none."""

    first_word: int
    end_word: int
    first_letter: int
    end_letter: int
    word: int
    """The one that was heard."""


@dataclass(frozen=True)
class WordFit:
    """Each array has one entry per word of the transcript."""

    log_odds: NDArray[np.float64]
    right_letters: NDArray[np.intp]
    letters: NDArray[np.intp]
    """Those written, and those that the model heard besides."""

    @classmethod
    def of(
        cls, steps: Steps, heard: HypothesisLetters, text: ReferenceWords, odds: LogOdds
    ) -> "WordFit":
        ids = heard.symbols.ids, text.symbols.ids
        words, is_in_word = _words_at(steps, text)
        said, written = steps.symbols(*ids)
        is_right = (steps.moves == PAIR) & (said == written % len(odds.pair))
        return cls(
            np.bincount(words, steps.scores(*ids, odds), len(text)).astype(np.float64),
            np.bincount(words[is_in_word & is_right], minlength=len(text)),
            np.bincount(words[is_in_word], minlength=len(text)),
        )

    def confidence(self, first: int, end: int) -> float:
        right, letters = self.right_letters[first:end].sum(), self.letters[first:end].sum()
        return round(float(right / max(letters, 1)), 4)


def _words_at(steps: Steps, text: ReferenceWords) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each step, the last word that has begun, and whether the step is within it."""
    positions = steps.reference - (steps.moves == INSERTION)
    words = np.maximum(np.searchsorted(text.first_symbol, positions, "right") - 1, 0)
    return words, (text.first_symbol[words] <= positions) & (positions < text.end_symbol[words])


def runs_of(steps: Steps, heard: HypothesisLetters, text: ReferenceWords) -> list[list[HeardWord]]:
    words, is_in_word = _words_at(steps, text)
    follows_gap = np.diff(steps.hypothesis) > (steps.moves[:-1] != DELETION)
    follows_gap |= np.diff(steps.reference) > (steps.moves[:-1] != INSERTION)
    # Words are in the same stretch if no gap lies between them. A word in a gap is in none.
    stretches = np.full(len(text), -1)
    is_read = is_in_word & (steps.moves != INSERTION)
    stretches[words[is_read]] = np.append(0, follows_gap.cumsum())[: len(words)][is_read]

    letter_at = np.full(len(heard.symbols.ids) + 1, -1, np.int32)
    letter_at[heard.position] = np.arange(len(heard))
    is_heard = is_in_word & (steps.moves == PAIR) & (letter_at[steps.hypothesis] >= 0)
    words, letters = words[is_heard], letter_at[steps.hypothesis[is_heard]]

    runs: list[list[HeardWord]] = []
    edges = np.flatnonzero(np.diff(words, prepend=-1, append=-1)).tolist()
    for first, end in pairwise(edges):
        at = int(words[first])
        word = HeardWord(at, at + 1, *_main_letters(letters[first:end], heard, text, at), at)
        last = runs[-1][-1] if runs else None
        if last and stretches[last.word] == stretches[at] and _join(last, word, heard, text):
            runs[-1].append(word)
        else:
            runs.append([word])
    _take_stray_letters(runs, heard)
    return runs


def _main_letters(
    letters: NDArray[np.int32], heard: HypothesisLetters, text: ReferenceWords, word: int
) -> tuple[int, int]:
    """No word holds a long pause, so a letter beyond one was paired with it by chance."""
    first, end = int(letters[0]), int(letters[-1]) + 1
    pauses = np.flatnonzero(heard.pause_before[first + 1 : end] >= LONG_PAUSE_SECONDS)
    if not len(pauses) or text.is_number(word):
        return first, end
    parts = np.split(letters, np.searchsorted(letters, first + 1 + pauses))
    main = max(parts, key=len)
    return int(main[0]), int(main[-1]) + 1


def _join(
    left: HeardWord, right: HeardWord, heard: HypothesisLetters, text: ReferenceWords
) -> bool:
    """Share out the letters and words between the two, unless those interrupt the run."""
    pauses = heard.pause_before[left.end_letter : right.first_letter + 1]
    if len(pauses) > 1:
        between = left.end_letter + np.flatnonzero(pauses >= min(SHORT_PAUSE_SECONDS, pauses.max()))
        left.end_letter, right.first_letter = int(between[0]), int(between[-1])
        if pauses.max() < SHORT_PAUSE_SECONDS:
            left.end_letter = right.first_letter
        if right.first_letter - left.end_letter >= SPEECH_LETTERS:
            return False
    if right.word > left.word + 1:
        if any(map(text.is_number, range(left.word + 1, right.word))):  # Such as a page's.
            return False
        breaks = text.break_after[left.word : right.word]
        left.end_word = right.first_word = left.word + 1 + int(breaks.argmax())
    return True


def _take_stray_letters(runs: list[list[HeardWord]], heard: HypothesisLetters) -> None:
    """A letter or two between a run and a pause are the run's own, misheard."""
    for at, run in enumerate(runs):
        earliest = runs[at - 1][-1].end_letter if at else 0
        latest = runs[at + 1][0].first_letter if at + 1 < len(runs) else len(heard)
        first, end = run[0].first_letter, run[-1].end_letter
        before = range(first, max(first - SPEECH_LETTERS, earliest - 1), -1)
        after = range(end, min(end + SPEECH_LETTERS, latest + 1))
        run[0].first_letter, run[-1].end_letter = (
            next((n for n in near if heard.pause_before[n] >= SHORT_PAUSE_SECONDS), near[0])
            for near in (before, after)
        )
