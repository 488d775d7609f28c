"""The commands that score other systems' transcripts, and compare systems."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import earsmith
from earsmith.cli import options

if TYPE_CHECKING:
    from earsmith.comparing.comparison import CompareResult, Comparison

Column = Annotated[
    str | None, Option(metavar="TITLE", help="A table's column of transcripts, if it is unclear.")
]
_DEFAULT_PAGE = Path("comparison.html")
_SHOWN_GROUPS, _SHOWN_CLIPS = 8, 5


def score(
    hypotheses: Annotated[Path, Argument(help="A table with a path and a text in each row.")],
    data: options.Data,
    split: options.ScoredSplit = None,
    language: options.Language = None,
    column: Column = None,
    output: options.ClipTable = None,
    as_json: options.Json = False,
) -> None:
    """Score any system's transcripts."""
    result = earsmith.score(
        hypotheses, data, split=split, language=language, column=column, output=output
    )
    if as_json:
        print(json.dumps(result))
    else:
        from earsmith.cli.scores import show

        show(result)


def compare(
    baseline: Annotated[
        str, Argument(metavar="A", help="A run, a model, or a table as for score.")
    ],
    others: Annotated[list[str], Argument(metavar="B...", help="Each is compared with A.")],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="A store or a raw corpus. Default: the runs' own."),
    ] = None,
    split: options.ScoredSplit = None,
    language: options.Language = None,
    column: Column = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PAGE.html", help=f"Default: {_DEFAULT_PAGE}."),
    ] = None,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Tell whether runs, models or tables of transcripts really differ."""
    result = earsmith.compare(
        baseline,
        *others,
        data=data,
        split=split,
        language=language,
        column=column,
        output=output or (_DEFAULT_PAGE if os.access(os.curdir, os.W_OK) else None),
        device=device,
        network=network,
    )
    if as_json:
        print(json.dumps(result))
    else:
        _show(result)


def _show(result: "CompareResult") -> None:
    from earsmith.scoring.metric import rate_label

    rate = rate_label(result["headline"])
    print(f"{rate[0].upper()}{rate[1:]} on {result['clips']:,} clips ({result['split']})")
    for system in result["systems"]:
        print(f"{system['rates'][result['headline']]:>8.2%}  {system['name']}")
    for one in result["comparisons"]:
        difference, low, high = (f"{100 * x:+.2f}" for x in (one["difference"], *one["interval"]))
        print(f"\n{one['b']} (B) less {one['a']} (A): {difference} points")
        print(f"95% interval: {low} to {high}, by resampling {one['resampled']}s", end="; ")
        print(f"p = {one['p_value']:.2g}\n{one['verdict']}")
        _show_details(one)
    if result["page"]:
        print(f"\nThe page is in {result['page']}")


def _show_details(comparison: "Comparison") -> None:
    if comparison["settings"]:
        print("\nsettings that differ")
    for name, pair in comparison["settings"].items():
        print(f"  {name}:", " -> ".join("none" if value is None else str(value) for value in pair))
    if comparison["groups"]:
        print("\ngroups that moved most")
    for group in comparison["groups"][:_SHOWN_GROUPS]:
        print(
            f"{group['a']:>8.1%} -> {group['b']:>6.1%}  {group['clips']:>6,} clips  "
            f"{group['kind']} {group['group'][:40]}"
        )
    if comparison["changed_clips"]:
        print("\nclips that changed most")
    for clip in comparison["changed_clips"][:_SHOWN_CLIPS]:
        print(f"  {clip['path']}: {clip['errors_a']} -> {clip['errors_b']} errors")
        print(f"    said  {clip['reference']}\n    A     {clip['a']}\n    B     {clip['b']}")


COMMANDS = (score, compare)
