"""What `align` returns, and its table of what it left out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypedDict

from earsmith.aligning.pairs import Pair
from earsmith.aligning.readers.unspoken import has_words
from earsmith.aligning.records import Alignment
from earsmith.text.words import WORD

LEFT_OUT_TITLES = ("kind", "file", "place", "reason", "text")


class AlignedRecording(TypedDict):
    recording: str
    transcript: str
    seconds: float
    clips: int
    clip_seconds: float
    words: int
    placed_words: int
    unplaced_speech_seconds: float
    skipped: bool
    """Whether an earlier call had aligned it."""


class LeftOutFile(TypedDict):
    path: str
    reason: str


class AlignSummary(TypedDict):
    manifest: str
    page: str
    left_out: str
    word_times: str
    clips: int
    hours: float
    recorded_hours: float
    words: int
    placed_words: int
    unplaced_speech_seconds: float
    recordings: list[AlignedRecording]
    unused: list[LeftOutFile]
    """Recordings without a transcript, transcripts without a recording, and copies."""
    failed: list[LeftOutFile]
    """Recordings that could not be read, or whose transcript could not be."""


def count_words(text: str) -> int:
    return sum(map(has_words, WORD.findall(text)))


def recording_summary(
    pair: Pair, alignment: Alignment, words: int, *, skipped: bool
) -> AlignedRecording:
    return AlignedRecording(
        recording=str(pair.recording),
        transcript=str(pair.transcript),
        seconds=round(float(alignment.seconds), 3),
        clips=len(alignment.clips),
        clip_seconds=round(float(sum(clip.end - clip.start for clip in alignment.clips)), 3),
        words=words,
        placed_words=sum(count_words(clip.text) for clip in alignment.clips),
        unplaced_speech_seconds=round(
            float(sum(part.end - part.start for part in alignment.unplaced_speech)), 3
        ),
        skipped=skipped,
    )


def left_out_files(reasons: Mapping[Path, str]) -> list[LeftOutFile]:
    return [LeftOutFile(path=str(path), reason=reasons[path]) for path in sorted(reasons)]


def left_out_rows(pair: Pair, alignment: Alignment) -> Iterator[tuple[str, ...]]:
    """In the order of `LEFT_OUT_TITLES`. The text of speech is the model's hypothesis."""
    for text, place, reason in alignment.unplaced_text:
        yield "text", str(pair.transcript), place, reason, text
    for start, end, hypothesis in alignment.unplaced_speech:
        place = f"{start:.2f} s to {end:.2f} s"
        yield "speech", str(pair.recording), place, "not in the transcript", hypothesis
