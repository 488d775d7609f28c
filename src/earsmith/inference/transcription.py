"""Transcribing many recordings, and writing the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE, AudioError, stream_audio
from earsmith.audio.inputs import Source
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.hypothesis import transcript_of
from earsmith.families.recogniser import Audio, Recogniser
from earsmith.inference.identity import load_with_identity
from earsmith.inference.live_transcription import OnEvent, transcribe_live
from earsmith.inference.loading import ModelSource, load_recogniser
from earsmith.inference.recordings import Recording, find_recordings, is_folder
from earsmith.inference.transcript_files import (
    TranscriptFolder,
    check_file_place,
    format_of_file,
    write_transcript,
)
from earsmith.inference.transcript_formats import (
    DEFAULT_FORMAT,
    SUBTITLE_FORMATS,
    SUFFIXES,
    FileTranscript,
    format_transcript,
    format_transcripts,
)
from earsmith.remote.places import local_path

BATCH_PADDED_SAMPLES = 240 * SAMPLE_RATE


def transcribe_sources(
    find_model: Callable[[], ModelSource],
    sources: Sequence[Source],
    *,
    options: DecodingOptions,
    device: str | None,
    sample_rate: int | None,
    on_event: OnEvent | None,
    output: str | Path | None,
    format: str,
    on_result: Callable[[FileTranscript], None] | None,
) -> list[FileTranscript]:
    """The model is found and loaded only once the sources and `output` have been checked.

    With `on_event`, the one source is transcribed as a stream.
    """
    file_format = format_of_file(output) if output else None
    place = local_path(output, "The place for transcripts") if output else None
    if file_format and format is DEFAULT_FORMAT:
        format = file_format
    if format not in SUFFIXES:
        raise UserError(f"There is no format named {format}. Choose text, json, srt or vtt.")
    recordings = find_recordings(sources)
    if on_event and (is_several(sources) or (place and not file_format)):
        raise UserError("--stream takes one recording, and -o may name only a file for it.")
    rate = SAMPLE_RATE if sample_rate is None else sample_rate
    if place and not file_format:
        folder = TranscriptFolder(place, recordings, format)
        recogniser, identity = load_with_identity(find_model(), options, device)
        results = _written_to(folder, identity, recogniser, recordings, rate)
        return _collected(results, len(recordings), on_result)

    if format in SUBTITLE_FORMATS and len(recordings) > 1:
        raise UserError(
            f"Each recording needs a subtitle file of its own. Use -o FOLDER --format {format}."
        )
    if place:
        check_file_place(place)
    recogniser = load_recogniser(find_model(), options, device)
    if on_event:
        results = (transcribe_live(recogniser, one, sample_rate, on_event) for one in recordings)
    else:
        results = _results(recogniser, recordings, rate, len(recordings) > 1)
    collected = _collected(results, len(recordings), on_result)
    if place and (done := [result for result in collected if "text" in result]):
        is_list = is_several(sources) and format not in SUBTITLE_FORMATS
        text = format_transcripts(done, format) if is_list else format_transcript(done[0], format)
        write_transcript(place, text)
    return collected


def is_several(sources: Sequence[Source]) -> bool:
    """A folder counts as several even if it holds one, so that its output keeps its shape."""
    return len(sources) > 1 or any(map(is_folder, sources))


def _collected(
    results: Iterable[FileTranscript],
    count: int,
    on_result: Callable[[FileTranscript], None] | None,
) -> list[FileTranscript]:
    collected = []
    for result in results:
        if "error" in result:
            if count == 1:
                raise UserError(result["error"])
            note(f"error: {result['error']}")
        collected.append(result)
        if on_result:
            on_result(result)
    if collected and all("error" in result for result in collected):
        raise UserError(f"None of the {count} files can be transcribed. See above.")
    return collected


def _written_to(
    folder: TranscriptFolder,
    identity: str,
    recogniser: Recogniser,
    recordings: list[Recording],
    sample_rate: int,
) -> Iterator[FileTranscript]:
    """Each result in order, once it is in the folder."""

    def transcribed(some: list[Recording]) -> Iterator[FileTranscript]:
        return _results(recogniser, map(_with_checksum, some), sample_rate, len(some) > 1)

    finished = {one: result for one in recordings if (result := folder.finished(one, identity))}
    # These go first, so that a file in the way stops the call before it has written anything.
    taken = [one for one in recordings if one not in finished and folder.is_taken(one)]
    early = {}
    for recording, result in zip(taken, transcribed(taken), strict=True):
        if "text" in result:
            folder.check_same(recording, result)
        early[recording] = result
    if finished:
        note(f"Skipping {len(finished):,} of {len(recordings):,} recording(s): already done.")
    rest = transcribed([one for one in recordings if one not in finished and one not in early])
    for recording in recordings:
        result = finished.get(recording) or early.get(recording) or next(rest)
        if recording not in finished:
            folder.write(recording, result, identity)
        yield result
    folder.tidy()


def _with_checksum(recording: Recording) -> Recording:
    """It is taken before the audio is read, so that the next call notices a file that grew."""
    _ = recording.checksum
    return recording


def _results(
    recogniser: Recogniser, recordings: Iterable[Recording], sample_rate: int, may_batch: bool
) -> Iterator[FileTranscript]:
    """In the order of the recordings. Short files that follow one another may share a batch."""
    batch: list[tuple[str, Audio]] = []

    def finish_batch() -> Iterator[FileTranscript]:
        hypotheses = recogniser.recognise([audio for _, audio in batch])
        for (path, audio), one in zip(batch, hypotheses, strict=True):
            yield cast(FileTranscript, {"path": path, **transcript_of(one, len(audio), path)})
        batch.clear()

    for recording in recordings:
        path, file = recording.path, recording.file
        is_batched = recogniser.packs_batches and may_batch
        audio = _short_audio(file, recogniser.whole_samples) if is_batched and file else None
        if audio is not None:
            longest = max([len(audio), *(len(other) for _, other in batch)])
            if longest * (len(batch) + 1) > BATCH_PADDED_SAMPLES:
                yield from finish_batch()
            batch.append((path, audio))
            continue
        yield from finish_batch()
        try:
            transcript = recogniser.transcribe_one(recording.source, sample_rate, recording.title)
            yield cast(FileTranscript, {"path": path, **transcript})
        except UserError as error:
            yield {"path": path, "error": str(error)}
    yield from finish_batch()


def _short_audio(path: Path, most_samples: int) -> Audio | None:
    """None for a longer file, and for one whose fault `transcribe_one` will name."""
    blocks, samples = [np.zeros(0, np.float32)], 0
    with suppress(AudioError, UserError):
        for block in stream_audio(path):
            blocks.append(block)
            if (samples := samples + len(block)) > most_samples:
                return None
        return np.concatenate(blocks)
    return None
