"""Writing `train.jsonl`, the corpus that `align` and `label` make of long recordings."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NotRequired, TypedDict

from earsmith.files import replacing

MANIFEST = "train.jsonl"


class ClipRow(TypedDict):
    audio_filepath: str
    """The recording's absolute path."""
    offset: float
    duration: float
    text: str
    confidence: float
    speaker: NotRequired[str]
    language: NotRequired[str]
    """With it, `prepare` spells out numbers without being given --language."""
    labelled_by_model: NotRequired[str]
    """The model that wrote `text`. Such a row is only ever used for training."""


def write_manifest(folder: Path, rows: Iterable[ClipRow]) -> Path:
    """A path that is not UTF-8 is written with escapes, which read back as the same path."""
    with (
        replacing(folder / MANIFEST) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return folder / MANIFEST
