"""`Stream`: audio goes in as it arrives, and words come out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NotRequired, TypedDict

from numpy.typing import ArrayLike

from earsmith.audio.blocks import SAMPLE_RATE, AudioError
from earsmith.audio.live import Audio, LiveAudio
from earsmith.errors import UserError
from earsmith.families.hypothesis import Hypothesis, Word, delayed
from earsmith.text.words import has_unspaced

LATENCY_SECONDS, PAUSE_SECONDS = 0.64, 0.8
MOST_LATENCY_SECONDS = MOST_PAUSE_SECONDS = 10.0
LEAST_PAUSE_SECONDS = 0.2
# An utterance without a pause is ended at about this length, between two words.
LONGEST_UTTERANCE_SECONDS = 28


class Utterance(TypedDict):
    """Speech between two pauses. Times are seconds from the start of the stream."""

    text: str
    start: float
    end: float
    confidence: float
    words: NotRequired[list[Word]]


class StreamResult(TypedDict):
    text: str
    """All that has been said so far, with `partial` at its end."""
    partial: str
    """The utterance that is still going on. It may yet change."""
    utterances: list[Utterance]
    """Those that have ended since the last result. They are final."""
    seconds: float
    """The audio so far."""


class Stream(ABC):
    """What `Recogniser.stream` returns. Use each from one thread at a time."""

    def __init__(self) -> None:
        self._audio, self._samples, self._ended_text = LiveAudio(), 0, ""
        self._is_finished = False

    def push(self, samples: ArrayLike | bytes, sample_rate: int = SAMPLE_RATE) -> StreamResult:
        """Add a piece of audio of any length, and return the words so far.

        It is an array of floats from -1 to 1 or of PCM integers, with or without an axis of
        channels, or the bytes of 16-bit mono PCM. The result has `text`, `partial`, `utterances`
        and `seconds`. An entry in `utterances` means that the speaker has paused.
        """
        if self._is_finished:
            raise UserError("This stream is finished. Open another with stream().")
        try:
            audio = self._audio.convert(samples, sample_rate)
        except AudioError as error:
            raise UserError(f"The audio cannot be transcribed: {error}. Check it.") from error
        return self._advance(audio)

    def finish(self) -> StreamResult:
        """End the stream, and with it the last utterance. The result's `text` is final."""
        if self._is_finished:
            return self._result([])
        self._is_finished = True
        return self._advance(self._audio.flush())

    @abstractmethod
    def _hear(self, audio: Audio, *, is_last: bool) -> Iterable[Utterance]:
        """The utterances that end within the audio so far."""

    def _partial(self) -> str:
        return ""

    def _advance(self, audio: Audio) -> StreamResult:
        self._samples += len(audio)
        return self._result([u for u in self._hear(audio, is_last=self._is_finished) if u["text"]])

    def _result(self, utterances: list[Utterance]) -> StreamResult:
        for utterance in utterances:
            self._ended_text = _joined(self._ended_text, utterance["text"])
        partial = "" if self._is_finished else self._partial()
        return StreamResult(
            text=_joined(self._ended_text, partial),
            partial=partial,
            utterances=utterances,
            seconds=self._samples / SAMPLE_RATE,
        )


def check_timing(latency: float | None, pause: float = PAUSE_SECONDS) -> None:
    if latency is not None and not 0 < latency <= MOST_LATENCY_SECONDS:
        raise UserError(
            f"The latency is {latency:g} s. Give seconds, up to {MOST_LATENCY_SECONDS:g}, "
            f"such as {LATENCY_SECONDS}."
        )
    if not LEAST_PAUSE_SECONDS <= pause <= MOST_PAUSE_SECONDS:
        raise UserError(
            f"The pause is {pause:g} s. Give {LEAST_PAUSE_SECONDS} to {MOST_PAUSE_SECONDS:g} s."
        )


def utterance_of(hypothesis: Hypothesis, first_sample: int, samples: int) -> Utterance:
    """Of this part of a stream. It spans its words, or the whole part if they have no times."""
    start, end = (round(at / SAMPLE_RATE, 3) for at in (first_sample, first_sample + samples))
    confidence = round(hypothesis.confidence, 4)
    if not (words := [delayed(word, start) for word in hypothesis.words or ()]):
        return Utterance(text=hypothesis.text, start=start, end=end, confidence=confidence)
    start, end = words[0]["start"], words[-1]["end"]
    return Utterance(text=hypothesis.text, start=start, end=end, confidence=confidence, words=words)


def _joined(before: str, after: str) -> str:
    is_spaced = bool(before and after) and not has_unspaced(after[0])
    return before + " " * is_spaced + after
