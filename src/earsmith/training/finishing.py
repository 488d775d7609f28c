"""Rank 0's work after the loop: record how the job ended, tune the language model, and report."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from earsmith.console import duration, note, warn
from earsmith.errors import UserError, message_for_user
from earsmith.families.decoding_options import DecodingOptions
from earsmith.files import remove
from earsmith.inference.evaluation import evaluate_model
from earsmith.inference.loading import ModelSource
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.runs.config import read_settings, write_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import HEADER, ModelHeader
from earsmith.runs.model_files import whole_header
from earsmith.scoring.metric import Rates, describe_rates, rates_in
from earsmith.store.of_run import store_of_run
from earsmith.training.progress import Progress


def record_end(run: Run, progress: Progress, pause_reason: str | None) -> TrainResult:
    for path in run.stop_files:
        remove(path)
    if pause_reason:
        run.record("paused", pause_reason, **progress.run_facts())
        note(f"Paused at step {progress.step:,} by {pause_reason}. The same command continues.")
        return result_of(run)
    reason = "early stopping" if progress.cool_down else "it reached its length"
    run.record("finished", reason, **progress.run_facts())
    shutil.rmtree(run.cache, ignore_errors=True)
    header = ModelHeader.read(run.model)
    rates, before = (rates_in(one or {}, "dev_") for one in (header.dev_figures, progress.before))
    scored = f", dev {describe_rates(rates)}" if rates else ""
    scored += f" (before: {describe_rates(before)})" if before else ""
    note(
        f"Finished after {progress.step:,} steps and {duration(progress.elapsed_seconds)}{scored}."
    )
    for name, figures in header.dev_figures.get("dev_by_corpus", {}).items():
        note(f"  {name}: {describe_rates(rates_in(figures))} on {figures['clips']:,} dev clips")
    if header.steps == [0]:
        warn(
            "No step did better on dev than the weights that the run began from, so those are its "
            "model. Try a longer run, another --lr, or more data."
        )
    return result_of(run)


def result_of(run: Run) -> TrainResult:
    state, header = run.state(), _header_to_deliver(run)
    before = rates_in(state.get("before", {}), "dev_")
    result = {
        "state": state.get("state"),
        "reason": state.get("reason"),
        "step": state.get("step", 0),
        "epochs_done": state.get("epochs_done", 0),
        "elapsed_seconds": state.get("elapsed_seconds", 0),
        "audio_seconds": state.get("audio_seconds", 0),
        **(header.dev_figures if header else {}),
        **{f"dev_{name}_before": rate for name, rate in before.items()},
        "run": str(run.path),
        "model": str(run.model) if header else None,
    }
    return cast(TrainResult, result)


def _header_to_deliver(run: Run) -> ModelHeader | None:
    """A paused run may have no model yet, or a damaged one, which its later jobs replace."""
    try:
        return whole_header(run.model) if (run.model / HEADER).exists() else None
    except UserError as error:
        if run.state().get("state") == "finished":
            raise
        warn(str(error))
        return None


def finish_run(request: TrainRequest, result: TrainResult, *, has_trained: bool) -> TrainResult:
    """After training, a fault that the user can fix is only a warning: the model is safe."""
    run, settings = request.run, read_settings(request.run)
    evaluation, rates = settings.evaluation, Rates()
    lm = request.settings.evaluation.lm or (evaluation.lm if has_trained else None)
    try:
        if lm:
            rates = _tune_lm(run, Path(lm), settings.model.name, request.settings.execution.device)
        if lm and lm != evaluation.lm:
            changed = evaluation.model_copy(update={"lm": lm})
            write_settings(run, settings.model_copy(update={"evaluation": changed}))
    except (UserError, OSError) as error:
        if not has_trained:
            raise
        warn(f"The language model is not tuned. {message_for_user(error) or error}")
    is_outdated = has_trained or lm or not run.report_file.exists()
    if evaluation.report and is_outdated and find_spec("matplotlib"):
        from earsmith.release.report import write_report

        try:
            note(f"The report is in {write_report(run)}")
        except (UserError, OSError) as error:
            warn(f"The report is not written. {message_for_user(error) or error}")
    with_lm = {f"dev_{name}_with_lm": rate for name, rate in rates.items()}
    return cast(TrainResult, {**result, **with_lm})


def _tune_lm(run: Run, lm: Path, own_class: str | None, device: str) -> Rates:
    """Returns the rates on dev with the tuned language model."""
    store = store_of_run(run)
    if not store or not len(store.split("dev")):
        note(f"There is no dev split to tune {lm.name} on, so it gets the default weights.")
        return {}
    source, options = ModelSource.find(run.path, own_class), DecodingOptions(lm)
    rates = rates_in(
        evaluate_model(source, store.path, split="dev", options=options, device=device)
    )
    note(f"With {lm.name}: dev {describe_rates(rates)}.")
    return rates
