"""Aligning recordings one at a time, and writing the corpus and its review."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from earsmith.aligning.aligner import RecordingAligner
from earsmith.aligning.listening import LeastCertainClips, listening_page
from earsmith.aligning.model_pass import ModelPass
from earsmith.aligning.options import AlignOptions
from earsmith.aligning.output_folder import LEFT_OUT, PAGE, OutputFolder, word_time_files
from earsmith.aligning.pairs import Pair, Pairing
from earsmith.aligning.records import Alignment, Passage
from earsmith.aligning.summary import (
    LEFT_OUT_TITLES,
    AlignedRecording,
    AlignSummary,
    count_words,
    left_out_files,
    left_out_rows,
    recording_summary,
)
from earsmith.aligning.word_times import ctm_lines, textgrid_lines
from earsmith.audio.decode import SAMPLE_RATE, AudioError, stream_audio
from earsmith.checksums import bytes_checksum, file_checksum
from earsmith.console import Status, duration, note, warn
from earsmith.corpora.clip_manifest import MANIFEST, ClipRow
from earsmith.corpora.sound_headers import header_of
from earsmith.corpora.trees import Folder
from earsmith.errors import UserError
from earsmith.families.recogniser import Audio
from earsmith.files import spreadsheet_cell

# Raise the first when the model's pass changes, and the second when the alignment does. Each makes
# what was saved out of date, and the pass takes far longer to make again.
_PASS_VERSION, _METHOD_VERSION = 1, 2
_SPOOL_TYPE, _SPOOL_BLOCK_BYTES = np.float16, 1 << 20


class CorpusBuilder:
    """It holds one alignment at a time, and reads the others back from the folder to write them."""

    def __init__(
        self,
        folder: OutputFolder,
        pairing: Pairing,
        aligner: RecordingAligner,
        model_identity: str,
        options: AlignOptions,
    ) -> None:
        self._folder, self._pairing, self._aligner = folder, pairing, aligner
        self._options, self._model_identity = options, model_identity
        self._least_certain = LeastCertainClips()
        self._pairs_by_key: dict[str, Pair] = {}
        self.recordings: list[AlignedRecording] = []

    def add(self, pair: Pair, title: str) -> None:
        passages = self._options.passages_of(pair, quiet=True)
        if not pair.recording.is_file():
            raise AudioError("it is not a file")
        pass_key = _key_of(_PASS_VERSION, self._model_identity, file_checksum(pair.recording))
        key = _key_of(pass_key, _METHOD_VERSION, asdict(self._options) | {"tiers": None}, passages)
        if original := self._pairs_by_key.get(key):
            self._pairing.unused[pair.recording] = f"it is a copy of {original.recording}"
            note(f"{pair.recording} is not used: it is a copy of {original.recording}.")
            return
        if earlier := self._folder.load(key):
            alignment = earlier
            self._least_certain.offer(pair.recording, pair.name, alignment.clips)
        else:
            alignment = self._align(pair, passages, pass_key, title)
            self._folder.save(key, alignment)

        textgrid, ctm = word_time_files(pair.name)
        self._folder.write_lines(textgrid, textgrid_lines(alignment), keeps_edits=True)
        self._folder.write_lines(ctm, ctm_lines(alignment, pair.name), keeps_edits=True)
        words = sum(count_words(passage.text) for passage in passages)
        summary = recording_summary(pair, alignment, words, skipped=bool(earlier))
        self._pairs_by_key[key] = pair
        self.recordings.append(summary)
        note(
            f"{title}: {summary['clips']:,} clip(s), with {summary['placed_words']:,} of "
            f"{words:,} words{', already aligned' * bool(earlier)}."
        )

    def _align(self, pair: Pair, passages: list[Passage], pass_key: str, title: str) -> Alignment:
        path = self._folder.state / f"{pass_key}.npz"
        # The page's clips are cut from this copy, since decoding again takes longer than aligning.
        with tempfile.TemporaryFile(dir=self._folder.state) as spool:
            if not (model_pass := ModelPass.load(path)):
                with Status() as status:
                    blocks = _spooled_blocks(pair.recording, spool, status, title)
                    model_pass = self._aligner.run_model(blocks)
                model_pass.save(path)
            alignment = self._aligner.align(model_pass, passages)
            self._least_certain.offer(pair.recording, pair.name, alignment.clips)
            self._least_certain.take_audio(pair.recording, _replayed_blocks(spool))
        return alignment

    def write(self) -> AlignSummary:
        """Without any clip, only the table of what was left out is written."""
        summary = self._summary()
        files = [*summary["failed"], *summary["unused"]]
        rows = chain(
            [LEFT_OUT_TITLES],
            (("file", file["path"], "", file["reason"], "") for file in files),
            (row for both in self._alignments() for row in left_out_rows(*both)),
        )
        self._folder.write_lines(LEFT_OUT, ("\t".join(map(spreadsheet_cell, row)) for row in rows))
        if summary["clips"]:
            self._warn_of_dropped_recordings()
            self._folder.write_manifest(self._manifest_rows())
            page = listening_page(self._folder.path.name, summary, self._least_certain)
            self._folder.write_lines(PAGE, [page.rstrip()])
        return summary

    def _summary(self) -> AlignSummary:
        path, recordings = self._folder.path, self.recordings
        return AlignSummary(
            manifest=str(path / MANIFEST),
            page=str(path / PAGE),
            left_out=str(path / LEFT_OUT),
            word_times=str(path / "words"),
            clips=sum(one["clips"] for one in recordings),
            hours=sum(one["clip_seconds"] for one in recordings) / 3600,
            recorded_hours=sum(one["seconds"] for one in recordings) / 3600,
            words=sum(one["words"] for one in recordings),
            placed_words=sum(one["placed_words"] for one in recordings),
            unplaced_speech_seconds=sum(one["unplaced_speech_seconds"] for one in recordings),
            recordings=recordings,
            unused=left_out_files(self._pairing.unused),
            failed=left_out_files(self._pairing.faults),
        )

    def _alignments(self) -> Iterator[tuple[Pair, Alignment]]:
        for key, pair in self._pairs_by_key.items():
            if not (alignment := self._folder.load(key)):
                raise UserError(
                    f"{self._folder.state} has lost a file. Run the same command again."
                )
            yield pair, alignment

    def _manifest_rows(self) -> Iterator[ClipRow]:
        for pair, alignment in self._alignments():
            # Subtitles may name a speaker only now and then. Those few clips would be held out
            # as a new voice, while the same voice is trained on without its name.
            names_most = 2 * sum(bool(c.speaker) for c in alignment.clips) >= len(alignment.clips)
            for clip in alignment.clips:
                row = ClipRow(
                    audio_filepath=str(pair.recording),
                    offset=round(clip.start, 3),
                    duration=round(round(clip.end, 3) - round(clip.start, 3), 3),
                    text=clip.text,
                    confidence=round(clip.confidence, 4),
                )
                if clip.speaker and names_most:
                    row["speaker"] = clip.speaker
                if self._options.language:
                    row["language"] = self._options.language
                yield row

    def _warn_of_dropped_recordings(self) -> None:
        manifest, earlier = self._folder.path / MANIFEST, set[str]()
        with suppress(OSError, ValueError, KeyError, TypeError), manifest.open("rb") as lines:
            earlier = {json.loads(line)["audio_filepath"] for line in lines}
        if dropped := sorted(earlier - {one["recording"] for one in self.recordings}):
            warn(
                f"{manifest} no longer has {len(dropped):,} recording(s) of an earlier call, such "
                f"as {dropped[0]}. To keep them, name them too: they are not aligned again."
            )


def _key_of(*inputs: object) -> str:
    return f"{bytes_checksum(json.dumps(inputs).encode()):016x}"


def _spooled_blocks(path: Path, spool: IO[bytes], status: Status, title: str) -> Iterator[Audio]:
    header, seconds = header_of(Folder(path), str(path)), 0.0
    total = header.seconds if header else 0.0
    for block in stream_audio(path):
        spool.write(block.clip(-1, 1).astype(_SPOOL_TYPE).tobytes())
        yield block
        seconds += len(block) / SAMPLE_RATE
        if status.due:
            line = f"{title}: {duration(seconds)}{f' of {duration(total)}' * bool(total)}"
            status.show(min(seconds / total, 1) if total else 0, line)


def _replayed_blocks(spool: IO[bytes]) -> Iterator[Audio]:
    spool.seek(0)
    while data := spool.read(_SPOOL_BLOCK_BYTES):
        yield np.frombuffer(data, _SPOOL_TYPE).astype(np.float32)
