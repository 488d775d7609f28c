"""`export`: a model for a machine without PyTorch, or for Transformers."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earsmith.commands.listening import Decoding, described, listener_for, lm_of_run, saved_folder
from earsmith.errors import UserError, require_extra
from earsmith.inference.loading import located, open_network
from earsmith.release.card import facts_of, write_card
from earsmith.release.folders import add_lm, building, check_place
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.settings.names import is_on_hub
from earsmith.store.datasets import check_task, open_split
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Clips

if TYPE_CHECKING:
    from earsmith.models.saved import TorchBackend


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
) -> dict[str, Any]:
    """Write the folder `output`, with a model card, once it is checked against PyTorch.

    `lm` goes beside an ONNX graph; by default it is the one that the run trained with. `int8` is
    scored on the run's dev split, or on that of `data`, and refused if it costs over `max_loss`
    points. The result has `path`, `files`, `bytes`, `largest_difference`, `lm` and `int8`.
    """
    _check(format, int8, lm, max_loss)
    check_place(output := Path(output))
    model = located(model)
    backend, folder = open_network(model, "cpu", network), saved_folder(model)
    header = ModelHeader.read(folder) if folder else _header_of(backend)
    run = Run.of_model(folder) if folder else None
    if format == "transformers" and not (folder and header.architecture == "pretrained"):
        cause = "is not fine-tuned from a Transformers model" if folder else "is in that format"
        raise UserError(f"{model} {cause}. Use --format onnx.")
    lm_file = lm_of_run(run, folder, lm) if format == "onnx" else None
    listener = listener_for(
        backend, model, Decoding(lm_file or "none"), *[Path(data)] if data else []
    )
    base = None if folder else str(model if is_on_hub(str(model)) else Path(model).resolve())
    facts = facts_of(header, run, base) | {"kind": format, "lm": described(listener, lm_file)}
    with ExitStack() as stack:
        dev = _dev(backend, run, model, data, stack) if int8 else None
        scratch = stack.enter_context(building(output))
        if format == "transformers":
            from earsmith.release.as_transformers import write_transformers

            difference = write_transformers(backend, scratch)
        else:
            from earsmith.release.as_onnx import quantise, write_onnx

            header.write(scratch)
            difference = write_onnx(backend, scratch)
            facts["int8"] = quantise(scratch, dev, max_loss) if int8 else None
            if lm_file and listener.decoder:
                add_lm(scratch, lm_file, listener.decoder.weights)
        write_card(scratch, facts, output.resolve().name, [p.name for p in scratch.iterdir()])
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


def _check(format: str, int8: bool, lm: str | Path | None, max_loss: float) -> None:
    if format not in ("onnx", "transformers"):
        raise UserError(f"There is no format named {format}. Choose onnx or transformers.")
    if format == "transformers" and (int8 or lm not in (None, "none")):
        raise UserError("--int8 and --lm are for --format onnx. Leave them out.")
    if not abs(max_loss) <= 100:
        raise UserError(f"--max-loss is {max_loss:g}. Give points of error rate, such as 1.")
    for module in ("onnx", "onnxscript", "onnxruntime") if format == "onnx" else ():
        require_extra(module, "export", "Exporting")


def _header_of(backend: "TorchBackend") -> ModelHeader:
    """For a Transformers model."""
    parameters = sum(parameter.numel() for parameter in backend.network.parameters())
    text = backend.vocabulary.to_dict(), backend.normaliser.to_dict()
    return ModelHeader("pretrained", {}, *text, parameters, backend.frame_samples)


def _dev(
    backend: "TorchBackend",
    run: Run | None,
    model: object,
    data: str | Path | None,
    stack: ExitStack,
) -> Clips | None:
    if data:
        clips, _ = stack.enter_context(open_split(Path(data), "dev", backend.normaliser))
        check_task(backend, clips, model, data)
        return clips
    if run and not (store := store_of_run(run)):
        raise UserError(
            f"int8 is scored on dev, and the store of {run.path} has moved. Add --data STORE."
        )
    return store.split("dev") if run and store else None
