"""The commands that follow and stop a run, wherever it trains."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import earsmith
from earsmith.cli import options
from earsmith.cli.streams import until_reader_leaves
from earsmith.console import duration

if TYPE_CHECKING:
    from earsmith.launch.status import RunStatus

RunFolder = Annotated[Path, Argument(metavar="RUN", help="The -o of `train` or `label`.")]


def status(run: RunFolder, as_json: options.Json = False) -> None:
    """Show a run's state, its jobs and its progress."""
    _show(earsmith.status(run), as_json)


def logs(
    run: RunFolder,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
) -> None:
    """Print a run's log."""
    for line in earsmith.logs(run, follow=follow):
        print(line, flush=follow)


def wait(run: RunFolder, as_json: options.Json = False) -> None:
    """Wait until a run ends, and exit with its result."""
    result = earsmith.wait(run)
    with until_reader_leaves():
        _show(result, as_json)
    raise Exit(result["exit_status"] or 0)


def cancel(run: RunFolder, as_json: options.Json = False) -> None:
    """Save a checkpoint, and stop all of a run's jobs."""
    _show(earsmith.cancel(run), as_json)


def show_submitted(job: str, folder: str) -> None:
    print(f"Submitted job {job}. Follow it with: earsmith logs {shlex.quote(folder)} --follow")


def _show(result: "RunStatus", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    print(f"{result['run']} is {': '.join(filter(None, (result['state'], result['reason'])))}")
    for job in result["jobs"]:
        print(f"{result['scheduler']} job {job['id']}: {job['state']} {job['reason']}".rstrip())
    if parts := _progress_parts(result):
        print(", ".join(parts))


def _progress_parts(result: "RunStatus") -> list[str]:
    parts = []
    if (step := result.get("step")) is not None:
        parts.append(f"step {step:,}")
    if (epoch := result.get("epoch")) is not None:
        parts.append(f"in epoch {epoch}")
    if (fraction := result.get("fraction")) is not None:
        parts.append(f"{fraction:.0%} done")
    if (seconds := result.get("elapsed_seconds")) is not None:
        parts.append(f"after {duration(seconds)}")
    if (loss := result.get("loss")) is not None:
        parts.append(f"loss {loss:.3f}")
    # Only an evaluation's first score is shown. --json has them all.
    for key, score in result.items():
        if key.startswith("dev_") and isinstance(score, int | float):
            return [*parts, f"dev {_score_label(key)} {score:.1%}"]
    return parts


def _score_label(key: str) -> str:
    """A short name is taken for an acronym: `dev_wer` is WER, and `dev_accuracy` is accuracy."""
    name = key.removeprefix("dev_")
    return name.upper() if len(name) <= 4 else name


COMMANDS = (status, logs, wait, cancel)
