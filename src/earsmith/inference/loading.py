"""From what the user calls MODEL to a `Recogniser`. An export is loaded without PyTorch."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.errors import UserError, require_extra
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.family import recorded_family
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.hub import fetch_own_model
from earsmith.inference.remote_models import fetch_model
from earsmith.machine.cores import usable_cores
from earsmith.remote.places import Place, is_url, local_path, place_named
from earsmith.remote.url import Url
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import (
    EXPORTED_LM,
    ModelHeader,
    find_model_folder,
    is_export,
    model_folder,
    whole_folder,
)
from earsmith.runs.model_files import (
    at_one_moment,
    check_transformers_export,
    read_whole,
    whole_header,
)
from earsmith.settings.loading import validated
from earsmith.settings.names import HUB_SCHEME, check_named_again, is_on_hub, is_repo_name
from earsmith.settings.run import ExecutionSettings
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips

if TYPE_CHECKING:
    from earsmith.families.model import SpeechModel

NO_LM = "none"


@dataclass(frozen=True)
class ModelSource:
    name: str
    """As the user gave it."""
    folder: Path | None
    """Where its model.json lies. None for a Transformers model."""
    own_class: str | None
    """The user's module:Class, which they must name again for it to be imported."""

    @classmethod
    def find(cls, model: str | Path, own_class: str | None = None) -> "ModelSource":
        """`model` is a run, a saved or Transformers model or an export: a path, URL or Hub name."""
        if is_repo_name(repo := str(model).removeprefix(HUB_SCHEME)) and repo != str(model):
            return cls._on_hub(repo, own_class)
        name, path = str(model), place_named(model)
        if isinstance(path, Url):
            path = fetch_model(path)
        if (is_url(name) or whole_folder(path) != path) and not find_model_folder(path):
            name = str(path := whole_folder(path))  # Transformers is given this name to load.
        if is_on_hub(name):
            return cls._on_hub(name, own_class)
        if (path / "config.json").exists() and not find_model_folder(path):
            return cls(name, None, own_class)
        return cls(name, model_folder(path), own_class)

    @classmethod
    def _on_hub(cls, repo: str, own_class: str | None) -> "ModelSource":
        with suppress(ModuleNotFoundError):
            return cls(repo, fetch_own_model(repo), own_class)
        return cls(repo, None, own_class)

    @property
    def run(self) -> Run | None:
        return Run.of_model(self.folder) if self.folder else None

    def language_model_file(self, named: str | Path | None) -> Path | None:
        """The file to decode with: the one `named`, or else the one shipped with the model."""
        if named is None and self.folder and (self.folder / EXPORTED_LM).exists():
            return self.folder / EXPORTED_LM
        return None if named is None or named == NO_LM else local_path(named, "--lm")

    def language_model_to_ship(self, named: str | Path | None) -> Path | None:
        """As `language_model_file`, but by default the one that `train` was given."""
        trained_with = read_settings(self.run).evaluation.lm if self.run and named is None else None
        if trained_with and not Path(trained_with).exists():
            raise UserError(
                f"The run's language model {trained_with} is gone. Add --lm FILE, or --lm none."
            )
        return self.language_model_file(named or trained_with)


def load_recogniser(
    source: ModelSource,
    options: DecodingOptions,
    device: str | None = None,
    store_hint: Place | None = None,
) -> Recogniser:
    """`store_hint` is one more place to look for the run's store, if it has moved."""
    if source.folder and is_export(source.folder):
        if device not in (None, "auto", "cpu"):
            raise UserError(
                f"{source.name} is an export, which runs on the CPU. Leave out --device."
            )
        recogniser = open_export(source.folder)
    else:
        model, header = load_model(source, device)
        recogniser = model.recogniser(ModelInfo.of(model.family, header))
    return apply_decoding(recogniser, source, options, store_hint)


def open_export(folder: Path) -> Recogniser:
    return read_whole(folder, lambda header: open_unchecked(folder, header))


def open_unchecked(folder: Path, header: ModelHeader) -> Recogniser:
    """An export that is still being written has no checksums yet."""
    family = recorded_family(header.family, header.vocabulary)
    return family.open_export(folder, ModelInfo.of(family, header))


def load_model(source: ModelSource, device: str | None) -> tuple["SpeechModel", ModelHeader]:
    """The model in PyTorch, on the device and ready for inference."""
    requested = validated(ExecutionSettings, {"device": device or "auto"}, "execution").device
    if source.folder:  # These faults are named before a lack of PyTorch, or the wait for it.
        header = whole_header(source.folder)
        check_named_again(header.architecture, source.own_class, source.folder)
    require_extra("torch", "train", "A model that is not exported")
    import torch

    from earsmith.families.building import load_published_model, load_saved_model
    from earsmith.machine.device import choose_device

    def load_transformers() -> tuple["SpeechModel", ModelHeader]:
        check_transformers_export(Path(source.name))
        return load_published_model(source.name)

    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    chosen = choose_device(requested)
    if source.folder:
        model, header = load_saved_model(source.folder, source.own_class)
    else:
        model, header = at_one_moment(Path(source.name), load_transformers)
    return model.to(chosen).eval().requires_grad_(False), header


def apply_decoding(
    recogniser: Recogniser,
    source: ModelSource,
    options: DecodingOptions,
    store_hint: Place | None = None,
) -> Recogniser:
    options = replace(options, lm=source.language_model_file(options.lm))
    if not options.lm and options.lm_weight is not None:
        raise UserError("--lm-weight needs a language model. Add --lm FILE.arpa.")

    def find_dev() -> Clips | None:
        store = source.run and store_of_run(source.run, *filter(None, [store_hint]))
        return store.split("dev") if store else None

    if options.language:
        recogniser = recogniser.in_language(options.language)
    if options.needs_search:
        recogniser = recogniser.with_decoding(options, source.folder, find_dev)
    return recogniser.at_latency(options.latency) if options.latency else recogniser
