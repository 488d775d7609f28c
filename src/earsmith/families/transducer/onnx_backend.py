"""An exported transducer on ONNX Runtime. It needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path

from earsmith.families.logits import onnx_backend
from earsmith.families.recogniser import Audio
from earsmith.families.transducer.search import Floats, Integers, Step
from earsmith.runs.model import DECODER_GRAPH


class OnnxBackend:
    def __init__(self, folder: Path) -> None:
        self.encoder = onnx_backend.OnnxBackend(folder)
        self._decoder = onnx_backend.open_session(folder / DECODER_GRAPH)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return tuple(self._decoder.get_inputs()[2].shape[1:])

    @property
    def gives_scores(self) -> bool:
        return any(output.name == "scores" for output in self._decoder.get_outputs())

    def encode(self, clips: Sequence[Audio]) -> list[Floats]:
        return self.encoder.scores(clips)

    def step(self, frames: Floats, tokens: Integers, state: Floats) -> Step:
        return Step(*self._decoder.run(None, {"frames": frames, "tokens": tokens, "state": state}))
