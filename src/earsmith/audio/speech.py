"""Finding speech with Silero's voice activity detector, and cutting a recording in its pauses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.errors import require_extra

Audio = NDArray[np.float32]

FRAME_SAMPLES = 512
FRAMES_PER_SECOND = SAMPLE_RATE / FRAME_SAMPLES
# The detector misses quiet speech, so each stretch is brought to one level, within this gain. The
# level is a percentile of the amplitude, because the peak may be a click.
_LEVEL, _LEVEL_PERCENTILE, _MOST_GAIN = 0.25, 99.5, 300.0
POSSIBLE, LIKELY = 0.2, 0.5
# Music and noise pass for speech in a frame or two. Speech does in at least this many.
_SURE_FRAMES = 8
# No word is shorter than this, so a stretch with fewer frames of possible speech is skipped.
WORD_FRAMES = 3
# A stretch ends at a pause this long, and keeps a margin of sound around its speech.
_GAP_FRAMES, _MARGIN_FRAMES = round(3 * FRAMES_PER_SECOND), round(0.5 * FRAMES_PER_SECOND)
_PAUSE_FRAMES = round(0.5 * FRAMES_PER_SECOND)


@dataclass(frozen=True)
class Stretch:
    """A part of a recording."""

    start: int
    """In samples."""
    audio: Audio
    speech: NDArray[np.float32]
    """The probability of speech in each `FRAME_SAMPLES` of it."""
    is_whole_clip: bool = False

    @classmethod
    def of(cls, audio: Audio, start: int = 0) -> "Stretch":
        return cls(start, audio, _speech_probabilities(audio), is_whole_clip=True)

    @property
    def seconds(self) -> float:
        return len(self.audio) / SAMPLE_RATE

    @property
    def may_be_speech(self) -> bool:
        return bool((self.speech >= POSSIBLE).any())

    @property
    def is_surely_speech(self) -> bool:
        """A clip of a second or two is short enough to be all one word, and needs fewer frames.

        That does not go for a part of a recording, which is short because so little was heard.
        """
        needed = min(_SURE_FRAMES, self.seconds) if self.is_whole_clip else _SURE_FRAMES
        return int((self.speech >= LIKELY).sum()) >= needed

    def part(self, first_frame: int, end_frame: int | None = None) -> "Stretch":
        first = first_frame * FRAME_SAMPLES
        audio = self.audio[first : end_frame and end_frame * FRAME_SAMPLES]
        return Stretch(self.start + first, audio, self.speech[first_frame:end_frame])

    def halves(self) -> tuple["Stretch", "Stretch"]:
        cut = self.clearest_pause(len(self.speech) // 4, len(self.speech) * 3 // 4)
        return self.part(0, cut), self.part(cut)

    def clearest_pause(self, first_frame: int, end_frame: int) -> int:
        """The frame between these with the least speech around it, and then the least sound."""
        frames = self.audio[: end_frame * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        level = np.sqrt(np.square(frames).mean(1))
        activity = self.speech[:end_frame] + level / (level.max() + 1e-9)
        weights = np.hanning(_PAUSE_FRAMES + 2)
        around = np.convolve(np.pad(activity, len(weights) // 2, "edge"), weights, "valid")
        return first_frame + int(around[first_frame:end_frame].argmin())


def stretches_of(blocks: Iterable[Audio], most_samples: int) -> Iterator[Stretch]:
    """The parts of a stream that may hold speech, none longer than `most_samples`."""
    most_frames, start = most_samples // FRAME_SAMPLES, 0
    buffer = np.zeros(0, np.float32)
    for block in chain(blocks, [None]):
        if block is not None:
            buffer = np.concatenate([buffer, block]) if len(buffer) else block
        while len(buffer) > (0 if block is None else most_samples):
            ahead = Stretch.of(buffer[: most_frames * FRAME_SAMPLES], start)
            first, end = _next_stretch(ahead, is_last=len(ahead.audio) == len(buffer))
            if (ahead.speech[first:end] >= POSSIBLE).sum() >= WORD_FRAMES:
                yield ahead.part(first, end)
            buffer, start = buffer[end * FRAME_SAMPLES :], start + end * FRAME_SAMPLES


def _next_stretch(ahead: Stretch, is_last: bool) -> tuple[int, int]:
    """Its first and end frame. They are equal if all up to there is to be skipped."""
    frames, heard = len(ahead.speech), np.flatnonzero(ahead.speech >= POSSIBLE)
    if not len(heard):
        end = frames if is_last else frames - _MARGIN_FRAMES
        return end, end
    first = max(int(heard[0]) - _MARGIN_FRAMES, 0)
    if first > _GAP_FRAMES and not is_last:  # Look ahead again from there, for a fuller stretch.
        return first, first
    before_gaps = heard[np.diff(heard, append=frames) > _GAP_FRAMES]
    if len(before_gaps):
        return first, int(before_gaps[0]) + 1 + _MARGIN_FRAMES
    return first, frames if is_last else ahead.clearest_pause(frames * 3 // 5, frames)


def require_detector() -> None:
    require_extra("faster_whisper", "whisper", "Finding speech")


def _speech_probabilities(audio: Audio) -> NDArray[np.float32]:
    require_detector()
    from faster_whisper.vad import get_vad_model

    if not len(audio):
        return np.zeros(0, np.float32)
    level = float(np.percentile(np.abs(audio), _LEVEL_PERCENTILE))
    levelled = np.clip(audio * min(_LEVEL / (level + 1e-9), _MOST_GAIN), -1, 1)
    return np.ravel(get_vad_model()(np.pad(levelled, (0, -len(audio) % FRAME_SAMPLES))))
