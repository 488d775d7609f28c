"""An exported model on ONNX Runtime. It needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earsmith.errors import UserError, require_extra
from earsmith.families.logits.steps import State, Step
from earsmith.machine.cores import usable_cores
from earsmith.runs.model import GRAPH, STREAM_GRAPH

MARGIN_KEY = "margin_samples"


class OnnxBackend:
    def __init__(self, folder: Path) -> None:
        require_extra("onnxruntime", "run", "Running an exported model")
        self._session = open_session(folder / GRAPH)
        # It is opened now, while the folder is known to hold this model.
        self._step = OnnxStep(folder / STREAM_GRAPH) if (folder / STREAM_GRAPH).exists() else None

    def open_step(self) -> Step | None:
        return self._step

    def scores(self, clips: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        """Clip by clip: on a CPU padding is pure cost, and in int8 it would change the scales."""
        return [self.run_padded([clip])[0] for clip in clips]

    def run_padded(self, clips: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        samples = np.array(list(map(len, clips)))
        audio = np.stack([np.pad(clip, (0, samples.max() - len(clip))) for clip in clips])
        return self.run(audio, samples)

    def run(
        self, audio: NDArray[np.float32], samples: NDArray[np.int64]
    ) -> list[NDArray[np.float32]]:
        scores, frames = self._session.run(None, {"audio": audio, "samples": samples})
        return [clip[:count] for clip, count in zip(scores, frames, strict=True)]


class OnnxStep:
    def __init__(self, path: Path) -> None:
        # A chunk is too little work to share out. Several streams use several cores.
        self._session = open_session(path, threads=1)
        self.margin_samples = int(self._session.get_modelmeta().custom_metadata_map[MARGIN_KEY])
        self.state_shapes = {one.name: one.shape for one in self._session.get_inputs()[3:]}

    def run(
        self, audio: NDArray[np.float32], bounds: NDArray[np.int64], advance: int, state: State
    ) -> tuple[NDArray[np.float32], State]:
        given = {"audio": audio, "bounds": bounds, "advance": np.array(advance), **state}
        scores, *after = self._session.run(None, given)
        return scores, dict(zip(state, after, strict=True))


def open_session(path: Path, threads: int | None = None) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or usable_cores(), 4
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        cause = str(error).strip().partition("\n")[0][-200:]
        raise UserError(
            f"{path} is damaged or too new ({cause}). Copy it again, or upgrade onnxruntime."
        ) from error
