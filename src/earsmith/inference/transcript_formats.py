"""A transcript as text, JSON or subtitles."""

import json
from collections.abc import Sequence
from typing import TypedDict

from earsmith.families.hypothesis import Segment, Word
from earsmith.inference.subtitles import subtitles

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}
SUBTITLE_FORMATS = ("srt", "vtt")


class _DefaultFormat(str):
    """Equal to "text", but told by its identity from a "text" that the caller asked for."""


DEFAULT_FORMAT: str = _DefaultFormat("text")


class FileTranscript(TypedDict, total=False):
    """`path`, and then either the keys of a `Transcript`, or `error`."""

    path: str
    text: str
    confidence: float
    seconds: float
    words: list[Word]
    segments: list[Segment]
    error: str
    skipped: bool
    """Present if an earlier call wrote it. It then has `words` only if that was as JSON."""


def format_transcript(result: FileTranscript, format: str, *, is_named: bool = False) -> str:
    """With `is_named`, a line of text begins with the path and a tab."""
    if format == "json":
        return _escaped(json.dumps(result, ensure_ascii=False)) + "\n"
    if format == "text":
        return _escaped(f"{result['path']}\t" * is_named) + f"{result['text']}\n"
    # A model that gives no times gets one cue for the whole recording.
    whole = Word(
        word=result["text"], start=0.0, end=result["seconds"], confidence=result["confidence"]
    )
    return subtitles(result.get("words", [whole]), result["seconds"], format, result["text"])


def format_transcripts(results: Sequence[FileTranscript], format: str) -> str:
    """Several in one file: a JSON list, or one line of text for each."""
    lines = [format_transcript(result, format, is_named=True) for result in results]
    if format == "json":
        return "[\n" + ",\n".join(line.removesuffix("\n") for line in lines) + "\n]\n"
    return "".join(lines)


def _escaped(text: str) -> str:
    """A path may not be UTF-8. In JSON, these escapes read back as the same path."""
    return text.encode(errors="backslashreplace").decode()
