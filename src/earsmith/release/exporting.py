"""Writing an export. The family writes the model; this scores int8 on dev and adds the card."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import note, warn
from earsmith.errors import UserError, require_extra
from earsmith.families.decoding_options import DecodingOptions, LanguageModelRecord
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.inference.evaluation import open_split_for, score_clips
from earsmith.inference.loading import NO_LM, ModelSource, apply_decoding, load_model, open_export
from earsmith.release.card import Int8Cost, card_facts, write_card
from earsmith.release.folders import building
from earsmith.settings.names import is_on_hub
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips

if TYPE_CHECKING:
    from earsmith.families.model import Exporter

INT8_DEV_SECONDS = 3_600


class ExportResult(TypedDict):
    path: str
    format: str
    files: list[str]
    bytes: int
    largest_difference: float
    lm: LanguageModelRecord | None
    int8: Int8Cost | None


def check_options(format: str, int8: bool, lm: str | Path | None, max_loss: float) -> None:
    if format not in ("onnx", "transformers"):
        raise UserError(f"There is no format named {format}. Choose onnx or transformers.")
    if format == "transformers" and (int8 or lm not in (None, NO_LM)):
        raise UserError("--int8 and --lm are for --format onnx. Leave them out.")
    if not abs(max_loss) <= 100:
        raise UserError(f"--max-loss is {max_loss:g}. Give points of error rate, such as 1.")
    for module in ("onnx", "onnxscript", "onnxruntime") if format == "onnx" else ():
        require_extra(module, "export", "Exporting")


def export_model(
    source: ModelSource,
    output: Path,
    *,
    format: str,
    int8: bool,
    lm: str | Path | None,
    dev_data: Path | None,
    max_loss: float,
) -> ExportResult:
    model, header = load_model(source, "cpu")
    if format == "transformers" and not source.folder:
        raise UserError(f"{source.name} is in that format. Use --format onnx.")
    exporter = model.exporter(format)
    lm_file = source.language_model_to_ship(lm) if exporter.runs_in_earsmith else None
    recogniser = apply_decoding(
        model.recogniser(ModelInfo.of(model.family, header)),
        source,
        DecodingOptions(lm_file or NO_LM),
        store_hint=dev_data,
    )
    facts = card_facts(header, source.run, None if source.folder else _base_name(source.name))
    facts["kind"], facts["lm"] = format, recogniser.language_model
    with ExitStack() as stack:
        dev = _find_dev(recogniser, source, dev_data, stack) if int8 else None
        folder = stack.enter_context(building(output))
        if exporter.runs_in_earsmith:
            header.write(folder)
        difference = exporter.write(folder)
        if int8:
            facts["int8"] = _quantise(exporter, folder, dev, max_loss)
        recogniser.save_language_model(folder)
        write_card(folder, facts, output.resolve().name, [path.name for path in folder.iterdir()])
    files = sorted(output.iterdir())
    return {
        "path": str(output),
        "format": format,
        "files": [path.name for path in files],
        "bytes": sum(path.stat().st_size for path in files),
        "largest_difference": difference,
        "lm": facts["lm"],
        "int8": facts["int8"],
    }


def _base_name(name: str) -> str:
    return name if is_on_hub(name) else str(Path(name).resolve())


def _find_dev(
    recogniser: Recogniser, source: ModelSource, dev_data: Path | None, stack: ExitStack
) -> Clips | None:
    if dev_data:
        return stack.enter_context(open_split_for(recogniser, source, dev_data, "dev"))[0]
    if not source.run:
        return None
    if not (store := store_of_run(source.run)):
        raise UserError(
            f"int8 is scored on dev, and the store of {source.run.path} has moved. "
            "Add --data STORE."
        )
    return store.split("dev")


def _quantise(exporter: "Exporter", folder: Path, dev: Clips | None, max_loss: float) -> Int8Cost:
    """Turn the export into int8, unless that costs over `max_loss` points on dev."""
    if not exporter.quantise:
        raise UserError("This model has no int8 export. Leave out --int8.")
    dev = dev.sampled(INT8_DEV_SECONDS) if dev else None
    before = score_clips(open_export(folder), dev) if dev else None
    note("Quantising")
    exporter.quantise(folder)
    if not (dev and before):
        open_export(folder).recognise([np.zeros(SAMPLE_RATE, np.float32)])  # It must at least run.
        warn("The cost of int8 is not measured: this model has no dev split. Add --data CORPUS.")
        return {"clips": 0}
    after = score_clips(open_export(folder), dev)
    change = (
        f"int8 takes the {before.error_name} on {len(dev):,} dev clips from {before.error:.2%} "
        f"to {after.error:.2%}"
    )
    if 100 * (after.error - before.error) > max_loss + 1e-9:
        raise UserError(
            f"The export is not kept: {change}, and --max-loss allows {max_loss:g} point(s). "
            "Leave out --int8, or allow more."
        )
    note(f"{change}.")
    return {
        "clips": len(dev),
        "metric": before.error_name,
        "before": before.error,
        "after": after.error,
    }
