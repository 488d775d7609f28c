"""Cutting a recording into sections, the units of work, and a section's speech into clips.

A section ends in the clearest pause near each multiple of two minutes. That cut depends only on
the audio around it, so a worker finds its own sections without looking for speech in the others.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.audio.speech import (
    FRAME_SAMPLES,
    FRAMES_PER_SECOND,
    LIKELY,
    POSSIBLE,
    Audio,
    Stretch,
    stretches_of,
)

SECTION_SAMPLES, _SEARCH_SAMPLES = 120 * SAMPLE_RATE, 8 * SAMPLE_RATE
PASSAGE_SAMPLES = 30 * SAMPLE_RATE
MAX_CLIP_SECONDS = 20.0
# The detector can be late for a soft first sound, so a clip has more room at its start.
_FRAMES_BEFORE, _FRAMES_AFTER = round(0.5 * FRAMES_PER_SECOND), round(0.3 * FRAMES_PER_SECOND)
# Music and noise pass for speech in a few scattered frames. The shortest word fills more.
_LEAST_SPEECH_FRAMES, _LEAST_SPEECH_SHARE = 4, 0.15


@dataclass(frozen=True)
class Section:
    number: int
    start: int
    """In samples."""
    audio: Audio
    is_last: bool


@dataclass(frozen=True)
class Passage:
    """Up to 30 seconds of speech, and the clips that it is cut into."""

    whole: Stretch
    clips: list[Stretch]


def sections_of(blocks: Iterable[Audio], is_wanted: Callable[[int], bool]) -> Iterator[Section]:
    """The wanted sections of a stream, in bounded memory."""
    # Past the first section, the buffer begins with the span in which the section's start lies.
    buffer, buffer_start, number = np.zeros(0, np.float32), 0, 0
    for block in chain(blocks, [None]):
        if block is not None:
            buffer = np.concatenate([buffer, block])
        while True:
            nominal_end = (number + 1) * SECTION_SAMPLES - buffer_start
            is_last = len(buffer) <= nominal_end + 2 * _SEARCH_SAMPLES
            if is_last and block is not None:
                break
            if is_wanted(number):
                first = _cut_near(buffer, _SEARCH_SAMPLES) if number else 0
                end = len(buffer) if is_last else _cut_near(buffer, nominal_end)
                yield Section(number, buffer_start + first, buffer[first:end], is_last)
            if is_last:
                return
            passed = nominal_end - _SEARCH_SAMPLES
            buffer, buffer_start, number = buffer[passed:], buffer_start + passed, number + 1


def _cut_near(audio: Audio, sample: int) -> int:
    first = sample - _SEARCH_SAMPLES
    around = Stretch.of(audio[first : sample + _SEARCH_SAMPLES])
    return first + around.clearest_pause(0, len(around.speech)) * FRAME_SAMPLES


def passages_of(section: Section) -> list[Passage]:
    """Their starts count from the start of the section."""
    stretches = stretches_of([section.audio], PASSAGE_SAMPLES)
    return [Passage(whole, clips) for whole in stretches if (clips := _clips_of(whole))]


def _clips_of(stretch: Stretch) -> list[Stretch]:
    heard = np.flatnonzero(stretch.speech >= POSSIBLE)
    if not len(heard):
        return []
    clip = stretch.part(max(int(heard[0]) - _FRAMES_BEFORE, 0), int(heard[-1]) + 1 + _FRAMES_AFTER)
    if clip.seconds > MAX_CLIP_SECONDS:
        return [part for half in clip.halves() for part in _clips_of(half)]
    needed = max(_LEAST_SPEECH_FRAMES, _LEAST_SPEECH_SHARE * len(clip.speech))
    return [clip] if (clip.speech >= LIKELY).sum() >= needed else []


def speech_seconds(clip: Stretch) -> float:
    """Its length without its pauses."""
    return round(int((clip.speech >= LIKELY).sum()) / FRAMES_PER_SECOND, 3)
