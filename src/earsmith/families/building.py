"""From a model's name to a `SpeechModel`: a preset, a pretrained model, or a user's own class."""

import inspect
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ConfigDict
from torch import Tensor, nn

from earsmith.corpora.utterance import Task
from earsmith.errors import UserError
from earsmith.families.family import Family, default_family, family_named, recorded_family
from earsmith.families.model import SpeechModel
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.network import Network
from earsmith.models.registry import PRETRAINED, built_in_architecture
from earsmith.models.tensors import DamagedError, read_unchecked
from earsmith.runs.model import WEIGHTS, ModelHeader, damaged, is_export
from earsmith.runs.model_files import read_whole
from earsmith.settings.loading import Tables, validated
from earsmith.settings.names import check_named_again, is_class
from earsmith.settings.section import Section
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Tokenizer


class _ConstructorOptions(Section):
    """Every key of [model] goes to the constructor of the user's class."""

    model_config = ConfigDict(extra="allow")


def architecture_of(name: str, options: Mapping[str, object] | None = None) -> Architecture[Any]:
    """A module:Class is imported, so such a name must come from the user and never from a file."""
    return _architecture_of_class(name) if is_class(name) else built_in_architecture(name, options)


def family_of(name: str, task: Task, options: Mapping[str, object] | None = None) -> Family:
    """The family that trains the model `name`, on a corpus for `task`."""
    if is_class(name) and issubclass(own := _import_class(name), SpeechModel):
        return own.family
    named = architecture_of(name, options).family
    return family_named(named) if named else default_family(task)


def build_model(
    name: str, options: Mapping[str, object], family: Family, tokenizer: Tokenizer
) -> SpeechModel:
    """A model with fresh weights."""
    architecture = architecture_of(name, options)
    built = architecture.build(validated(architecture.options, options, "model"), tokenizer)
    return built if isinstance(built, SpeechModel) else family.wrap(built, tokenizer)


def load_saved_model(folder: Path, own_class: str | None) -> tuple[SpeechModel, ModelHeader]:
    """`own_class` is the module:Class that the user has named, if any."""
    weights, header = read_saved_model(folder)
    check_named_again(header.architecture, own_class, folder)
    task = recorded_family(header.family, header.vocabulary).task
    family = family_of(header.architecture, task, header.options)
    tokenizer = family.load_tokenizer(header.vocabulary)
    model = build_model(header.architecture, header.options, family, tokenizer)
    try:
        model.saved_module.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"The weights in {folder} do not fit the model that it describes. Copy it again."
        ) from error
    return model, header


def load_published_model(name: str) -> tuple[SpeechModel, ModelHeader]:
    """A Transformers model as it is, with the header that an export of it gets."""
    architecture = built_in_architecture(str(Path(name).resolve()) if Path(name).is_dir() else name)
    assert architecture.load_as_published and architecture.family
    model = family_named(architecture.family).wrap(*architecture.load_as_published(name))
    return model, header_of(model, PRETRAINED, {}, Normaliser())


def header_of(
    model: SpeechModel, architecture: str, options: Tables, normaliser: Normaliser
) -> ModelHeader:
    return ModelHeader(
        architecture=architecture,
        options=options,
        family=model.family.name,
        vocabulary=model.tokenizer.to_dict(),
        normaliser=normaliser.to_dict(),
        parameters=model.parameter_count,
        frame_samples=model.frame_samples,
    )


def read_saved_model(folder: Path) -> tuple[dict[str, Tensor], ModelHeader]:
    """Whole weights and their own header, even while a run replaces them."""
    if is_export(folder):
        raise UserError(f"{folder} is an export. Name the run or the model that it came from.")

    def read(header: ModelHeader) -> tuple[dict[str, Tensor], ModelHeader]:
        try:
            return read_unchecked(folder / WEIGHTS), header
        except DamagedError as error:
            raise damaged(folder / WEIGHTS, error) from error

    return read_whole(folder, read)


def _architecture_of_class(name: str) -> Architecture[_ConstructorOptions]:
    own: Any = _import_class(name)

    def build(options: _ConstructorOptions, tokenizer: Tokenizer) -> nn.Module:
        # A Network is told only how many outputs it has.
        outputs = len(tokenizer) if issubclass(own, Network) else tokenizer
        keywords = options.model_dump()
        try:
            inspect.signature(own).bind(outputs, **keywords)
        except TypeError as error:
            raise UserError(
                f"{name} cannot be built as Class(outputs, **options): {error}. "
                "Check its constructor and the [model] settings."
            ) from error
        built: nn.Module = own(outputs, **keywords)
        return built

    def defaults(workload: Workload) -> Tables:
        return {"batch": {"seconds": workload.batch_seconds(300 if workload.gpus else 60, clips=4)}}

    return Architecture(_ConstructorOptions, defaults, build, family=None)


def _import_class(name: str) -> type[Network | SpeechModel]:
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        own = getattr(import_module(module), attribute, None)
    except ImportError as error:
        raise UserError(
            f"{module} cannot be imported ({error}). Install it, put its folder on PYTHONPATH, "
            "or run the command from that folder."
        ) from error
    if not (isinstance(own, type) and issubclass(own, Network | SpeechModel)):
        raise UserError(
            f"{module} has no subclass of earsmith.Network named {attribute}. "
            "docs/own-network.md shows how to write one."
        )
    return own
