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

from earsmith.commands.listening import Decoding, listener_for
from earsmith.decoding.greedy import greedy
from earsmith.decoding.weights import BEAM_WIDTH
from earsmith.inference.loading import open_backend
from earsmith.inference.references import references
from earsmith.inference.scoring import BATCH_SECONDS, scored
from earsmith.runs.folder import Run
from earsmith.scoring.rates import ErrorCounts, count_errors
from earsmith.store.of_run import store_of_run

TIMED_SECONDS = 3


def main(run, lm, width=BEAM_WIDTH):
    python, backend = peer_python("decoders"), open_backend(run, "cpu", None)
    decoder = listener_for(backend, run, Decoding(lm, beam_width=int(width))).decoder
    store = store_of_run(Run(Path(run)))
    said, scores = {}, {}
    for split in ("dev", "test"):
        found = dict(scored(backend, clips := store.split(split), BATCH_SECONDS, "Scoring"))
        said[split], scores[split] = references(backend, clips), [found[k] for k in sorted(found)]

    def wer(heard):
        return sum(map(count_errors, said["test"], heard), ErrorCounts()).wer

    ours, passes, started = wer(map(decoder.text, scores["test"])), 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < TIMED_SECONDS:
        list(map(decoder.text, scores["test"]))
        passes += 1
    plain = wer(greedy(one, backend.vocabulary) for one in scores["test"])
    print(f"Greedy WER {plain:.1%}; with the language model {1 - ours / plain:.0%} fewer errors.\n")
    vocabulary, words = backend.vocabulary, decoder.model.words[3:]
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
