"""Falling back to the next whole weights, when some of `best/` or the run's model are damaged."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from earsmith.console import warn
from earsmith.errors import NewerFormatError, UserError
from earsmith.files import PARTIAL_SUFFIX, link_or_copy, remove, replacing
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.metrics import read_metrics
from earsmith.runs.model import HEADER, WEIGHTS, DevFigures, ModelHeader, fix_for
from earsmith.runs.model_files import replace_model, whole_header
from earsmith.runs.tensor_files import DamagedError, check_tensors
from earsmith.scoring.metric import rates_in
from earsmith.settings.run import Settings
from earsmith.training.checkpoint_files import saved_steps, step_file, step_of
from earsmith.training.progress import DevScore, Progress
from earsmith.training.weight_files import WeightFiles


def drop_lost_best(run: Run, progress: Progress, weights: WeightFiles) -> list[int]:
    """After the last step, forget the best scores whose weights are lost.

    Every rank must call this. Returns the steps whose files in `best/` are whole.
    """
    on_first, whole = weights.group.on_first, []
    for score in list(progress.best):
        step, path = score["step"], step_file(run.best, score["step"])
        if not (cause := on_first(partial(_fault_of, path))):
            whole.append(step)
            continue
        if step == progress.step:
            weights.write_trained(path)
            whole.append(step)
            outcome = "It is written again."
        elif on_first(partial(model_has_weights_of, run, score)):
            outcome = "The run's model still has these weights, but they are not averaged."
        else:
            progress.best.remove(score)
            outcome = "The run falls back to the next whole weights."
        if step not in whole:
            on_first(partial(remove, path))
        on_first(partial(warn, f"{path} is damaged ({cause}). {outcome}"))
    return whole


def model_has_weights_of(run: Run, score: DevScore) -> bool:
    with suppress(UserError):
        header = whole_header(run.model)
        return (header.steps, header.dev_figures) == ([score["step"]], score["figures"])
    return False


def logged_figures(run: Run) -> dict[int, DevFigures]:
    """Those of each step that was evaluated."""
    return {
        line["step"]: {key: value for key, value in line.items() if key.startswith("dev_")}
        for line in read_metrics(run.metrics_file)
        if "dev_clips" in line and "averaged_steps" not in line
    }


def upcoming_weights(run: Run) -> Path:
    """Where the model's next weights wait for `replace_model`."""
    return run.model / f".{WEIGHTS}{PARTIAL_SUFFIX}"


def link_model(run: Run, source: Path, header: ModelHeader) -> None:
    """Make a file of `best/` the model's weights."""
    run.model.mkdir(exist_ok=True)
    with replacing(upcoming_weights(run)) as link:
        link_or_copy(source, link)
    replace_model(run.model, upcoming_weights(run), header)


def settings_to_restore_model(run: Run, settings: Settings) -> Settings | None:
    """For a finished run: the settings of a job that would make its damaged model again.

    That job continues from a checkpoint to the same end. None if no job is needed.
    """
    try:
        whole_header(run.model)
        return None
    except NewerFormatError:
        raise
    except UserError as error:
        fault = str(error).removesuffix(fix_for(run.model / HEADER)).rstrip()
    if not any(not _fault_of(path) for path in reversed(saved_steps(run.checkpoints))):
        step = _link_next_best(run, fault)
        warn(f"{fault} The model now has the whole weights of step {step:,}.")
        return None
    warn(f"{fault} It is made again from the run's checkpoint and its best weights.")
    try:
        ModelHeader.read(run.model)
    except UserError:
        remove(run.model / HEADER)  # It would stop the job that is to replace it.
    return settings.model_copy(update={"length": read_settings(run).length})


def _link_next_best(run: Run, fault: str) -> int:
    """Without a checkpoint, only `metrics.jsonl` knows the figures of the weights in `best/`."""
    figures = logged_figures(run)
    steps = [step for step in map(step_of, saved_steps(run.best)) if step in figures]
    with suppress(UserError):
        header = ModelHeader.read(run.model)
        # With --tune, these files hold only the part that trained.
        is_partial = read_settings(run).model.tune != "full"
        for step in [] if is_partial else sorted(steps, key=lambda one: _badness(figures[one])):
            if not _fault_of(source := step_file(run.best, step)):
                link_model(run, source, replace(header, steps=[step], dev_figures=figures[step]))
                return step
            remove(source)
    raise UserError(
        f"{fault} It cannot be made again, since {run.checkpoints} holds no whole checkpoint. "
        "Restore either from a copy, or start a new run with another -o."
    )


def _badness(figures: DevFigures) -> tuple[float, float]:
    name, rate = next(iter(rates_in(figures, "dev_").items()))
    return -rate if name == "accuracy" else rate, figures.get("dev_loss") or 0.0


def _fault_of(path: Path) -> str | None:
    try:
        check_tensors(path)
    except DamagedError as error:
        return str(error)
    return None
