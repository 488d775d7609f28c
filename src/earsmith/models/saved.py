"""A network with its vocabulary and normaliser: loading one, and scoring audio with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from earsmith.errors import UserError
from earsmith.models.interface import Network
from earsmith.models.registry import architecture_of
from earsmith.models.tensors import DamagedError, read_tensors
from earsmith.runs.model import GRAPH, USUAL_SECONDS, WEIGHTS, ModelHeader
from earsmith.settings.loading import validated
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class TorchBackend:
    network: Network
    vocabulary: Vocabulary
    normaliser: Normaliser
    device: torch.device
    usual_seconds: float = USUAL_SECONDS

    @property
    def frame_samples(self) -> int:
        return self.network.frame_samples

    def scores(self, clips: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        """In fp32: with fewer bits, rounding would let the batch change a transcript."""
        samples = torch.tensor([max(len(clip), self.network.least_samples) for clip in clips])
        audio = padded(clips, self.device, int(samples.max()))
        self.network.eval()
        with torch.no_grad():
            scores = self.network(audio, samples, None).float().log_softmax(2).cpu().numpy()
        frames = self.network.frames(samples).tolist()
        return [clip[:count] for clip, count in zip(scores, frames, strict=True)]


def padded(clips: Sequence[NDArray[np.float32]], device: torch.device, least: int = 0) -> Tensor:
    """(clips, samples) on the device. A copy to a GPU overlaps whatever it is computing."""
    shape = len(clips), max(least, *map(len, clips))
    audio = torch.zeros(shape, pin_memory=device.type == "cuda")
    for row, clip in zip(audio.numpy(), clips, strict=True):
        row[: len(clip)] = clip
    return audio.to(device, non_blocking=True)


def build_network(name: str, options: Mapping[str, object], vocabulary: Vocabulary) -> Network:
    architecture = architecture_of(name)
    return architecture.build(validated(architecture.options, options, "model"), vocabulary)


def read_weights(folder: Path) -> dict[str, Tensor]:
    if (folder / GRAPH).exists():
        raise UserError(f"{folder} is an ONNX export. Name the run or the model that it came from.")
    try:
        return read_tensors(folder / WEIGHTS)[0]
    except DamagedError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged ({error}). Copy it again.") from error


def load_saved(folder: Path, device: torch.device) -> TorchBackend:
    header = ModelHeader.read(folder)
    vocabulary = Vocabulary.from_dict(header.vocabulary)
    network = build_network(header.architecture, header.options, vocabulary)
    try:
        network.load_state_dict(read_weights(folder))
    except RuntimeError as error:
        raise UserError(
            f"The weights in {folder} do not fit the model that it describes. Copy it again."
        ) from error
    normaliser = Normaliser.from_dict(header.normaliser)
    return TorchBackend(network.to(device), vocabulary, normaliser, device, header.usual_seconds)
