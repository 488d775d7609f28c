"""Finding damaged and lost lines of `metrics.jsonl`."""

from itertools import takewhile

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.runs.folder import Run, RunState
from earsmith.runs.metrics import RawLine, raw_lines
from earsmith.runs.records import line_ending


def check_metrics(run: Run, *, only_tail: bool = False) -> None:
    """Raise a `UserError` that names the first damaged line, or says that the end is lost."""
    path, state = run.metrics_file, run.state_if_sound()
    may_be_torn = state.get("state") != "finished"
    damaged = [
        line
        for line in raw_lines(path, None if only_tail else 0)
        if not line.figures() and (line.is_whole or not may_be_torn)
    ]
    if damaged:
        number = sum(1 for _ in takewhile(lambda one: one != damaged[0], raw_lines(path))) + 1
        more = f", as are {len(damaged) - 1:,} later one(s)" * (len(damaged) > 1)
        raise UserError(
            f"Line {number} of {path} is damaged{more}. Restore the file from a copy, or delete "
            "what is damaged: training and the model do not depend on it."
        )
    # A job that has begun meanwhile drops the lines after its checkpoint.
    if lacks_end(run, state) and state == run.state_if_sound():
        raise UserError(
            f"{path} is damaged (it is {'cut short' if path.exists() else 'missing'}). Restore it "
            f"from a copy, or do without the lost lines: {run.train_again}."
        )


def warn_of_damaged_metrics(run: Run, *, only_tail: bool = False) -> None:
    try:
        check_metrics(run, only_tail=only_tail)
    except UserError as error:
        warn(str(error))


def lacks_end(run: Run, state: RunState) -> bool:
    """Whether lines are lost that were there at the last checkpoint, or when the last job ended."""
    if "metrics_end" not in state:  # An earlier release wrote it.
        tail = filter(None, map(RawLine.figures, raw_lines(run.metrics_file, None)))
        return bool(max((line["step"] for line in tail), default=0) < state.get("step", 0))
    if (checksum := state["metrics_end"]) is None:
        return False
    ending = line_ending(checksum)
    return not any(
        line.data.endswith(ending)
        for near in (None, 0)
        for line in raw_lines(run.metrics_file, near)
    )
