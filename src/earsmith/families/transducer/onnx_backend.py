"""An exported transducer on ONNX Runtime. It needs no PyTorch."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from earsmith.families.logits import onnx_backend
from earsmith.families.recogniser import Audio
from earsmith.families.transducer.search import Floats, Integers, Step
from earsmith.runs.model import DECODER_GRAPH


class OnnxBackend:
    def __init__(self, folder: Path) -> None:
        self.encoder, self._folder = onnx_backend.OnnxBackend(folder), folder

    @property
    def state_shape(self) -> tuple[int, ...]:
        return tuple(self._decoder.get_inputs()[2].shape[1:])

    def encode(self, clips: Sequence[Audio]) -> list[Floats]:
        return self.encoder.scores(clips)

    def step(self, frames: Floats, tokens: Integers, state: Floats) -> Step:
        return Step(*self._decoder.run(None, {"frames": frames, "tokens": tokens, "state": state}))

    @cached_property
    def _decoder(self) -> Any:
        return onnx_backend.open_session(self._folder / DECODER_GRAPH)
