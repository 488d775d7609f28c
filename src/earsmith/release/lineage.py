"""The model-labelled clips behind the weights that a run starts from, which its card must name."""

from pathlib import Path

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.release.card import files_listed, read_facts
from earsmith.runs.folder import Run
from earsmith.runs.model import FACTS, find_model_folder
from earsmith.runs.state import ModelLabelled
from earsmith.settings.recipe import ModelSettings
from earsmith.store.run_records import read_corpus_record


def inherited_model_labels(settings: ModelSettings) -> list[ModelLabelled]:
    """Those that the run or shipped model was trained on, and those that it inherited in turn."""
    name = settings.init or settings.name or ""
    if not (settings.init or Path(name).is_absolute()):
        return []
    folder = find_model_folder(Path(name)) or Path(name)
    try:
        if run := Run.of_model(folder):
            own = read_corpus_record(run).get("model_labelled", [])
            earlier = run.state().get("inherited_model_labels", [])
        elif (folder / FACTS).is_file() and files_listed((folder / FACTS).read_bytes()):
            facts = read_facts(folder)
            own = facts["corpus"].get("model_labelled", []) if facts["corpus"] else []
            earlier = facts.get("inherited_model_labels", [])
        else:
            return []
    except UserError as error:
        warn(f"The card cannot say whether {name} learnt from model-labelled clips. {error}")
        return []
    return [*own, *(one for one in earlier if one not in own)]
