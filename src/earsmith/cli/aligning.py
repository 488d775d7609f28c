"""The command that cuts long recordings into a corpus, by their transcripts."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import earsmith
from earsmith.cli import options
from earsmith.console import duration
from earsmith.errors import UserError

if TYPE_CHECKING:
    from earsmith.aligning.summary import AlignSummary


def align(
    model: Annotated[str, Argument(help="A CTC model: a run, an export or a Hugging Face model.")],
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Recordings or folders. Beside each recording lies a .txt, .srt, .vtt, .eaf or "
            ".TextGrid file of the same name.",
        ),
    ],
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="Gets train.jsonl.")],
    language: Annotated[
        str | None,
        Option(metavar="CODE", help="The one spoken, for numbers and to choose among subtitles."),
    ] = None,
    tiers: Annotated[
        list[str] | None,
        Option("--tier", metavar="NAME", help="An ELAN or Praat tier of speech. May be repeated."),
    ] = None,
    max_seconds: Annotated[
        float | None, Option(metavar="N", help="The longest clip to cut.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option(metavar="N", help="Leave out clips below this, from 0 to 1.")
    ] = None,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Cut long recordings into a corpus, by their transcripts."""
    summary = earsmith.align(
        model,
        sources,
        output,
        language=language,
        tiers=tiers or (),
        max_seconds=max_seconds,
        min_confidence=min_confidence,
        device=device,
        network=network,
    )
    print(json.dumps(summary, indent=2) if as_json else _described(summary, output, language))
    if failed := len(summary["failed"]):
        total = failed + len(summary["recordings"])
        raise UserError(f"{failed:,} of the {total:,} recordings are not aligned. See above.")


def _described(summary: "AlignSummary", output: str, language: str | None) -> str:
    words, placed, recordings = summary["words"], summary["placed_words"], summary["recordings"]
    left_out = [
        f"{words - placed:,} word(s)",
        f"{duration(summary['unplaced_speech_seconds'])} of speech without text",
    ]
    if files := len(summary["unused"]) + len(summary["failed"]):
        left_out.append(f"{files:,} file(s)")
    if empty := sum(not one["clips"] for one in recordings):
        left_out.append(f"all of {empty:,} recording(s)")
    train = [
        "earsmith",
        "train",
        output,
        "-o",
        "RUN",
        *(["--language", language] if language else []),
    ]
    return "\n".join(
        [
            f"Cut {summary['clips']:,} clip(s), {duration(summary['hours'] * 3600)} in all, from "
            f"{len(recordings):,} recording(s) of {duration(summary['recorded_hours'] * 3600)}.",
            f"They hold {placed / words:.1%} of the {words:,} words. "
            f"Left out: {', '.join(left_out)}.",
            f"  corpus      {summary['manifest']}",
            f"  word times  {summary['word_times']}",
            f"  left out    {summary['left_out']}",
            f"  listen      {summary['page']}",
            f"Next: {shlex.join(train)}",
        ]
    )


COMMANDS = (align,)
