"""From a path of letters to runs of words that no unplaced speech or text interrupts."""

from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from earsmith.aligning.hypothesis_letters import (
    LONG_PAUSE_SECONDS,
    SHORT_PAUSE_SECONDS,
    HypothesisLetters,
)
from earsmith.aligning.letters import SPACE
from earsmith.aligning.reference_words import ReferenceWords
from earsmith.decoding.gapped_alignment import DELETION, INSERTION, PAIR, LogOdds, Steps

# This many letters that belong to no word are speech. Fewer may be a cough, or a word's own end.
SPEECH_LETTERS = 3
_SURE_TIMES_CHANCE = 2.5
# The sound of two words reaches about this far beyond their letters, and a letter takes this long.
_WORD_ENDS_SECONDS, _QUICK_LETTER_SECONDS = 0.1, 0.04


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
        inserted = np.bincount(words[is_in_word & (steps.moves == INSERTION)], minlength=len(text))
        return cls(
            np.bincount(words, steps.scores(*ids, odds), len(text)).astype(np.float64),
            np.bincount(words[is_in_word & is_right], minlength=len(text)),
            text.end_symbol - text.first_symbol + inserted,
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
        is_continued = last and (
            stretches[last.word] == stretches[at] or _has_room_for_words(last, word, heard, text)
        )
        if last and is_continued and _join(last, word, heard, text):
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


def _has_room_for_words(
    left: HeardWord, right: HeardWord, heard: HypothesisLetters, text: ReferenceWords
) -> bool:
    """Whether the words between the two, a part of a sentence, fit a sound that got no letters."""
    if right.word == left.word + 1 or right.first_letter - left.end_letter >= SPEECH_LETTERS:
        return False
    if SPACE not in text.break_after[[left.word, right.word - 1]]:
        return False
    pause = heard.pause_before[left.end_letter : right.first_letter + 1].sum()
    sound = heard.start[right.first_letter] - heard.end[left.end_letter - 1] - pause
    letters = text.end_symbol[right.word - 1] - text.first_symbol[left.word + 1]
    return bool(sound >= _WORD_ENDS_SECONDS + _QUICK_LETTER_SECONDS * letters)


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


def significant(
    runs: list[list[HeardWord]], heard: HypothesisLetters, text: ReferenceWords, fit: WordFit
) -> list[list[HeardWord]]:
    """Without the runs that chance may have matched, among as many places as they had to choose."""
    while runs:
        starts = np.array([(run[0].first_letter, run[0].first_word) for run in runs])
        ends = np.array([(run[-1].end_letter, run[-1].end_word) for run in runs])
        skipped = np.vstack([starts, (len(heard), len(text))]) - np.vstack([(0, 0), ends])
        places = np.log1p(skipped).sum(1)
        summed = np.append(0, fit.log_odds.cumsum())
        odds = summed[ends[:, 1]] - summed[starts[:, 1]]
        # Another recording's text shares some phrases with this one, but no run that is sure.
        if odds.max() < _SURE_TIMES_CHANCE * np.log(len(heard) * len(text)):
            return []
        is_kept = odds > np.minimum(places[:-1], places[1:])
        if is_kept.all():
            break
        runs = list(compress(runs, is_kept))
    return runs
