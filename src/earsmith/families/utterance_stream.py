"""Live audio for a model that cannot stream: a voice activity detector cuts it into utterances."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from earsmith.audio.live import Audio
from earsmith.audio.speech import (
    FRAME_SAMPLES,
    FRAMES_PER_SECOND,
    LIKELY,
    POSSIBLE,
    WORD_FRAMES,
    Stretch,
    require_detector,
)
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.stream import LONGEST_UTTERANCE_SECONDS, Stream, Utterance, utterance_of

# The detector is asked about so many new frames at a time, and hears so many in all.
_HOP_FRAMES, _HEARD_FRAMES = 8, 48
# An utterance keeps this much sound on either side of its speech.
_MARGIN_FRAMES = round(0.3 * FRAMES_PER_SECOND)
_LONGEST_FRAMES = round(LONGEST_UTTERANCE_SECONDS * FRAMES_PER_SECOND)


class UtteranceStream(Stream):
    """It has no partial results."""

    def __init__(
        self, recognise: Callable[[Sequence[Audio]], list[Hypothesis]], pause: float
    ) -> None:
        super().__init__()
        require_detector()
        self._recognise, self._pause_frames = recognise, round(pause * FRAMES_PER_SECOND)
        self._unheard = self._recent = nothing = np.zeros(0, np.float32)
        self._pending = Stretch(0, nothing, nothing)

    def _hear(self, audio: Audio, *, is_last: bool) -> Iterator[Utterance]:
        audio, hop = np.concatenate([self._unheard, audio]), _HOP_FRAMES * FRAME_SAMPLES
        usable = len(audio) if is_last else len(audio) - len(audio) % hop
        self._unheard = audio[usable:].copy()
        for first in range(0, usable, hop):
            self._detect(audio[first : first + hop])
            if end := self._utterance_end():
                yield from self._cut(end)
        if is_last:
            yield from self._cut(len(self._pending.speech))

    def _detect(self, new: Audio) -> None:
        earlier = self._recent[-(_HEARD_FRAMES - _HOP_FRAMES) * FRAME_SAMPLES :]
        self._recent, pending = np.concatenate([earlier, new]), self._pending
        speech = Stretch.of(self._recent).speech[len(earlier) // FRAME_SAMPLES :]
        self._pending = Stretch(
            pending.start,
            np.concatenate([pending.audio, new]),
            np.concatenate([pending.speech, speech]),
        )

    def _utterance_end(self) -> int:
        """The frame up to which the pending audio is settled, or 0."""
        frames = len(self._pending.speech)
        if not len(heard := np.flatnonzero(self._pending.speech >= POSSIBLE)):
            return max(frames - _MARGIN_FRAMES, 0)
        if frames - 1 - heard[-1] >= self._pause_frames:
            return min(int(heard[-1]) + 1 + _MARGIN_FRAMES, frames)
        if frames >= _LONGEST_FRAMES:
            return self._pending.clearest_pause(frames // 2, frames - 1)
        return 0

    def _cut(self, end_frame: int) -> Iterator[Utterance]:
        part, self._pending = self._pending.part(0, end_frame), self._pending.part(end_frame)
        if (part.speech >= LIKELY).sum() >= WORD_FRAMES:
            yield utterance_of(self._recognise([part.audio])[0], part.start, len(part.audio))
