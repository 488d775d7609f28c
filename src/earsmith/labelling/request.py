"""What `label` is asked to do, and what it answers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from earsmith.errors import UserError
from earsmith.inference.recordings import find_recordings
from earsmith.runs.folder import Run
from earsmith.runs.job_folder import LabelFolder


@dataclass(frozen=True)
class LabelRequest:
    """`json.dumps(asdict(request))` saves it, and `LabelRequest(**saved)` reads it back."""

    model: str
    audio: tuple[str, ...]
    """Files and folders."""
    output: str
    language: str | None = None
    second_model: str | None = None
    dev: str | None = None
    min_confidence: float | None = None
    network: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "audio", tuple(self.audio))

    @property
    def folder(self) -> Path:
        return Path(self.output)

    @property
    def work_folder(self) -> Path:
        """It is hidden, so that `prepare` takes nothing in it for a part of the corpus."""
        return LabelFolder(self.folder).records

    def check_options(self) -> None:
        """Refuse what is wrong on any machine."""
        if not self.audio:
            raise UserError("No audio is named. Name recordings, or folders of them.")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise UserError(f"--min-confidence is {self.min_confidence:g}. Give 0 to 1.")
        if (run := Run(self.folder)).state_if_sound() or run.chain.record():
            raise UserError(f"{self.output} is a run. Give -o another folder, for the corpus.")

    def check_audio(self) -> None:
        for name in self.audio:
            if not (Path(name).is_file() or Path(name).is_dir()):
                raise UserError(f"{name} is neither a file nor a folder. Check the path.")

    def recordings(self) -> list[Path]:
        """Absolute paths, in the order of the rows. A file that is named twice comes once."""
        found = dict[Path, Path]()
        for recording in find_recordings(map(Path, self.audio)):
            path = Path(os.path.abspath(recording.path))  # noqa: PTH100
            found.setdefault(path.resolve(), path)
        return list(found.values())


class Amount(TypedDict):
    clips: int
    seconds: float


class Unreadable(TypedDict):
    path: str
    error: str


class DevResult(TypedDict):
    clips: int
    cer: float
    """Of the model's labels for all the dev clips."""
    kept_share: float
    """The share of the dev audio that the filters would keep."""
    kept_cer: float | None


class Threshold(TypedDict):
    confidence: float
    source: Literal["dev", "default", "given"]


class LabelResult(TypedDict):
    state: Literal["finished", "paused", "submitted", "dry-run"]
    output: str
    job: NotRequired[str]
    script: NotRequired[str]
    reason: NotRequired[str]
    """Why it paused. Only a finished result has the keys below."""
    manifest: NotRequired[str]
    model: NotRequired[str]
    recordings: NotRequired[int]
    audio_seconds: NotRequired[float]
    kept: NotRequired[Amount]
    dropped: NotRequired[dict[str, Amount]]
    """By reason."""
    dropped_table: NotRequired[str]
    threshold: NotRequired[Threshold]
    dev: NotRequired[DevResult | None]
    unreadable: NotRequired[list[Unreadable]]
