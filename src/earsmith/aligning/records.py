"""What goes into an alignment, and what comes out. Times are seconds into the recording."""

from typing import NamedTuple


class Passage(NamedTuple):
    """A paragraph, a subtitle or an annotation."""

    text: str
    """The words that may be spoken, in the user's own spelling and punctuation."""
    place: str
    """Where it is in its file, such as `line 12`."""
    start: float | None = None
    """When its file says that it is spoken. This may be seconds off."""
    end: float | None = None
    speaker: str = ""


class AlignedWord(NamedTuple):
    text: str
    start: float
    end: float
    confidence: float


class Clip(NamedTuple):
    start: float
    end: float
    text: str
    confidence: float
    speaker: str
    words: list[AlignedWord]


class UnplacedText(NamedTuple):
    """Consecutive words of the transcript that are in no clip."""

    text: str
    place: str
    reason: str


class UnplacedSpeech(NamedTuple):
    """A part of the recording in which the model heard words that the transcript lacks."""

    start: float
    end: float
    hypothesis: str


class Alignment(NamedTuple):
    seconds: float
    """The recording's length."""
    clips: list[Clip]
    unplaced_text: list[UnplacedText]
    unplaced_speech: list[UnplacedSpeech]
