"""`export`: a model for a machine without PyTorch, or for Transformers."""

from pathlib import Path

from earsmith.errors import require_utf8
from earsmith.inference.loading import ModelSource
from earsmith.release.exporting import ExportResult, check_options, export_model
from earsmith.release.folders import check_destination
from earsmith.release.scratch import cleaning_up_at_signals
from earsmith.remote.places import local_path, place_named


def export(
    model: str | Path,
    output: str | Path,
    *,
    format: str = "onnx",
    int8: bool = False,
    lm: str | Path | None = None,
    data: str | Path | None = None,
    max_loss: float = 1.0,
    network: str | None = None,
) -> ExportResult:
    """Convert a model for another runtime, and write it with a model card to the folder `output`.

    The export is first checked against PyTorch. The result has `path`, `files`, `bytes`, `lm`, the
    `largest_difference` from PyTorch's outputs, and under `int8` and `gate` any dev scores from
    before and after exporting.

    `format` is `onnx`, `transformers`, or for Whisper `ctranslate2`. `lm` goes beside an ONNX
    graph; by default it is the one that the run trained with. An `int8` export, and any export of
    Whisper, is scored on the run's dev split, or on that of `data`, and refused if its error rate
    rises by over `max_loss` percentage points.
    """
    check_options(format, int8, lm, max_loss)
    folder, dev_data = local_path(output, "An export"), place_named(data) if data else None
    require_utf8(folder.resolve())
    check_destination(folder)
    with cleaning_up_at_signals():
        return export_model(
            ModelSource.find(model, network),
            folder,
            format=format,
            int8=int8,
            lm=lm,
            dev_data=dev_data,
            max_loss=max_loss,
        )
