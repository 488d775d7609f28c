"""The commands that follow and stop a run, wherever it trains."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import earsmith
from earsmith.cli import options
from earsmith.console import duration

RunFolder = Annotated[Path, Argument(metavar="RUN", help="The folder that `train -o` was given.")]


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
    _show(found := earsmith.wait(run), as_json)
    raise Exit(found["exit_status"])


def cancel(run: RunFolder, as_json: options.Json = False) -> None:
    """Save a checkpoint, and stop all of a run's jobs."""
    _show(earsmith.cancel(run), as_json)


def _show(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(found))
        return
    print(f"{found['run']} is {': '.join(filter(None, (found['state'], found['reason'])))}")
    for job in found["jobs"]:
        print(f"{found['scheduler']} job {job['id']}: {job['state']} {job['reason']}".rstrip())
    forms: dict[str, Callable[[Any], str]] = {
        "step": "step {:,}".format,
        "epoch": "in epoch {}".format,
        "fraction": "{:.0%} done".format,
        "elapsed_seconds": lambda seconds: f"after {duration(seconds)}",
        "loss": "loss {:.3f}".format,
        "dev_wer": "dev WER {:.1%}".format,
        "dev_accuracy": "dev accuracy {:.1%}".format,
    }
    if parts := [form(found[key]) for key, form in forms.items() if found.get(key) is not None]:
        print(", ".join(parts))


COMMANDS = (status, logs, wait, cancel)
