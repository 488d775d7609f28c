"""A streaming model beside the offline default, each trained for the same time.

python benchmarks/streaming.py ../shared/data/an4 [--budget 10m] [--seeds 3] [--keep FOLDER]

The streaming model is also given the test clips as one stream, with pauses of faint noise between
them, and its streamed scores are compared with those of one masked pass. Errors are summed over
the seeds, since one run's count on a small test split is largely chance.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import EARSMITH, WORK, hardware, measure

import earsmith
from earsmith.families.logits.steps import chunk_of
from earsmith.models.masked_pass import masked_pass
from earsmith.scoring.rates import count_errors
from earsmith.store.reader import Store

LATENCY, OTHER_LATENCIES = 0.64, (0.16, 0.32, 1.28)
BASELINE = "offline default"
PAUSE_SECONDS, NOISE_LEVEL = (1, 4), 1e-3


def largest_gap(model, clips, chance):
    """Between the streamed and the masked log-probabilities, over clips that are cut at random."""
    network, gaps = model.backend.network, []
    for clip in clips:
        stream = model.at_latency(LATENCY).backend.open()
        cuts = np.sort(chance.integers(0, len(clip), chance.integers(0, 100)))
        chunks = [scores for piece in np.split(clip, cuts) for scores in stream.push(piece)]
        streamed = np.concatenate([*chunks, *stream.push(clip[:0], is_last=True)])
        chunk = chunk_of(LATENCY, network.frame_samples)
        masked = masked_pass(network, torch.from_numpy(clip), *chunk)
        gaps.append(np.abs(streamed - masked.numpy()).max())
    return max(gaps)


def one_stream(model, clips, chance):
    stream = model.stream(latency=LATENCY)
    for clip in clips:
        stream.push(chance.normal(0, NOISE_LEVEL, int(16_000 * chance.uniform(*PAUSE_SECONDS))))
        stream.push(clip)
    return stream.finish()


def errors_and_gap(store, offline, live):
    """Each row's word errors for one pair of runs, and `largest_gap`."""
    scores = {BASELINE: earsmith.evaluate(offline), "whole clips": earsmith.evaluate(live)}
    for latency in sorted([LATENCY, *OTHER_LATENCIES], reverse=True):
        scores[f"latency {latency:g} s"] = earsmith.evaluate(live, latency=latency)
    errors = {name: (one["word_errors"], one["words"]) for name, one in scores.items()}
    test, model, chance = Store(store).split("test"), earsmith.load(live), np.random.default_rng(0)
    clips = list(map(test.audio, range(len(test))))
    result = one_stream(model, clips, chance)
    counts = count_errors(" ".join(test.column("text").to_pylist()), result["text"])
    errors[f"one stream of {result['seconds']:.0f} s"] = counts.word_errors, counts.words
    return errors, largest_gap(model, [*clips, np.concatenate(clips[:20])], chance)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", help="A folder for the runs, in which finished ones are reused.")
    given, found = parser.parse_args(), []
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        store = Path(given.keep or scratch, "store")
        measure([*EARSMITH, "prepare", given.corpus, "-o", store])
        for seed in range(given.seeds):
            offline, live = (store.with_name(f"{name}-{seed}") for name in ("offline", "live"))
            for run, flags in ((live, ["--set=model.streaming=true"]), (offline, [])):
                length = "--budget", given.budget, "--seed", str(seed)
                measure([*EARSMITH, "train", store, "-o", run, *length, *flags])
            found.append(errors_and_gap(store, offline, live))
    tables, gaps = zip(*found, strict=True)
    print("| | test WER | errors by seed | times the offline default's |")
    print("| --- | ---: | ---: | ---: |")
    baseline = sum(table[BASELINE][0] for table in tables)
    for name in tables[0]:
        wrong, words = zip(*(table[name] for table in tables), strict=True)
        rate, by_seed = sum(wrong) / sum(words), ", ".join(map(str, wrong))
        print(f"| {name} | {rate:.1%} | {by_seed} of {words[0]} | {sum(wrong) / baseline:.2f} |")
    print(f"\nStreamed and masked log-probabilities differ by at most {max(gaps):.1g}.")
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
