"""`align` on a split's clips joined into one recording, with a tenth of its text wrong each way.

python benchmarks/aligning.py accuracy CORPUS [--model M] [--split dev] [--judge M]
python benchmarks/aligning.py speed CORPUS [--model M]

`accuracy` runs the command on plain text and on late subtitles. `speed` leaves out the model's
pass: both tools get its saved scores, which repeat with the recording to fill each length.
They are kept in `.work` under the model's name, so delete them if that model changes.
"""

import argparse
import json
import pickle
import sys
import tempfile
import time
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from harness import EARSMITH, PEERS, WORK, Row, hardware, measure, peer_python, print_table
from loose_text import Sentence, join, kept_words, loosened

import earsmith
from earsmith.aligning.aligner import RecordingAligner
from earsmith.aligning.records import Passage
from earsmith.audio.decode import SAMPLE_RATE, stream_audio
from earsmith.checksums import bytes_checksum, file_checksum
from earsmith.families.ctc.recogniser import CtcRecogniser
from earsmith.store.reader import Store

LATE_SECONDS = 5
HOURS, PEER_HOURS = (1, 10), 1


def accuracy(arguments, folder, store, spoken, others):
    kept, written = loosened(spoken, others)
    language = ["--language", store.normaliser.language]

    def error_rate(name, clips):
        rows = [
            {"audio_filepath": "talk.flac", "offset": start, "duration": end - start, "text": text}
            for start, end, text in clips
        ]
        (table := folder / f"test-{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        measure([*EARSMITH, "prepare", table, "-o", folder / f"store-{name}", *language])
        command = [*EARSMITH, "evaluate", arguments.judge, folder / f"store-{name}", "--json"]
        return json.loads(measure(command).stdout)["wer"]

    print(f"{len(spoken)} sentences in {spoken[-1].end / 60:.0f} minutes.")
    if arguments.judge:
        true_clips = [(s.start, s.end, s.text) for s in kept]
        print(f"WER on the true clips that the text has: {error_rate('true', true_clips):.2%}")
    texts = {"txt": " ".join(s.text for s in written), "srt": late_subtitles(written)}
    for suffix, text in texts.items():
        (source := folder / f"talk.{suffix}").write_text(text)
        output = folder / "aligned"  # The second call finds the model's pass there.
        done = measure([*EARSMITH, "align", arguments.model, source, "-o", output, *language])
        source.unlink()
        rows = map(json.loads, (output / "train.jsonl").read_text().splitlines())
        clips = [(row["offset"], row["offset"] + row["duration"], row["text"]) for row in rows]
        share, wrong = kept_words(clips, kept)
        wer = f", WER on the cuts {error_rate(suffix, clips):.2%}" if arguments.judge else ""
        print(
            f"{suffix}: {len(clips)} clips keep {share:.1%} of the words that can be kept, "
            f"{wrong:.2%} of their words are not spoken there{wer}; {done.seconds:.0f} s in all.",
            flush=True,
        )
    print(f"Hardware: {hardware()}.")


def late_subtitles(sentences):
    def stamp(seconds):
        minutes, seconds = divmod(seconds + LATE_SECONDS, 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".replace(".", ",")

    return "".join(
        f"{number}\n{stamp(s.start)} --> {stamp(s.end)}\n{s.text}\n\n"
        for number, s in enumerate(sentences, 1)
    )


def speed(arguments, folder, store, spoken, others):
    model, rows = earsmith.load(arguments.model), []
    key = f"{arguments.model} {file_checksum(folder / 'talk.flac')}"
    if not (saved := WORK / f"scores-{bytes_checksum(key.encode()):x}.npy").exists():
        np.save(saved, model.long_scores(stream_audio(folder / "talk.flac")))
    np.save(folder / "scores.npy", scores := np.load(saved))
    (folder / "info.pickle").write_bytes(pickle.dumps(model.info))
    frame_seconds = model.info.frame_samples / SAMPLE_RATE
    period, tokenizer = len(scores) * frame_seconds, model.info.tokenizer
    for hours in (0.01, *HOURS):  # The first compiles the loops, and is not reported.
        repeated = (
            Sentence(s.text, s.start + n * period, s.end + n * period)
            for n in count()
            for s in spoken
        )
        kept, written = loosened(list(takewhile(lambda s: s.end <= hours * 3600, repeated)), others)  # noqa: B023
        lines = [s.text for s in written]
        job = {"seconds": hours * 3600, "frame_seconds": frame_seconds, "lines": lines}
        job["tokens"] = tokenizer.tokens
        job["ids"] = [tokenizer.encode(store.normaliser(line)) for line in lines]
        (folder / "job.json").write_text(json.dumps(job))
        ours = measure([sys.executable, __file__, "replay", folder])
        result = json.loads(ours.stdout)
        if hours in HOURS:
            print(
                f"{hours} h: {result['seconds']:.1f} s, peak {ours.peak_bytes / 1e6:,.0f} MB, "
                f"{kept_words(result['clips'], kept)[0]:.1%} of the words kept."
            )
        if hours == PEER_HOURS:
            script = [peer_python("segmentation"), PEERS / "segmentation_peer.py"]
            peer = measure([*script, folder / "scores.npy", folder / "job.json"])
            rows += [
                Row("seconds", result["seconds"], json.loads(peer.stdout)["seconds"], "lower"),
                Row("peak MB", ours.peak_bytes / 1e6, peer.peak_bytes / 1e6, "lower", ",.0f"),
            ]
    print_table(f"ctc-segmentation, {PEER_HOURS} h", rows)


class Replay(CtcRecogniser):
    """A model whose pass only looks its scores up."""

    def __init__(self, folder):
        super().__init__(pickle.loads((folder / "info.pickle").read_bytes()), None)
        self.saved = np.load(folder / "scores.npy")

    def _chunk_scores(self, blocks):
        samples, hop = 0, self.info.frame_samples
        for block in blocks:
            frames = np.arange(samples // hop, (samples := samples + len(block)) // hop)
            yield self.saved.take(frames, 0, mode="wrap")


def replay(folder):
    job, model = json.loads((folder / "job.json").read_text()), Replay(folder)
    reading_seconds = 0.0

    def blocks():
        """Reading the audio belongs to the model's pass, and the peer does none."""
        nonlocal reading_seconds
        left = round(job["seconds"] * SAMPLE_RATE)
        while left:
            started, lacking = time.perf_counter(), len(model.saved) * model.info.frame_samples
            for block in stream_audio(folder / "talk.flac"):
                block = block[: min(left, lacking)]
                left, lacking = left - len(block), lacking - len(block)
                reading_seconds += time.perf_counter() - started
                yield block
                started = time.perf_counter()
            yield (padding := np.zeros(min(left, lacking), np.float32))
            left -= len(padding)

    started = time.perf_counter()
    passages = [Passage(line, "") for line in job["lines"]]
    aligner = RecordingAligner(model, None)
    clips = aligner.align(aligner.run_model(blocks()), passages).clips
    seconds = time.perf_counter() - started - reading_seconds
    print(json.dumps({"seconds": seconds, "clips": [clip[:3] for clip in clips]}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("accuracy", "speed", "replay"))
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--judge", help="The model that scores the cuts. Default: none.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--language")
    arguments = parser.parse_args()
    if arguments.stage == "replay":
        return replay(arguments.corpus)
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder, path = Path(name), arguments.corpus
        if not (path / "index.parquet").exists():
            earsmith.prepare(path, path := folder / "store", language=arguments.language)
        store = Store(path)
        clips = store.split(arguments.split)
        rows = sorted(range(len(clips)), key=lambda row: clips.cell("path", row))
        spoken = join(clips, rows, folder / "talk.flac")
        others = store.split("train").column("raw_text").to_pylist()
        stage = accuracy if arguments.stage == "accuracy" else speed
        return stage(arguments, folder, store, spoken, others)


if __name__ == "__main__":
    main()
