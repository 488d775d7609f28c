"""Results that are measured on a model after training, and kept so that nobody measures twice.

They can be measured again, so a damaged file counts as empty, and one that cannot be written is no
error.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

from earsmith.files import write_json
from earsmith.runs.model import HEADER, ModelHeader

LM_WEIGHTS, SCORES, DEV_HYPOTHESES = "lm-weights.json", "scores.json", "dev-heard.json"

Entry = TypeVar("Entry")


class DevClip(TypedDict):
    """One clip of `dev-heard.json`, which lets the report show errors without PyTorch."""

    row: int
    """Its row in the store's index."""
    path: str
    raw_text: str
    said: str
    """The reference."""
    heard: str
    """The hypothesis."""


@dataclass(frozen=True)
class ResultCache(Generic[Entry]):
    """Entries by key, which hold only for as long as the model keeps the weights of `steps`."""

    path: Path
    steps: list[int]

    @classmethod
    def of_model(cls, path: Path, model: Path) -> "ResultCache[Entry]":
        """For the weights that the folder `model` holds now."""
        return cls(path, ModelHeader.read(model).steps if (model / HEADER).exists() else [])

    def read(self) -> dict[str, Entry]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(self.path.read_text("utf-8"))
            if saved["steps"] == self.steps:
                return dict(saved["entries"])
        return {}

    def add(self, key: str, entry: Entry) -> bool:
        """Returns False if the file could not be written."""
        with suppress(OSError):
            write_json(self.path, {"steps": self.steps, "entries": {**self.read(), key: entry}})
            return True
        return False
