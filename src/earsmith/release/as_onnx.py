"""An ONNX export: written, checked against PyTorch, and if asked quantised and scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from earsmith.console import note, warn
from earsmith.errors import UserError
from earsmith.inference.evaluation import Evaluation
from earsmith.inference.exported import ExportedBackend
from earsmith.inference.listener import Listener
from earsmith.inference.scoring import Audio, Scores
from earsmith.models.saved import TorchBackend
from earsmith.release.graph import write_graph, write_int8
from earsmith.release.parity import check_parity
from earsmith.runs.model import GRAPH
from earsmith.store.reader import Clips

DEV_SECONDS = 3_600


def write_onnx(backend: TorchBackend, folder: Path) -> float:
    """Beside a model.json. Returns the largest difference in a probability from PyTorch's."""
    note("Exporting the graph, and checking it against PyTorch")
    write_graph(backend.network, folder / GRAPH)
    exported = ExportedBackend(folder)

    def score(clips: Sequence[Audio]) -> list[Scores]:
        samples = np.array(list(map(len, clips)))
        audio = np.stack([np.pad(clip, (0, samples.max() - len(clip))) for clip in clips])
        return exported.run(audio, samples)

    return check_parity(backend, score)


def quantise(folder: Path, dev: Clips | None, max_loss: float) -> dict[str, Any]:
    """Replace the graph by its int8 form, unless that costs over `max_loss` points on dev."""
    dev = dev.sampled(DEV_SECONDS) if dev else None
    metric, before = _error(folder, dev) if dev else ("", 0.0)
    note("Quantising")
    write_int8(folder / GRAPH)
    if not dev:
        ExportedBackend(folder).scores([np.zeros(16_000, np.float32)])
        warn("The cost of int8 is not measured: this model has no dev split. Add --data CORPUS.")
        return {"clips": 0}
    after = _error(folder, dev)[1]
    change = f"int8 takes the {metric} on {len(dev):,} dev clips from {before:.2%} to {after:.2%}"
    if 100 * (after - before) > max_loss + 1e-9:
        raise UserError(
            f"The export is not kept: {change}, and --max-loss allows {max_loss:g} point(s). "
            "Leave out --int8, or allow more."
        )
    note(f"{change}.")
    return {"clips": len(dev), "metric": metric, "before": before, "after": after}


def _error(folder: Path, dev: Clips) -> tuple[str, float]:
    found = Evaluation.of(Listener(ExportedBackend(folder)), dev).summary()
    if "accuracy" in found:
        return "error rate", 1 - found["accuracy"]
    return found["headline"].upper(), found[found["headline"]]
