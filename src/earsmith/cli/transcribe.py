"""The command that writes down what recordings say."""

from typing import Annotated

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

    def show(result: FileTranscript) -> None:
        if "text" in result and not output:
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


COMMANDS = (transcribe,)
