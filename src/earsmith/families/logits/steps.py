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

# This share of the latency is spent on looking ahead.
AHEAD_SHARE = 0.4

State = Mapping[str, NDArray[np.float32]]


class Step(Protocol):
    """`models/conformer_step.py` has the meaning of each part. Threads may share a step."""

    @property
    def margin_samples(self) -> int: ...

    @property
    def state_shapes(self) -> Mapping[str, Sequence[int]]: ...

    def run(
        self, audio: Audio, bounds: NDArray[np.int64], advance: int, state: State
    ) -> tuple[Scores, State]: ...


@runtime_checkable
class SteppingBackend(Protocol):
    def open_step(self) -> Step | None:
        """None if this model does not stream."""


def chunk_of(latency: float, frame_samples: int) -> tuple[int, int]:
    """A chunk's own frames, and those that it looks ahead. Together they last `latency`."""
    frames = max(round(latency * SAMPLE_RATE / frame_samples), 1)
    return frames - (ahead := int(frames * AHEAD_SHARE)), ahead


class ScoreStream:
    """The chunks lie at fixed places, so the scores do not depend on how the audio arrives."""

    def __init__(self, step: Step, frame_samples: int, latency: float) -> None:
        self._step, self._frame_samples = step, frame_samples
        self._own_frames, self._ahead_frames = chunk_of(latency, frame_samples)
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
        buffer, frames = np.concatenate(parts), self._own_frames + self._ahead_frames
        while (whole := (len(buffer) - 2 * margin) // hop) >= (1 if is_last else frames):
            window, own = (
                buffer[: min(whole, frames) * hop + 2 * margin],
                min(whole, self._own_frames),
            )
            bounds = np.array([0, self._samples]) - (self._frames * hop - margin)
            scores, self._state = self._step.run(window, bounds, own, self._state)
            self.silent_frames = self.silent_frames + own if is_silent(window) else 0
            buffer, self._frames = buffer[own * hop :], self._frames + own
            yield scores[:own]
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
