"""A saved model's description: all but its weights."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from earsmith.errors import UserError
from earsmith.files import read_versioned, write_json

MODEL_VERSION = 1
HEADER, WEIGHTS = "model.json", "model.safetensors"
GRAPH, EXPORTED_LM = "model.onnx", "lm.arpa.gz"
USUAL_SECONDS = 15.0  # For a model whose training clips are not known.


@dataclass(frozen=True)
class ModelHeader:
    architecture: str
    options: dict[str, Any]
    vocabulary: dict[str, Any]
    normaliser: dict[str, Any]
    parameters: int
    frame_samples: int
    usual_seconds: float = USUAL_SECONDS
    """The length that 19 in 20 of its training clips stayed under."""
    training: dict[str, Any] = field(default_factory=dict)
    """The steps that the weights are from, and their result on dev."""

    def write(self, folder: Path) -> None:
        header = {"format": "earsmith-model", "version": MODEL_VERSION, **vars(self)}
        write_json(folder / HEADER, header)

    @classmethod
    def read(cls, folder: Path) -> "ModelHeader":
        header = read_versioned(folder / HEADER, "model", MODEL_VERSION)
        try:
            return cls(**{name: header[name] for name in cls.__dataclass_fields__})
        except KeyError as error:
            raise UserError(f"{folder / HEADER} lacks {error}. Copy the model again.") from error


def model_folder(path: Path) -> Path:
    """The folder of a saved model, given itself or its run."""
    for folder in (path, path / "model"):
        if (folder / HEADER).is_file():
            return folder
    if (path / "state.json").exists():
        raise UserError(
            f"The run {path} has no model yet. Train it until its first evaluation, or pause it."
        )
    cause = "is not a run or a saved model" if path.exists() else "does not exist"
    raise UserError(f"{path} {cause}. Name the folder that `earsmith train -o` wrote.")
