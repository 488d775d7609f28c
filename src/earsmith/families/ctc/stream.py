"""A streaming CTC model's partial results and utterances.

The model is its own voice activity detector: an utterance ends where it has long written nothing.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from earsmith.audio.blocks import SAMPLE_RATE
from earsmith.audio.live import Audio
from earsmith.families.logits.steps import ScoreStream
from earsmith.families.stream import LONGEST_UTTERANCE_SECONDS, Stream, Utterance, utterance_of

if TYPE_CHECKING:
    from earsmith.families.ctc.recogniser import CtcRecogniser

# A model may write a word a little after it is spoken. From so far into digital silence,
# which few models were trained on, what it writes is ignored.
_MUTED_SECONDS = 1.0


class CtcStream(Stream):
    def __init__(self, recogniser: "CtcRecogniser", scores: ScoreStream, pause: float) -> None:
        super().__init__()
        self._recogniser, self._scores = recogniser, scores
        self._frame_samples = recogniser.info.frame_samples
        self._pause_frames = max(self._frames_in(pause), 2)
        self._is_spoken = np.array([bool(one.strip()) for one in recogniser.vocabulary.tokens])
        # The scores since the last utterance ended, the first one's frame, and their text if known.
        self._pending, self._first_frame = recogniser.silence(0), 0
        self._pending_text: str | None = ""

    def _hear(self, audio: Audio, *, is_last: bool) -> Iterator[Utterance]:
        for scores in self._scores.push(audio, is_last=is_last):
            if self._scores.silent_frames - len(scores) >= self._frames_in(_MUTED_SECONDS):
                scores = self._recogniser.silence(len(scores))
            self._pending, self._pending_text = np.concatenate([self._pending, scores]), None
            while end := self._utterance_end():
                yield from self._cut(end)
        if is_last:
            yield from self._cut(len(self._pending))

    def _partial(self) -> str:
        """With a language model, the search starts anew from the utterance's first frame."""
        if self._pending_text is None:
            self._pending_text = self._recogniser.text(self._pending) if self._has_words() else ""
        return self._pending_text

    def _utterance_end(self) -> int:
        """The frame up to which the pending scores are settled, or 0."""
        frames, margin = len(self._pending), self._pause_frames // 2
        spoken = np.flatnonzero(self._is_spoken[self._pending.argmax(1)])
        if not len(spoken):
            return max(frames - margin, 0)
        if len(before_pauses := spoken[np.diff(spoken, append=frames) > self._pause_frames]):
            return int(before_pauses[0]) + 1 + margin
        if frames >= self._frames_in(LONGEST_UTTERANCE_SECONDS):
            return self._recogniser.widest_gap(self._pending, frames // 2)
        return 0

    def _cut(self, end_frame: int) -> Iterator[Utterance]:
        first_sample, scores = self._first_frame * self._frame_samples, self._pending[:end_frame]
        if self._has_words(end_frame):
            samples = min(end_frame * self._frame_samples, self._samples - first_sample)
            yield utterance_of(self._recogniser.decode(scores, samples), first_sample, samples)
        self._pending, self._first_frame = self._pending[end_frame:], self._first_frame + end_frame

    def _has_words(self, end_frame: int | None = None) -> bool:
        return bool(self._is_spoken[self._pending[:end_frame].argmax(1)].any())

    def _frames_in(self, seconds: float) -> int:
        return round(seconds * SAMPLE_RATE / self._frame_samples)
