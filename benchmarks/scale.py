"""A million clips: planning an epoch beside Lhotse's sampler, the wait for step 1, and the trial.

python benchmarks/scale.py ../shared/data/an4
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch._dynamo  # noqa: F401 (the optimiser imports it, and imports are not what is timed)
from harness import EARSMITH, PEERS, WORK, Row, measure, peer_python, print_table

import earsmith
import earsmith.training.run_job
from earsmith.checksums import checked_record, file_checksum, with_checksum
from earsmith.files import write_json
from earsmith.planning.epoch import plan_epoch

CLIPS, PEER_CLIPS, BATCH_SECONDS = 1_000_000, 50_000, 600


def planning(scratch):
    samples = (np.random.default_rng(0).lognormal(1.6, 0.4, CLIPS) * 16_000).astype(np.int64)
    started = time.perf_counter()
    plan = plan_epoch(samples, BATCH_SECONDS, 0.1, 0, 0)
    steps = [plan.step(index).samples for index in range(len(plan))]
    seconds = time.perf_counter() - started
    padding = sum(len(step) * step.max() for step in steps) / sum(map(np.sum, steps)) - 1
    np.save(scratch / "samples.npy", samples[:PEER_CLIPS])
    command = [
        peer_python("loaders"),
        PEERS / "lhotse_sampler.py",
        scratch / "samples.npy",
        BATCH_SECONDS,
    ]
    peer = json.loads(measure(command).stdout)
    rows = [
        Row(
            "seconds for a million clips",
            seconds,
            peer["seconds"] * CLIPS / PEER_CLIPS,
            "lower",
            ".2f",
        ),
        Row("padding", padding, peer["padding"], "lower", ".1%"),
    ]
    print_table(f"Lhotse, scaled from {PEER_CLIPS:,}", rows)


def trial(store, scratch):
    """Three times in turn, since a machine's own pace drifts."""
    pairs = []
    for seed in range(3):
        train = [*EARSMITH, "train", store, "-o", scratch / str(seed), "--epochs", 5, "--json"]
        forecast = json.loads(measure([*train, "--trial"]).stdout)["hours_an_epoch"] * 3600
        pairs.append((forecast, json.loads(measure(train).stdout)["elapsed_seconds"] / 5))
    forecast, real = np.mean(pairs, 0)
    each = ", ".join(f"{one / other - 1:+.0%}" for one, other in pairs)
    print(f"An epoch: {forecast:.2f} s by the trial, {real:.2f} s in a run ({each}).")


def first_steps(store, scratch):
    index = pq.read_table(store / "index.parquet")
    train = np.flatnonzero(np.array(index["split"]) == "train")
    pq.write_table(index.take(np.resize(train, CLIPS)), store / "index.parquet", compression="zstd")
    header = checked_record(json.loads((store / "store.json").read_text()))
    header["checksums"]["index.parquet"] = file_checksum(store / "index.parquet")
    write_json(store / "store.json", with_checksum(header))
    reached = []

    class Stopwatch(earsmith.Callback):
        def on_step(self, event):
            reached.append(time.perf_counter())

    for steps, what in ((1, "The first step"), (2, "The first step after a resume")):
        started = time.perf_counter()
        earsmith.train(
            store,
            scratch / "large",
            max_steps=steps,
            model="conformer-tiny",
            callbacks=[Stopwatch()],
        )
        print(f"{what} ended after {reached[-1] - started:.1f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    peer_python("loaders")
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        scratch = Path(name)
        earsmith.prepare(corpus, scratch / "store")
        planning(scratch)
        trial(scratch / "store", scratch)
        first_steps(scratch / "store", scratch)


if __name__ == "__main__":
    main()
