"""Results that are measured on a model after training, and kept so that nobody measures twice.

They can be measured again, so a file that is damaged counts as empty, and one that cannot be
written is no error.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earsmith.files import write_json
from earsmith.runs.model import HEADER, ModelHeader

LM_WEIGHTS, SCORES, HEARD = "lm-weights.json", "scores.json", "dev-heard.json"


@dataclass(frozen=True)
class ResultCache:
    """Entries by key, which hold only for as long as the model keeps the weights of `steps`."""

    path: Path
    steps: list[int]

    @classmethod
    def of(cls, path: Path, model: Path) -> "ResultCache":
        has_model = (model / HEADER).exists()
        return cls(path, ModelHeader.read(model).training.get("steps", []) if has_model else [])

    def read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads(self.path.read_text("utf-8"))
            if saved["steps"] == self.steps:
                return dict(saved["entries"])
        return {}

    def add(self, key: str, entry: Any) -> bool:
        """False if it could not be written."""
        with suppress(OSError):
            write_json(self.path, {"steps": self.steps, "entries": {**self.read(), key: entry}})
            return True
        return False
