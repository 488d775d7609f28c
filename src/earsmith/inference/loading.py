"""Turning what the user calls MODEL into something that scores audio."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.errors import UserError, require_extra
from earsmith.hub import fetch_own_model
from earsmith.inference.backend import Backend
from earsmith.inference.exported import ExportedBackend
from earsmith.machine.cores import usable_cores
from earsmith.runs.model import GRAPH, HEADER, ModelHeader, model_folder
from earsmith.settings.loading import validated
from earsmith.settings.names import check_named_again, is_on_hub
from earsmith.settings.run import ExecutionSettings
from earsmith.text.normalise import Normaliser

if TYPE_CHECKING:
    from earsmith.models.saved import TorchBackend


def located(model: str | Path) -> str | Path:
    """A model that earsmith published to the Hub becomes its folder in the Hub's cache."""
    if is_on_hub(str(model)):
        with suppress(ModuleNotFoundError):
            return fetch_own_model(str(model)) or model
    return model


def open_backend(model: str | Path, device: str | None, network: str | None) -> Backend:
    """`network` is the user's own class, which they must name again for it to be imported."""
    if not (Path(model) / GRAPH).exists() or not (Path(model) / HEADER).exists():
        return open_network(model, device, network)
    if device not in (None, "auto", "cpu"):
        raise UserError(f"{model} is an export, which runs on the CPU. Leave out --device.")
    return ExportedBackend(Path(model))


def open_network(model: str | Path, device: str | None, network: str | None) -> "TorchBackend":
    asked = validated(ExecutionSettings, {"device": device or "auto"}, "execution").device
    path = Path(model)
    is_foreign = is_on_hub(str(model)) or (
        (path / "config.json").exists() and not (path / HEADER).exists()
    )
    if not is_foreign:
        path = model_folder(path)
        check_named_again(ModelHeader.read(path).architecture, network, path)
    require_extra("torch", "train", "A model that is not exported")
    import torch

    from earsmith.machine.device import choose_device
    from earsmith.models.pretrained.wav2vec2 import load_as_published
    from earsmith.models.saved import TorchBackend, load_saved

    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    chosen = choose_device(asked)
    if not is_foreign:
        return load_saved(path, chosen)
    published, vocabulary = load_as_published(str(model))
    return TorchBackend(published.to(chosen), vocabulary, Normaliser(), chosen)
