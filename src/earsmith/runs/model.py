"""`model.json`: everything about a saved model but its weights."""

from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.errors import UserError, require_utf8
from earsmith.files import read_versioned, write_json

if TYPE_CHECKING:
    from earsmith.settings.loading import Tables
    from earsmith.text.normalise import SavedNormaliser
    from earsmith.text.vocabulary import SavedTokenizer

MODEL_VERSION = 1
HEADER, WEIGHTS = "model.json", "model.safetensors"
GRAPH, CTRANSLATE2_WEIGHTS, EXPORTED_LM = "model.onnx", "model.bin", "lm.arpa.gz"
DECODER_GRAPH = "decoder.onnx"
USUAL_SECONDS = 15.0  # For a model whose training clips are not known.

DevFigures = dict[str, float | None]
"""`dev_loss`, `dev_clips`, and each rate of the model's metric, such as `dev_wer`."""


@dataclass(frozen=True, kw_only=True)
class ModelHeader:
    """A new field needs a default, which the files of earlier releases then take."""

    architecture: str
    options: "Tables"
    vocabulary: "SavedTokenizer"
    normaliser: "SavedNormaliser"
    parameters: int
    frame_samples: int
    family: str | None = None
    """None in a file that is older than families, whose vocabulary tells its family."""
    usual_seconds: float = USUAL_SECONDS
    """The 95th percentile of its training clips' lengths."""
    steps: list[int] = field(default_factory=list)
    """The step that the weights are from, or the steps whose weights were averaged."""
    dev_figures: DevFigures = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        saved = {"format": "earsmith-model", "version": MODEL_VERSION, **vars(self)}
        steps, figures = saved.pop("steps"), saved.pop("dev_figures")
        write_json(
            folder / HEADER, saved | {"training": {"steps": steps, **figures} if steps else {}}
        )

    @classmethod
    def read(cls, folder: Path) -> "ModelHeader":
        saved = read_versioned(folder / HEADER, "model", MODEL_VERSION)
        figures = saved.get("training", {})
        saved |= {"steps": figures.pop("steps", []), "dev_figures": figures}
        for one in fields(cls):
            has_default = one.default is not MISSING or one.default_factory is not MISSING
            if one.name not in saved and not has_default:
                raise UserError(f"{folder / HEADER} lacks '{one.name}'. Copy the model again.")
        return cls(**{one.name: saved[one.name] for one in fields(cls) if one.name in saved})


def is_export(folder: Path) -> bool:
    """Whether the model in a folder with a model.json is one that runs without PyTorch."""
    return (folder / GRAPH).exists() or (folder / CTRANSLATE2_WEIGHTS).exists()


def find_model_folder(path: Path) -> Path | None:
    """The folder of a saved model, given itself or its run. None if there is none."""
    require_utf8(path)
    return next((folder for folder in (path, path / "model") if (folder / HEADER).is_file()), None)


def model_folder(path: Path) -> Path:
    """As `find_model_folder`, for a path that must hold a model."""
    if folder := find_model_folder(path):
        return folder
    if (path / "state.json").exists():
        raise UserError(
            f"The run {path} has no model yet. Train it until its first evaluation, or pause it."
        )
    cause = "is not a run or a saved model" if path.exists() else "does not exist"
    raise UserError(f"{path} {cause}. Name the folder that `earsmith train -o` wrote.")
