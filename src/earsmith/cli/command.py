"""What all commands share: their help, and their answer to an unknown flag."""

import re
from typing import Any

from typer.core import TyperCommand

from earsmith.cli.examples import EXAMPLES
from earsmith.cli.streams import until_reader_leaves


class Command(TyperCommand):
    """Contexts and formatters are `Any`, since Typer keeps their classes private."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [_plain(piece).upper() for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Typer would show each parameter's Python type."""
        arguments, options = [], []
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                name, text = record
                if name.startswith("-"):
                    options.append((re.sub("<.*>", "VALUE", name), text))
                else:
                    arguments.append((_plain(name.partition(" <")[0]).upper(), text))
        for title, rows in (("Arguments", arguments), ("Options", options)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """An example is never wrapped, so that it can be copied."""
        with formatter.section("Examples"):
            for example in EXAMPLES[str(self.name)]:
                formatter.write(f"  earsmith {example}\n")

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if flag := getattr(error, "option_name", None):
                self._advise(ctx, flag, error)
            raise

    def invoke(self, ctx: Any) -> None:
        with until_reader_leaves():
            super().invoke(ctx)

    def _advise(self, ctx: Any, flag: str, error: Any) -> None:
        """Typer suggests whatever looks alike, such as --lm for --lr."""
        from earsmith.settings.loading import keys_of
        from earsmith.settings.run import Settings
        from earsmith.settings.suggestions import advice_on_flag

        flags = [name for one in self.get_params(ctx) for name in (*one.opts, *one.secondary_opts)]
        if flag not in flags:
            keys = keys_of(Settings) if self.name == "train" else []
            error.possibilities = None
            error.message = f"{error.message}. {advice_on_flag(flag, flags, keys)}".rstrip()


def _plain(name: str) -> str:
    """Typer adds braces, and doubles the dots and brackets that a metavar has already."""
    return re.sub(r"(\.{3}|\[|\])\1", r"\1", re.sub("[{}]", "", name))
