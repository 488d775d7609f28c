"""The command that writes down what recordings say."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import earsmith
from earsmith.cli import options
from earsmith.errors import UserError


def transcribe(
    model: options.Model,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Recordings, or folders.")],
    lm: options.Lm = None,
    lm_weight: options.LmWeight = None,
    word_bonus: options.WordBonus = None,
    hotwords: options.Hotwords = None,
    hotword_bonus: options.HotwordBonus = None,
    beam_width: options.BeamWidth = None,
    language: options.SpokenLanguage = None,
    kind: Annotated[str, Option("--format", metavar="text|json|srt|vtt")] = "text",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Write one file per recording.")
    ] = None,
    device: options.Device = None,
    network: options.Network = None,
    as_json: options.Json = False,
) -> None:
    """Write down what recordings of any length say."""
    from earsmith.inference.transcription import FileTranscript, format_transcript

    kind = "json" if as_json else kind
    is_named = kind == "text" and (len(files) > 1 or Path(files[0]).is_dir())

    def show(result: FileTranscript) -> None:
        if "text" in result and not output:
            name = f"{result['path']}\t" if is_named else ""
            print(name + format_transcript(result, kind), end="", flush=True)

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
    if output:
        print(f"Wrote {len(results) - failed:,} file(s) to {output}")
    if failed:
        raise UserError(f"{failed} of the {len(results):,} files are not transcribed. See above.")


COMMANDS = (transcribe,)
