"""The scores of a stream, chunk by chunk, from a step that PyTorch or ONNX Runtime runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.blocks import SAMPLE_RATE
from earsmith.audio.chunks import is_silent
from earsmith.audio.live import Audio
from earsmith.families.logits.recogniser import Scores

State = Mapping[str, NDArray[np.float32]]


class Step(Protocol):
    """`models/conformer_step.py` has the meaning of each part. Threads may share a step."""

    @property
    def margin_samples(self) -> int: ...

    @property
    def state_shapes(self) -> Mapping[str, Sequence[int]]: ...

    def run(
        self, audio: Audio, bounds: NDArray[np.int64], state: State
    ) -> tuple[Scores, State]: ...


@runtime_checkable
class SteppingBackend(Protocol):
    def open_step(self) -> Step | None:
        """None if this model does not stream."""


class ScoreStream:
    """The chunks lie at fixed places, so the scores do not depend on how the audio arrives."""

    def __init__(self, step: Step, frame_samples: int, latency: float) -> None:
        self._step, self._frame_samples = step, frame_samples
        self._chunk_frames = max(round(latency * SAMPLE_RATE / frame_samples), 1)
        self._state: State = {k: np.zeros(v, np.float32) for k, v in step.state_shapes.items()}
        # It begins a margin before the next chunk.
        self._buffer: Audio = np.zeros(step.margin_samples, np.float32)
        self._samples = self._frames = 0
        self.silent_frames = float("inf")
        """For how long the audio has been digital silence, at the end of the last chunk."""

    def push(self, audio: Audio, *, is_last: bool = False) -> Iterator[Scores]:
        """The scores of each chunk that is now whole. Read them all before the next call."""
        margin, hop = self._step.margin_samples, self._frame_samples
        self._samples += len(audio)
        parts = [self._buffer, audio, np.zeros((hop + margin) * is_last, np.float32)]
        buffer, end_frame = np.concatenate(parts), self._samples // hop + 1
        while frames := min(self._chunk_frames, end_frame - self._frames if is_last else 1 << 62):
            if len(window := buffer[: frames * hop + 2 * margin]) < frames * hop + 2 * margin:
                break
            bounds = np.array([0, self._samples]) - (self._frames * hop - margin)
            scores, self._state = self._step.run(window, bounds, self._state)
            self.silent_frames = self.silent_frames + frames if is_silent(window) else 0
            buffer, self._frames = buffer[frames * hop :], self._frames + frames
            yield scores
        self._buffer = buffer.copy()


@dataclass(frozen=True)
class ChunkedBackend:
    """Each clip as a stream of its own, which is how `evaluate --latency` scores it."""

    step: Step
    frame_samples: int
    latency: float

    def open_step(self) -> Step:
        return self.step

    def open(self) -> ScoreStream:
        return ScoreStream(self.step, self.frame_samples, self.latency)

    def scores(self, clips: Sequence[Audio]) -> list[Scores]:
        return [np.concatenate(list(self.open().push(clip, is_last=True))) for clip in clips]
