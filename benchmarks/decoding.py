"""Beam search beside pyctcdecode and flashlight-text: on the same scores and language model.

python benchmarks/decoding.py RUN LM.arpa [OWN_WIDTH]

Each decoder gets one core, and weights that are tuned on dev. Loading is not timed. All have
earsmith's default beam width, unless another is given for earsmith alone.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import PEERS, WORK, Row, measure, peer_python, print_table

import earsmith
from earsmith.decoding.weights import BEAM_WIDTH
from earsmith.families.batching import map_clips
from earsmith.runs.folder import Run
from earsmith.scoring.rates import ErrorCounts, count_errors
from earsmith.store.of_run import store_of_run

TIMED_SECONDS = 3


def main(run, lm, width=BEAM_WIDTH):
    python, greedy = peer_python("decoders"), earsmith.load(run, device="cpu")
    decoder = earsmith.load(run, lm=lm, beam_width=int(width), device="cpu").decoder
    store = store_of_run(Run(Path(run)))
    said, scores = {}, {}
    for split in ("dev", "test"):
        said[split] = greedy.references(clips := store.split(split))
        scores[split] = map_clips(
            lambda batches: (one for _, audio in batches for one in greedy.scores(audio)), clips
        )

    def wer(heard):
        return sum(map(count_errors, said["test"], heard), ErrorCounts()).wer

    ours, passes, started = wer(map(decoder.text, scores["test"])), 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < TIMED_SECONDS:
        list(map(decoder.text, scores["test"]))
        passes += 1
    plain = wer(map(greedy.text, scores["test"]))
    print(f"Greedy WER {plain:.1%}; with the language model {1 - ours / plain:.0%} fewer errors.\n")
    vocabulary, words = greedy.vocabulary, decoder.model.words[3:]
    job = {
        "lm": lm,
        "tokens": vocabulary.tokens,
        "spellings": {w: vocabulary.encode(w) for w in words if all(map(vocabulary.has, w))},
        "width": BEAM_WIDTH,
        "said": said,
        "timed_seconds": TIMED_SECONDS,
    }
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        Path(scratch, "job.json").write_text(json.dumps(job))
        for split, arrays in scores.items():
            np.savez(Path(scratch, split), *arrays)
        for peer in ("pyctcdecode", "flashlight-text"):
            theirs = json.loads(measure([python, PEERS / "decoder_peer.py", peer, scratch]).stdout)
            paces = clips.seconds * passes / seconds, clips.seconds / theirs["seconds"]
            rows = [
                Row("audio seconds a second", *paces, "higher", ",.0f"),
                Row("test WER", ours, wer(theirs["heard"]), "lower", ".1%"),
            ]
            print_table(peer, rows)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
