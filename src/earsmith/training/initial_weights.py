"""The weights that a new run starts from."""

from pathlib import Path

from earsmith.console import note
from earsmith.families.building import architecture_of, read_weights
from earsmith.families.model import SpeechModel
from earsmith.models.transfer import transfer
from earsmith.runs.model import ModelHeader, model_folder
from earsmith.settings.recipe import ModelSettings


def load_initial_weights(model: SpeechModel, settings: ModelSettings) -> None:
    """Load the weights of --init, or of a pretrained model. Any other keeps its random ones."""
    name, init = settings.name or "", settings.init
    architecture, tokens = architecture_of(name, settings.options), model.tokenizer.tokens
    if init:
        folder = model_folder(Path(init))
        weights, old_tokens = read_weights(folder), ModelHeader.read(folder).vocabulary["tokens"]
        shared = transfer(model.saved_module, weights, architecture.head, old_tokens, tokens, init)
        note(f"Starting from {init}, which knows {shared} of the {len(tokens)} outputs.")
    elif architecture.initialise:
        architecture.initialise(model.saved_module, name, model.tokenizer)
