"""The weights that a new run starts from, and those of its teacher."""

from pathlib import Path

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.families.building import architecture_of, read_saved_model
from earsmith.families.model import SpeechModel
from earsmith.inference.loading import ModelSource, load_model
from earsmith.models.transfer import transfer
from earsmith.runs.model import model_folder
from earsmith.runs.model_files import check_transformers_export
from earsmith.settings.recipe import ModelSettings


def load_initial_weights(model: SpeechModel, settings: ModelSettings) -> None:
    """Load the weights of --init, or of a pretrained model. Any other keeps its random ones."""
    name, init = settings.name or "", settings.init
    architecture, tokens = architecture_of(name, settings.options), model.tokenizer.tokens
    if init:
        weights, header = read_saved_model(model_folder(Path(init)))
        old_tokens = header.vocabulary["tokens"]
        shared = transfer(model.saved_module, weights, architecture.head, old_tokens, tokens, init)
        note(f"Starting from {init}, which knows {shared} of the {len(tokens)} outputs.")
    elif architecture.initialise:
        check_transformers_export(Path(name))
        architecture.initialise(model.saved_module, name, model.tokenizer)


def load_teacher(name: str) -> SpeechModel:
    """On the CPU."""
    try:
        model, _ = load_model(ModelSource.find(name), "cpu")
    except UserError as error:
        raise UserError(f"--teacher {name} cannot be loaded. {error}") from error
    if model.family.task != "transcription":
        raise UserError(f"--teacher {name} is a classifier. Name a model that transcribes.")
    return model
