"""What a recogniser says of a recording, inside earsmith and as the user is given it."""

from typing import NamedTuple, NotRequired, TypedDict

from earsmith.audio.blocks import SAMPLE_RATE
from earsmith.console import warn

NAMED_LOOPS = 5


class Word(TypedDict):
    word: str
    start: float
    end: float
    confidence: float


class Segment(TypedDict):
    start: float
    end: float
    text: str
    looped: bool
    """Whether the decoder was stuck at its end, and was cut off. Words may be missing there."""


class Transcript(TypedDict):
    text: str
    confidence: float
    seconds: float
    words: NotRequired[list[Word]]
    """Absent for a model that gives no times, such as a classifier."""
    segments: NotRequired[list[Segment]]
    """Its sentences. Only Whisper gives them."""


class Hypothesis(NamedTuple):
    text: str
    confidence: float
    words: list[Word] | None = None
    segments: list[Segment] | None = None
    language: str | None = None
    """That which it was decoded in, for a model that knows several."""


def transcript_of(hypothesis: Hypothesis, samples: int, name: str) -> Transcript:
    text, confidence, words, segments, _ = hypothesis
    result = Transcript(text=text, confidence=round(confidence, 4), seconds=samples / SAMPLE_RATE)
    if words is not None:
        result["words"] = words
    if segments is not None:
        result["segments"] = segments
        if ends := [f"{segment['end']:.1f} s" for segment in segments if segment["looped"]]:
            more = ", ..." * (len(ends) > NAMED_LOOPS)
            warn(
                f"{name}: the model was stuck in a loop and was cut off, so words may be "
                f"missing after {', '.join(ends[:NAMED_LOOPS])}{more}."
            )
    return result


def without_words(hypothesis: Hypothesis) -> Hypothesis:
    """What digital silence says. Few models were trained on it, and so most make something up."""
    words, segments = hypothesis.words, hypothesis.segments
    return Hypothesis("", 0.0, None if words is None else [], None if segments is None else [])


def delayed(word: Word, seconds: float) -> Word:
    return word | {
        "start": round(word["start"] + seconds, 3),
        "end": round(word["end"] + seconds, 3),
    }
