"""The command line: arguments and display only.

A command imports its stage when it runs, so that `--help` loads none of them.
"""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import earsmith
from earsmith.cli import data, doctor, jobs, models, runs, shipping
from earsmith.console import note
from earsmith.errors import EXIT_BUG, EXIT_USER, JobError, UserError, message_for_user

_COMMANDS = [
    one for module in (runs, jobs, models, shipping, data, doctor) for one in module.COMMANDS
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"earsmith {earsmith.__version__}")
        raise typer.Exit


def _earsmith(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """From a speech corpus to a trained and scored speech recogniser."""


def _app(words: list[str]) -> typer.Typer:
    """With only the command that is named, if one is: each takes time to set up."""
    app = typer.Typer(
        callback=_earsmith,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in [one for one in _COMMANDS if one.__name__ in words[:1]] or _COMMANDS:
        app.command()(command)
    return app


def _run(words: list[str]) -> None:
    match words:
        # Scripts poll this, and Typer's parser would take longer than the command.
        case ["status", run] | ["status", run, "--json"] if not run.startswith("-"):
            jobs.status(Path(run), as_json="--json" in words)
        case _:
            _app(words)(prog_name="earsmith")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A batch job's locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:])
    except JobError as error:
        note(f"error: {error}")
        sys.exit(EXIT_BUG)
    except (UserError, OSError) as error:
        if (message := message_for_user(error)) is None:
            raise
        note(f"error: {message}")
        sys.exit(EXIT_USER)
