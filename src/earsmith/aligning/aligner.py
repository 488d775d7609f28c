"""Aligning one recording with its loose transcript. docs/aligning.md describes the method."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from earsmith.aligning.cutting import Cutter
from earsmith.aligning.hypothesis_letters import HypothesisLetters
from earsmith.aligning.letters import Letters
from earsmith.aligning.loudness import LoudnessMeter
from earsmith.aligning.model_pass import ModelPass
from earsmith.aligning.placed_words import SPEECH_LETTERS, WordFit, runs_of, significant
from earsmith.aligning.records import Alignment, Passage, UnplacedSpeech, UnplacedText
from earsmith.aligning.reference_words import ReferenceWords
from earsmith.aligning.search import search
from earsmith.audio.decode import SAMPLE_RATE
from earsmith.errors import UserError
from earsmith.families.recogniser import Audio, Recogniser, TimedTokens, TokenTimer
from earsmith.text.normalise import Normaliser

MAX_CLIP_SECONDS = 20.0
# Unplaced speech is reported in parts that no longer pause divides.
_REPORTED_PAUSE_SECONDS = 3.0

_REASONS = (
    "",
    "not found in the recording",
    "no pause parts it from speech or text that could not be placed",
    "it does not fit what the model heard",
    "its confidence is below --min-confidence",
    "longer than --max-seconds",
)
_PLACED, _NOT_FOUND, _NO_PAUSE, _BAD_FIT, _UNSURE, _TOO_LONG = range(len(_REASONS))


class RecordingAligner:
    def __init__(
        self,
        recogniser: Recogniser,
        language: str | None,
        *,
        max_seconds: float = MAX_CLIP_SECONDS,
        min_confidence: float | None = None,
    ) -> None:
        """`language` is the transcript's, which the model need not know."""
        info = recogniser.info
        if not isinstance(recogniser, TokenTimer):
            raise UserError(
                f"This model is a {info.family.title}, and aligning needs a CTC model. Name one, "
                "such as facebook/wav2vec2-base-960h. It need not know the language."
            )
        self._timer, self._info = recogniser, info
        self._normaliser = Normaliser(language or info.normaliser.language)
        self._max_seconds, self._min_confidence = max_seconds, min_confidence or 0.0

    def run_model(self, blocks: Iterable[Audio]) -> ModelPass:
        meter, nothing = LoudnessMeter(blocks), TimedTokens(*np.zeros((3, 0), np.intp))
        parts = zip(nothing, *self._timer.timed_tokens(meter), strict=True)
        return ModelPass(TimedTokens(*map(np.concatenate, parts)), meter.result())

    def align(self, model_pass: ModelPass, passages: Sequence[Passage]) -> Alignment:
        tokens, loudness = model_pass
        whole = self._normaliser.lowered(" ".join(passage.text for passage in passages))
        letters = Letters(
            self._tokens, self._normaliser.respelled(whole), self._normaliser.language
        )
        text = ReferenceWords.of(passages, letters, self._normaliser)
        frame_seconds = self._info.frame_samples / SAMPLE_RATE
        heard = HypothesisLetters.of(tokens, self._tokens, frame_seconds, letters, loudness)
        reasons, is_placed = np.full(len(text), _NOT_FOUND), np.zeros(len(heard), bool)
        clips = []
        if len(text) and len(heard):
            steps, odds = search(heard.symbols, text.symbols, letters, _guesser(heard, text))
            fit = WordFit.of(steps, heard, text, odds)
            cutter = Cutter(heard, text, fit, loudness, self._max_seconds)
            for run in significant(runs_of(steps, heard, text), heard, text, fit):
                reasons[run[0].first_word : run[-1].end_word] = _NO_PAUSE
                for piece in cutter.pieces(cutter.trimmed(run)):
                    clip, words = cutter.clip(piece), slice(piece[0].first_word, piece[-1].end_word)
                    if fit.log_odds[words].sum() <= 0:
                        reasons[words] = _BAD_FIT
                    elif clip.confidence < self._min_confidence:
                        reasons[words] = _UNSURE
                    elif clip.end - clip.start > self._max_seconds:
                        reasons[words] = _TOO_LONG
                    else:
                        reasons[words] = _PLACED
                        is_placed[piece[0].first_letter : piece[-1].end_letter] = True
                        clips.append(clip)
        return Alignment(
            loudness.seconds,
            clips,
            list(_unplaced_text(text, reasons)),
            list(self._unplaced_speech(heard, tokens, np.flatnonzero(~is_placed))),
        )

    @cached_property
    def _tokens(self) -> list[str]:
        return list(map(self._normaliser.lowered, self._info.tokenizer.tokens))

    def _unplaced_speech(
        self, heard: HypothesisLetters, tokens: TimedTokens, letters: NDArray[np.intp]
    ) -> Iterator[UnplacedSpeech]:
        is_apart = (np.diff(letters) > 1) | (
            heard.pause_before[letters[1:]] > _REPORTED_PAUSE_SECONDS
        )
        for part in np.split(letters, np.flatnonzero(is_apart) + 1):
            if len(part) >= SPEECH_LETTERS:
                ids = tokens.ids[heard.token[part[0]] : heard.token[part[-1]] + 1]
                yield UnplacedSpeech(
                    round(float(heard.start[part[0]]), 3),
                    round(float(heard.end[part[-1]]), 3),
                    self._info.tokenizer.decode(ids.tolist()),
                )


def _unplaced_text(text: ReferenceWords, reasons: NDArray[np.intp]) -> Iterator[UnplacedText]:
    changes = np.diff(reasons, prepend=-1, append=-1) | np.diff(text.passage, prepend=-1, append=-1)
    for first, end in pairwise(np.flatnonzero(changes).tolist()):
        if reasons[first] != _PLACED:
            place = text.passage_of(first).place
            yield UnplacedText(text.text(first, end), place, _REASONS[reasons[first]])


def _guesser(heard: HypothesisLetters, text: ReferenceWords) -> Callable[[int], int]:
    """Where in the text to look first: by its own times, or else as far in as the hypothesis."""
    first_words = np.flatnonzero(np.diff(text.passage, prepend=-1))
    times = np.array([text.passage_of(word).start for word in first_words.tolist()], np.float64)
    if np.isnan(times).any():
        return lambda position: position * len(text.symbols.ids) // len(heard.symbols.ids)
    times, positions = np.maximum.accumulate(times), text.first_symbol[first_words].astype(float)

    def guess(position: int) -> int:
        seconds = heard.start.take(np.searchsorted(heard.position, np.int32(position)), mode="clip")
        return int(np.interp(seconds, times, positions))

    return guess
