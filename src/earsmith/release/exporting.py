"""Writing an export. The family writes the model; this scores it on dev and adds the card."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from earsmith.console import note
from earsmith.errors import UserError, require_extra
from earsmith.families.decoding_options import DecodingOptions, LanguageModelRecord
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.inference.evaluation import open_split_for
from earsmith.inference.loading import (
    NO_LM,
    ModelSource,
    apply_decoding,
    load_model,
    load_recogniser,
    open_unchecked,
)
from earsmith.release.card import Int8Cost, card_facts
from earsmith.release.card_edits import OldCard, write_card
from earsmith.release.card_scores import score_for_card
from earsmith.release.folders import building
from earsmith.release.gate import Comparison, Gate, int8_cost
from earsmith.remote.places import Place
from earsmith.runs.model import EXPORTED_LM, LM_WEIGHTS, ModelHeader
from earsmith.settings.names import is_on_hub
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips

# The modules that writing each format needs, and the extra that has them.
FORMATS = {
    "onnx": (("onnx", "onnxscript", "onnxruntime"), "export"),
    "transformers": ((), "pretrained"),
    "ctranslate2": (("ctranslate2",), "pretrained"),
}


class ExportResult(TypedDict):
    path: str
    format: str
    files: list[str]
    bytes: int
    largest_difference: float
    lm: LanguageModelRecord | None
    int8: Int8Cost | None
    gate: list[Comparison]


def check_options(format: str, int8: bool, lm: str | Path | None, max_loss: float) -> None:
    if format not in FORMATS:
        raise UserError(f"There is no format named {format}. Choose one of: {', '.join(FORMATS)}.")
    if format == "transformers" and int8:
        raise UserError("--int8 is for --format onnx and ctranslate2. Leave it out.")
    if format != "onnx" and lm not in (None, NO_LM):
        raise UserError("--lm is for --format onnx. Leave it out.")
    if not abs(max_loss) <= 100:
        raise UserError(f"--max-loss is {max_loss:g}. Give points of error rate, such as 1.")
    modules, extra = FORMATS[format]
    for module in modules:
        require_extra(module, extra, "Exporting")


def export_model(
    source: ModelSource,
    output: Path,
    *,
    format: str,
    int8: bool,
    lm: str | Path | None,
    dev_data: Place | None,
    max_loss: float,
) -> ExportResult:
    model, header = load_model(source, "cpu")
    if format == "transformers" and not source.folder:
        raise UserError(f"{source.name} is in that format. Choose another --format.")
    exporter = model.exporter(format)
    if int8 and not exporter.quantise:
        raise UserError("This model has no int8 export. Leave out --int8.")
    lm_file = source.language_model_to_ship(lm) if exporter.runs_in_earsmith else None
    recogniser = apply_decoding(
        model.recogniser(ModelInfo.of(model.family, header)),
        source,
        DecodingOptions(lm_file or NO_LM),
        store_hint=dev_data,
    )
    facts = card_facts(header, source.run, None if source.folder else _base_name(source.name))
    facts["kind"], facts["lm"] = format, recogniser.language_model
    if source.run and lm_file:
        splits = sorted({score["split"] for score in facts["scores"]})
        score_for_card(facts, source.run, recogniser, splits, dev_data)
    with ExitStack() as stack:
        is_scored = int8 or exporter.is_always_scored
        dev = _find_dev(recogniser, source, dev_data, stack) if is_scored else None
        gate = Gate(dev, max_loss, int8=int8, is_thorough=exporter.is_always_scored)
        folder = stack.enter_context(building(output))
        difference = exporter.write(folder)
        before = (
            recogniser if exporter.is_always_scored or not int8 else open_unchecked(folder, header)
        )
        scored_before = gate.score(before)
        if int8 and exporter.quantise:
            note("Quantising")
            exporter.quantise(folder)
        if exporter.runs_in_earsmith:
            written = [path.name for path in folder.iterdir()]
            replace(header, checksums={}).with_files(folder, written).write(folder)
        comparisons = gate.check(scored_before, _reopen(folder)) if is_scored else []
        if int8:
            facts["int8"] = int8_cost(comparisons)
        add_language_model(folder, recogniser)
        write_card(folder, facts, output.resolve().name, OldCard.in_folder(output))
    files = sorted(output.iterdir())
    return {
        "path": str(output),
        "format": format,
        "files": [path.name for path in files],
        "bytes": sum(path.stat().st_size for path in files),
        "largest_difference": difference,
        "lm": facts["lm"],
        "int8": facts["int8"],
        "gate": comparisons,
    }


def add_language_model(folder: Path, recogniser: Recogniser) -> None:
    """Put its language model, if any, beside the model in `folder`, and under its checksums."""
    if recogniser.language_model:
        recogniser.save_language_model(folder)
        ModelHeader.read(folder).with_files(folder, [EXPORTED_LM, LM_WEIGHTS]).write(folder)


def _reopen(folder: Path) -> Recogniser:
    """The export as a user would load it."""
    return load_recogniser(ModelSource.find(folder), DecodingOptions(NO_LM), "cpu")


def _base_name(name: str) -> str:
    return name if is_on_hub(name) else str(Path(name).resolve())


def _find_dev(
    recogniser: Recogniser, source: ModelSource, dev_data: Place | None, stack: ExitStack
) -> Clips | None:
    if dev_data:
        return stack.enter_context(open_split_for(recogniser, source, dev_data, "dev"))[0]
    if not source.run:
        return None
    if not (store := store_of_run(source.run)):
        raise UserError(
            f"The export is scored on dev, and the store of {source.run.path} has moved. "
            "Add --data STORE."
        )
    return store.split("dev")
