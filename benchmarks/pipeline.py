"""Published models beside Transformers' pipeline: the same transcripts, and how much sooner.

python benchmarks/pipeline.py ../shared/data/LibriSpeech/test-other nvidia/parakeet-ctc-0.6b ...

Both are loaded and warm, compute in fp32, and get the same decoded clips. The pipeline is timed
clip by clip and in batches of similar length, and the faster counts. For w2v-BERT, name an export.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
import transformers
from harness import WORK, Row, print_table

import earsmith
from earsmith.families.batching import BATCH_SECONDS, batches_by_length
from earsmith.store.reader import Store

PEER_BATCHES, MOST_CLIPS = (1, 8), 50


def timed(transcribe, clips):
    transcribe(clips[:2])
    started = time.perf_counter()
    texts = [" ".join(text.split()) for text in transcribe(clips)]
    return texts, time.perf_counter() - started


def ours(name, clips, samples):
    """In the batches of `earsmith evaluate`."""
    recogniser = earsmith.load(name, device="cpu")
    batches = batches_by_length(samples, BATCH_SECONDS, packed=recogniser.packs_batches)

    def transcribe(given):
        groups = [[given[at] for at in batch if at < len(given)] for batch in batches]
        return [one.text for group in groups for one in recogniser.recognise(group)]

    return timed(transcribe, clips)


def theirs(name, clips):
    """The transcripts clip by clip, and the least time."""
    pipeline = transformers.pipeline(
        "automatic-speech-recognition", name, dtype=torch.float32, device="cpu"
    )
    results = [
        timed(
            lambda given, size=size: [one["text"] for one in pipeline(given, batch_size=size)],
            clips,
        )
        for size in PEER_BATCHES
    ]
    return results[0][0], min(seconds for _, seconds in results)


def main(corpus, *names):
    transformers.logging.set_verbosity_error()
    warnings.filterwarnings("ignore", module="transformers")
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        earsmith.prepare(corpus, store := Path(scratch, "store"))
        held = Store(store).all
        held = held.take(held.rows[:MOST_CLIPS])
        held = held.take((-held.samples).argsort(kind="stable"))
        clips, rows = list(map(held.audio, range(len(held)))), []
    for name in names:
        our_texts, our_seconds = ours(name, clips, held.samples)
        their_texts, their_seconds = theirs(name, clips)
        differing = [
            pair for pair in zip(our_texts, their_texts, strict=True) if len(set(pair)) > 1
        ]
        for pair in differing:
            print(*pair, sep="\n", file=sys.stderr)
        paces = held.seconds / our_seconds, held.seconds / their_seconds
        rows.append(Row(f"{name}: audio seconds a second", *paces, "higher"))
        rows.append(Row("equal transcripts", len(clips) - len(differing), len(clips), None, "d"))
    print_table("pipeline", rows)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
