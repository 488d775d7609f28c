"""The page on which to listen to the least certain clips of all recordings."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earsmith.aligning.records import Clip
from earsmith.aligning.summary import AlignSummary
from earsmith.audio.blocks import SAMPLE_RATE, AudioError, DecodeOptions, DecodeReport
from earsmith.audio.decode import decode_stream
from earsmith.families.recogniser import Audio
from earsmith.release.pages import render
from earsmith.release.report import PLAYED_SECONDS, as_base64_mp3

PLAYED_CLIPS, LISTED_RECORDINGS = 30, 200


@dataclass(eq=False)
class PlayedClip:
    recording: Path
    name: str
    clip: Clip
    audio: Audio | None = None

    @property
    def mp3(self) -> str | None:
        return None if self.audio is None else as_base64_mp3(self.audio)

    @property
    def around_weakest_word(self) -> tuple[str, str, str]:
        """The clip's text before its least certain word, that word, and the text after it."""
        text, position = self.clip.text, 0
        doubtful = (word for word in self.clip.words if word.confidence < 1)
        weakest = min(doubtful, key=lambda word: word.confidence, default=None)
        for word in self.clip.words:
            if (start := text.find(word.text, position)) >= 0:
                position = start + len(word.text)
                if word is weakest:
                    return text[:start], word.text, text[position:]
        return text, "", ""


class LeastCertainClips:
    """It holds a fixed number of clips, however many it is offered."""

    def __init__(self) -> None:
        self._kept: list[PlayedClip] = []

    def offer(self, recording: Path, name: str, clips: Iterable[Clip]) -> None:
        offered = [*self._kept, *(PlayedClip(recording, name, clip) for clip in clips)]
        self._kept = sorted(offered, key=lambda one: one.clip.confidence)[:PLAYED_CLIPS]

    def take_audio(self, recording: Path, blocks: Iterable[Audio]) -> None:
        """Cut the recording's clips out of its blocks, and read no further than the last."""
        parts = {one: list[Audio]() for one in self._kept if one.recording == recording}
        spans = {one: _sample_span(one.clip) for one in parts}
        position, stream = 0, iter(blocks)
        last = max((end for _, end in spans.values()), default=0)
        while position < last and (block := next(stream, None)) is not None:
            for one, (start, end) in spans.items():
                if start < position + len(block) and position < end:
                    parts[one].append(block[max(start - position, 0) : end - position].copy())
            position += len(block)
        for one, pieces in parts.items():
            one.audio = np.concatenate(pieces) if pieces else None

    def with_audio(self) -> list[PlayedClip]:
        """The least certain first. Recordings that an earlier call aligned are decoded for this."""
        for recording in {one.recording for one in self._kept if one.audio is None}:
            with suppress(AudioError):
                self.take_audio(recording, _decoded_quietly(recording))
        return self._kept


def listening_page(title: str, summary: AlignSummary, clips: LeastCertainClips) -> str:
    worst_first = sorted(summary["recordings"], key=lambda one: one["placed_words"] / one["words"])
    return render(
        "listening.html",
        title=title,
        summary=summary,
        clips=clips.with_audio(),
        recordings=worst_first[:LISTED_RECORDINGS],
    )


def _sample_span(clip: Clip) -> tuple[int, int]:
    end = min(clip.end, clip.start + PLAYED_SECONDS)
    return round(clip.start * SAMPLE_RATE), round(end * SAMPLE_RATE)


def _decoded_quietly(recording: Path) -> Iterator[Audio]:
    options = DecodeOptions(name=recording.name, skips_damage=True)
    return decode_stream(recording, options, DecodeReport())
