"""What the first worker found when it started, so that `finish` needs no model."""

from dataclasses import asdict, dataclass
from typing import Self

from earsmith.checksums import with_checksum
from earsmith.files import read_versioned, write_json
from earsmith.labelling.request import LabelRequest
from earsmith.text.normalise import SavedNormaliser

_FILE, _VERSION = "plan.json", 1


@dataclass(frozen=True)
class LabelPlan:
    recordings: list[str]
    model_name: str
    model_keys: list[str]
    """The model's, and then the second model's if there is one."""
    normaliser: SavedNormaliser
    dev_digest: str | None

    def write(self, request: LabelRequest) -> None:
        record = {"format": "earsmith-labelling", "version": _VERSION, "plan": asdict(self)}
        write_json(request.work_folder / _FILE, with_checksum(record))

    @classmethod
    def read(cls, request: LabelRequest) -> Self:
        return cls(**read_versioned(request.work_folder / _FILE, "labelling", _VERSION)["plan"])
