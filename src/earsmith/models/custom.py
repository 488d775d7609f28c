"""A user's own network, named as module:Class."""

import inspect
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from earsmith.errors import UserError
from earsmith.models.interface import Architecture, Network, Workload
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Vocabulary


class CustomOptions(Section):
    """Every key of [model] goes to the class's constructor."""

    model_config = ConfigDict(extra="allow")


def architecture_of_class(name: str) -> Architecture[CustomOptions]:
    """This imports the module, so `name` must come from the user and never from a file."""
    kind = _imported(name)

    def build(options: CustomOptions, vocabulary: Vocabulary) -> Network:
        keywords = options.model_dump()
        try:
            inspect.signature(kind).bind(len(vocabulary), **keywords)
        except TypeError as error:
            raise UserError(
                f"{name} cannot be built as Class(outputs, **options): {error}. "
                "Check its constructor and the [model] settings."
            ) from error
        network: Network = kind(len(vocabulary), **keywords)
        if vocabulary.kind != "labels" and not network.frame_samples:
            raise UserError(f"{name} must set frame_samples to train on transcripts.")
        return network

    def defaults(job: Workload) -> dict[str, dict[str, Any]]:
        return {"batch": {"seconds": job.batch_seconds(300 if job.gpus else 60, clips=4)}}

    return Architecture(CustomOptions, defaults, build, task=None)


def _imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        kind = getattr(import_module(module), attribute, None)
    except ImportError as error:
        raise UserError(
            f"{module} cannot be imported ({error}). Install it, put its folder on PYTHONPATH, "
            "or run the command from that folder."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Network)):
        raise UserError(
            f"{module} has no subclass of earsmith.Network named {attribute}. "
            "docs/own-network.md shows how to write one."
        )
    return kind
