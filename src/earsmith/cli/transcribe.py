"""The command that writes down what recordings say."""

import json
import shutil
import sys
from typing import Annotated, Any

from typer import Argument, Context, Option

import earsmith
from earsmith.cli import options
from earsmith.errors import UserError


def transcribe(
    context: Context,
    model: options.Model,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Recordings, folders, or - for a pipe.")
    ],
    lm: options.Lm = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    hotwords: options.Hotwords = None,
    hotword_bonus: options.HotwordBonus = None,
    beam_width: options.BeamWidth = None,
    language: options.SpokenLanguage = None,
    kind: Annotated[
        str,
        Option("--format", metavar="text|json|srt|vtt", help="Without it, -o's suffix decides."),
    ] = "text",
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE|DIR",
            help="A .txt, .json, .srt or .vtt file, or a folder for one file per recording. "
            "In a folder, what is already done is skipped.",
        ),
    ] = None,
    stream: Annotated[
        bool, Option("--stream", help="Write the words as the audio comes, as from a microphone.")
    ] = False,
    latency: options.Latency = None,
    sample_rate: Annotated[
        int | None, Option(metavar="HZ", help="With --stream, that of a pipe without a header.")
    ] = None,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Write down what recordings of any length say."""
    from earsmith.inference.transcript_files import format_of_file
    from earsmith.inference.transcript_formats import (
        DEFAULT_FORMAT,
        FileTranscript,
        format_transcript,
    )
    from earsmith.inference.transcription import is_several

    if (given := context.get_parameter_source("kind")) and given.name == "DEFAULT":
        kind = DEFAULT_FORMAT
    kind = "json" if as_json else kind
    output = None if output == "-" else output
    is_named, is_to_file = is_several(files), bool(output and format_of_file(output))
    if sample_rate is not None and not stream:
        raise UserError("--sample-rate is for a stream. Add --stream, or leave it out.")
    is_shown_live = stream and kind in ("text", "json")

    def show(result: FileTranscript) -> None:
        if "text" in result and not output and not is_shown_live:
            print(format_transcript(result, kind, is_named=is_named), end="", flush=True)

    results = earsmith.transcribe(
        model,
        files,
        lm=lm,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        hotwords=hotwords or (),
        hotword_bonus=hotword_bonus,
        beam_width=beam_width,
        language=language,
        output=output,
        format=kind,
        on_result=show,
        device=device,
        network=network,
        sample_rate=sample_rate,
        stream=stream,
        latency=latency,
        on_event=(_print_json if kind == "json" else _print_text) if is_shown_live else None,
    )
    failed = sum("error" in result for result in results)
    if is_to_file:
        print(f"Wrote {output}")
    elif output:
        skipped = sum("skipped" in result for result in results)
        done = f", and skipped {skipped:,} already done" * bool(skipped)
        print(f"Wrote {len(results) - failed - skipped:,} file(s) to {output}{done}")
    if failed:
        raise UserError(f"{failed} of the {len(results):,} files are not transcribed. See above.")


def _print_json(event: dict[str, Any]) -> None:
    print(json.dumps(event, ensure_ascii=False), flush=True)


def _print_text(event: dict[str, Any]) -> None:
    """One line per utterance. A terminal also shows the end of the one that is still going on."""
    if sys.stderr.isatty():
        # Half of the columns leave room for a script whose characters take two.
        shown = event["text"][-(shutil.get_terminal_size().columns // 2) :]
        print(
            "\r\x1b[K" + shown * (event["type"] == "partial"), end="", file=sys.stderr, flush=True
        )
    if event["type"] == "utterance":
        print(event["text"], flush=True)


COMMANDS = (transcribe,)
