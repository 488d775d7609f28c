"""`transcribe --stream`: one recording, whose words are told as its audio comes."""

from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from earsmith.audio.blocks import SAMPLE_RATE, AudioError
from earsmith.audio.inputs import blocks_of
from earsmith.audio.pipes import live_blocks
from earsmith.errors import UserError
from earsmith.families.hypothesis import Word
from earsmith.families.recogniser import Audio, Recogniser
from earsmith.families.stream import StreamResult
from earsmith.inference.recordings import Recording
from earsmith.inference.stream_events import StreamEvents
from earsmith.inference.transcript_formats import FileTranscript

# A file is pushed in pieces of this length, so that it gives the partial results of live audio.
_PIECE_SAMPLES = SAMPLE_RATE // 10

OnEvent = Callable[[dict[str, Any]], None]


def transcribe_live(
    recogniser: Recogniser, recording: Recording, sample_rate: int | None, on_event: OnEvent
) -> FileTranscript:
    """Ctrl-C ends a pipe's audio, which is how a microphone is stopped."""
    name = recording.title
    stream, events, words = recogniser.stream(), StreamEvents(), list[Word]()

    def tell(result: StreamResult, *, is_last: bool = False) -> None:
        for one in result["utterances"]:
            label = Word(
                word=one["text"], start=one["start"], end=one["end"], confidence=one["confidence"]
            )
            words.extend(one.get("words", [label]))
        for event in events.of(result, is_last=is_last):
            on_event(event)

    try:
        with closing(_pieces(recording.source, sample_rate, name)) as pieces:
            for audio, rate in pieces:
                tell(stream.push(audio, rate))
    except AudioError as error:
        raise UserError(f"{name} cannot be transcribed: {error}. Check it.") from error
    tell(result := stream.finish(), is_last=True)
    return FileTranscript(
        path=recording.path,
        text=result["text"],
        confidence=round(sum(word["confidence"] for word in words) / max(len(words), 1), 4),
        seconds=result["seconds"],
        words=words,
    )


def _pieces(
    source: Any, sample_rate: int | None, name: str
) -> Generator[tuple[Audio, int], None, None]:
    if isinstance(source, Path) and source.is_fifo():
        with source.open("rb") as pipe:
            yield from _pieces(pipe, sample_rate, name)
    elif hasattr(source, "read"):
        for block in live_blocks(source, sample_rate, name):
            yield block.samples.mean(0), block.rate
    else:
        for audio in blocks_of(source, sample_rate or SAMPLE_RATE, name):
            for first in range(0, len(audio), _PIECE_SAMPLES):
                yield audio[first : first + _PIECE_SAMPLES], SAMPLE_RATE
