"""`transcribe`: the words of audio files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from earsmith.audio.arrays import RATES
from earsmith.audio.inputs import Source, is_collection
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.inference.loading import ModelSource
from earsmith.inference.transcript_formats import DEFAULT_FORMAT, FileTranscript
from earsmith.inference.transcription import transcribe_sources


def transcribe(
    model: str | Path,
    files: Source | Iterable[Source],
    *,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    language: str | None = None,
    output: str | Path | None = None,
    format: str = DEFAULT_FORMAT,
    on_result: Callable[[FileTranscript], None] | None = None,
    device: str | None = None,
    network: str | None = None,
    sample_rate: int | None = None,
    stream: bool = False,
    latency: float | None = None,
    on_event: Callable[[dict[str, Any]], None] | None = None,
) -> list[FileTranscript]:
    """Transcribe recordings, and return a list with one result for each.

    A result has `path`, `text`, `confidence`, the length in `seconds`, and `words` with their
    times. Whisper's also have `segments`. A recording that cannot be read has `path` and `error`;
    if none can be, that is a `UserError`.

    `files` is a file, a folder, "-" for standard input, a file's bytes, a binary file object, an
    array at `sample_rate` (16 kHz by default), or a list of these. `on_result` is given each result
    as soon as it is known. `load` explains the decoding arguments.

    An `output` that ends in .txt, .json, .srt or .vtt is one file, by default in that `format`. Any
    other is a folder, which gets a file for each recording. A recording whose file there is up to
    date is not transcribed again: its result has `skipped`, and `words` only from JSON.

    With `stream`, one recording or pipe is transcribed as its audio comes, and `on_event` is given
    each partial result and utterance. A streaming model waits at most `latency` seconds.
    """
    if not stream and (latency is not None or on_event):
        raise UserError("--latency and on_event are for a stream. Add --stream, or leave them out.")
    if stream and sample_rate is not None and sample_rate not in RATES:
        raise UserError(f"--sample-rate is {sample_rate}. Give it in hertz, such as 16000.")
    options = DecodingOptions(
        lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width, language, latency
    )
    return transcribe_sources(
        lambda: ModelSource.find(model, network),
        list(cast(Iterable[Source], files if is_collection(files) else [files])),
        options=options,
        device=device,
        sample_rate=sample_rate,
        on_event=(on_event or (lambda _: None)) if stream else None,
        output=output,
        format=format,
        on_result=on_result,
    )
