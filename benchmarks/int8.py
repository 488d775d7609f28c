"""An int8 export of wav2vec2-base-960h beside the Transformers pipeline, on the same cores.

python benchmarks/int8.py ../shared/data/LibriSpeech/test-other

Both get decoded audio clip by clip, after one clip to warm up. Loading is not timed.
"""

import sys
import tempfile
import time
from pathlib import Path

import transformers
from harness import EARSMITH, WORK, Row, measure, print_table

import earsmith
from earsmith.scoring.rates import ErrorCounts, count_errors
from earsmith.store.datasets import open_split
from earsmith.text.normalise import Normaliser

BASE = "facebook/wav2vec2-base-960h"


def main(corpus):
    with open_split(Path(corpus), "all", Normaliser("en")) as (clips, _):
        audio, said = list(map(clips.audio, range(len(clips)))), clips.column("text").to_pylist()

    def figures(transcribe):
        transcribe(audio[0])
        started = time.perf_counter()
        heard = [transcribe(clip)["text"].lower() for clip in audio]
        pace = sum(map(len, audio)) / 16_000 / (time.perf_counter() - started)
        return pace, sum(map(count_errors, said, heard), ErrorCounts()).wer

    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        measure([*EARSMITH, "export", BASE, "-o", scratch, "--int8"])
        ours = figures(earsmith.load(scratch).transcribe)
    theirs = figures(transformers.pipeline("automatic-speech-recognition", BASE, device="cpu"))
    rows = [
        Row("audio seconds a second", ours[0], theirs[0], "higher"),
        Row("WER", ours[1], theirs[1], "lower", ".2%"),
    ]
    print_table("pipeline", rows)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
