"""`model.json`: everything about a saved model but its weights, and their checksums."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earsmith.checksums import bytes_checksum, file_checksum, with_checksum
from earsmith.errors import NewerFormatError, UserError, require_utf8
from earsmith.files import read_versioned, write_json
from earsmith.runs.folder import Run

if TYPE_CHECKING:
    from earsmith.settings.loading import Tables
    from earsmith.text.normalise import SavedNormaliser
    from earsmith.text.vocabulary import SavedTokenizer

MODEL_VERSION = 1
HEADER, WEIGHTS = "model.json", "model.safetensors"
GRAPH, CTRANSLATE2_WEIGHTS, EXPORTED_LM = "model.onnx", "model.bin", "lm.arpa.gz"
DECODER_GRAPH, STREAM_GRAPH, LM_WEIGHTS = "decoder.onnx", "stream.onnx", "lm-weights.json"
CARD, FACTS, CARD_VERSION = "README.md", "card.json", 1
# A run writes the header of new weights under this name first, and renames it after the weights.
NEXT_HEADER = ".next.json"
# While a shipped model is replaced file by file, this folder within it holds the whole new one.
INCOMING = ".incoming"
USUAL_SECONDS = 15.0  # For a model whose training clips are not known.
# The types of a header's fields. Damage to one without a checksum shows only in these.
_SHAPE = {
    "architecture": str,
    "options": dict,
    "vocabulary": {"kind": str, "tokens": list},
    "normaliser": {"language": str, "replacements": dict, "folds": dict},
    "parameters": int,
    "frame_samples": int,
    "training": dict,
}

DevFigures = dict[str, Any]
"""`dev_loss`, `dev_clips`, and each rate of the model's metric, such as `dev_wer`.

With several corpora, `dev_by_corpus` has `clips` and the rates of each, by its name.
"""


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
    checksums: dict[str, str] = field(default_factory=dict)
    """Of the other files that the model is loaded from, by name."""
    predates_checksums: bool = False
    """Whether the file has no `checksums`, so that any here were computed as it was read."""

    @property
    def digest(self) -> str:
        """Stands for all that decides its scores: the weights, how they run, and the normaliser."""
        weights = {k: v for k, v in self.checksums.items() if k not in (EXPORTED_LM, LM_WEIGHTS)}
        parts = [weights, self.architecture, self.options, self.vocabulary, self.normaliser]
        text = json.dumps([*parts, self.usual_seconds], sort_keys=True)
        return f"{bytes_checksum(text.encode()):016x}"

    def with_files(self, folder: Path, names: Iterable[str]) -> "ModelHeader":
        """The same header, with the checksums of these files too."""
        checksums = self.checksums | {name: file_checksum(folder / name) for name in names}
        return replace(self, checksums=dict(sorted(checksums.items())))

    def write(self, folder: Path, name: str = HEADER) -> None:
        saved = {"format": "earsmith-model", "version": MODEL_VERSION, **vars(self)}
        steps, figures = saved.pop("steps"), saved.pop("dev_figures")
        del saved["predates_checksums"]
        saved["training"] = {"steps": steps, **figures} if steps else {}
        write_json(folder / name, with_checksum(saved))

    @classmethod
    def read(cls, folder: Path) -> "ModelHeader":
        """That of the weights which the folder holds. It does not check them."""
        with suppress(UserError, OSError):
            header = cls._read(folder / NEXT_HEADER)
            if header.checksums[WEIGHTS] == file_checksum(folder / WEIGHTS):
                return header
        return cls._read(folder / HEADER)

    @classmethod
    def _read(cls, path: Path) -> "ModelHeader":
        try:
            saved = read_versioned(path, "model", MODEL_VERSION)
        except UserError as error:
            if Run.of_model(path.parent) and not isinstance(error, NewerFormatError):
                raise damaged(path, error.__cause__ or "it is no model's header") from error
            raise
        for one in fields(cls):
            has_default = one.default is not MISSING or one.default_factory is not MISSING
            if one.name not in saved and not has_default:
                raise UserError(f"{path} lacks '{one.name}', so it is damaged. {fix_for(path)}")
        figures = saved.setdefault("training", {})
        if not _has_shape(saved, _SHAPE):
            raise damaged(path, "a field is lost or of the wrong type")
        saved |= {"steps": figures.pop("steps", []), "dev_figures": figures}
        saved["predates_checksums"] = not saved.get("checksums")
        return cls(**{one.name: saved[one.name] for one in fields(cls) if one.name in saved})


def damaged(path: Path, cause: object) -> UserError:
    """The refusal of one of a model's files."""
    return UserError(f"{path} is damaged ({cause}). {fix_for(path)}")


def fix_for(path: Path) -> str:
    if Run.of_model(path.parent):
        return (
            "Run the same `earsmith train` command again: it makes the model anew from the run's "
            "next whole weights."
        )
    return "Restore it from a copy, or export or publish the model again."


def is_export(folder: Path) -> bool:
    """Whether the model in a folder with a model.json is one that runs without PyTorch."""
    return (folder / GRAPH).exists() or (folder / CTRANSLATE2_WEIGHTS).exists()


def whole_folder(path: Path) -> Path:
    """Where the files of `path` are whole, even if an export or a publish to it was killed."""
    return path / INCOMING if (path / INCOMING).is_dir() else path


def find_model_folder(path: Path) -> Path | None:
    """The folder of a saved model, given itself or its run. None if there is none."""
    require_utf8(path)
    folders = (whole_folder(path), path / "model")
    return next((folder for folder in folders if (folder / HEADER).is_file()), None)


def model_folder(path: Path) -> Path:
    """As `find_model_folder`, for a path that must hold a model."""
    if folder := find_model_folder(path):
        return folder
    for folder in (path, path / "model"):
        has_weights = (folder / WEIGHTS).exists() or is_export(folder)
        if has_weights and not (folder / NEXT_HEADER).exists():
            if (folder / HEADER).is_file():  # A run has just written its first model.
                return folder
            raise damaged(folder / HEADER, "it is missing")
    if (path / "state.json").exists():
        raise UserError(
            f"The run {path} has no model yet. Train it until its first evaluation, or pause it."
        )
    cause = "is not a run or a saved model" if path.exists() else "does not exist"
    raise UserError(f"{path} {cause}. Name the folder that `earsmith train -o` wrote.")


def _has_shape(value: object, shape: object) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has_shape(value.get(k), shape[k]) for k in shape)
    return isinstance(shape, type) and isinstance(value, shape)
