"""The command line: arguments and display only.

A command imports its stage when it runs, so that `--help` loads none of them.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated

import typer

import earsmith
from earsmith.cli.command import Command
from earsmith.cli.streams import flush_standard_streams, open_standard_streams
from earsmith.console import note
from earsmith.errors import EXIT_BUG, EXIT_USER, JobError, UserError, message_for_user
from earsmith.launch.hangup import exit_on_hangup
from earsmith.machine.collector import spare_full_collections

# Each has a tuple `COMMANDS`. `--help` lists them in this order.
_COMMAND_MODULES = (
    "runs",
    "jobs",
    "transcribe",
    "serve",
    "models",
    "comparing",
    "shipping",
    "data",
    "aligning",
    "labelling",
    "doctor",
)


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


def _commands_to_register(first_argument: str | None) -> list[Callable[..., None]]:
    """The command of this name, or all if there is none: each takes time to import and set up."""
    commands = []
    for module in _COMMAND_MODULES:
        for command in import_module(f"earsmith.cli.{module}").COMMANDS:
            if command.__name__ == first_argument:
                return [command]
            commands.append(command)
    return commands


def _build_app(first_argument: str | None) -> typer.Typer:
    app = typer.Typer(
        callback=_earsmith,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in _commands_to_register(first_argument):
        app.command(cls=Command)(command)
    return app


def main() -> None:
    spare_full_collections()
    open_standard_streams()
    exit_on_hangup()
    try:
        try:
            _build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="earsmith")
        finally:
            flush_standard_streams()
    except JobError as error:
        note(f"error: {error}")
        sys.exit(EXIT_BUG)
    except (UserError, OSError) as error:
        if (message := message_for_user(error)) is None:
            raise
        note(f"error: {message}")
        sys.exit(EXIT_USER)
    finally:
        flush_standard_streams()
