"""Writing the manifest and the table of dropped clips, and never over a user's own file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from earsmith.checksums import file_checksum
from earsmith.corpora.clip_manifest import MANIFEST, ClipRow, write_manifest
from earsmith.errors import UserError
from earsmith.files import check_table_place, table_lines, write_text
from earsmith.labelling.request import LabelRequest

# Beside the manifest, `prepare` would name it as a table that it cannot read.
DROPPED_TABLE = "report/dropped.tsv"
_WRITTEN = "manifests.txt"


class DroppedRow(TypedDict):
    """No title is one that `prepare` looks for, so that it never takes this for a corpus."""

    reason: str
    found_in: str
    at_seconds: float
    for_seconds: float
    confidence: float
    model_wrote: str
    second_model_wrote: str


_TITLES = "\t".join(DroppedRow.__annotations__)


def check_outputs(request: LabelRequest) -> None:
    manifest = request.folder / MANIFEST
    if manifest.exists() and file_checksum(manifest) not in _written(request):
        raise UserError(
            f"{manifest} was not written by label, or has been edited since. "
            "Move it away, or give -o another folder."
        )
    check_table_place(request.folder / DROPPED_TABLE, _TITLES)


def write_outputs(
    request: LabelRequest, kept: Sequence[ClipRow], dropped: Sequence[DroppedRow]
) -> None:
    check_outputs(request)
    lines = "".join(f"{line}\n" for line in (table_lines(dropped) if dropped else [_TITLES]))
    (request.folder / DROPPED_TABLE).parent.mkdir(exist_ok=True)
    write_text(request.folder / DROPPED_TABLE, lines.encode(errors="backslashreplace").decode())
    with tempfile.TemporaryDirectory(dir=request.work_folder) as scratch:
        # The checksum is recorded before the manifest takes its place, in case of a kill between.
        manifest = write_manifest(Path(scratch), kept)
        checksums = {*_written(request), file_checksum(manifest)}
        write_text(request.work_folder / _WRITTEN, "\n".join(sorted(checksums)))
        manifest.replace(request.folder / MANIFEST)


def _written(request: LabelRequest) -> list[str]:
    """The checksums of the manifests that were written to this folder."""
    path = request.work_folder / _WRITTEN
    return path.read_text(errors="replace").split() if path.exists() else []
