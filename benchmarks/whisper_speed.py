"""Fine-tuning Whisper beside `Seq2SeqTrainer` with the usual recipe, which pads each clip to 30 s.

python benchmarks/whisper_speed.py ../shared/data/common-voice/fa --model openai/whisper-tiny

earsmith gets a fifth of the peer's time, and default settings. earsmith's decoder scores both
models, so the peer's loops are cut off too. `--split dev` is for choosing the peer's settings.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from harness import EARSMITH, PEERS, WORK, Row, measure, pace_of, peer_python, print_table

import earsmith
from earsmith.machine.probe import cpu_has_bf16
from earsmith.runs.metrics import read_metrics
from earsmith.store.reader import Store


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--minutes", type=float, default=10, help="the peer's time")
    parser.add_argument("--peer-batch", type=int, default=2)
    parser.add_argument("--peer-rate", type=float, default=3.75e-5)
    parser.add_argument("--split", default="test")
    given, python = parser.parse_args(), peer_python("trainer")
    seconds = 60 * given.minutes
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        store, run, tuned, saved = (Path(scratch, name) for name in ("data", "a", "b", "c.npz"))
        earsmith.prepare(given.corpus, store)
        flags = ["--model", given.model, "--budget", seconds / 5]
        measure([*EARSMITH, "train", store, "-o", run, *flags])
        steps = [line for line in read_metrics(run / "metrics.jsonl") if "loss" in line]

        clips = Store(store).split("train")
        texts = clips.column("raw_text").to_pylist()
        np.savez(saved, *map(clips.audio, range(len(clips))), texts=np.array(texts))
        flags = [clips.store.normaliser.language, seconds, given.peer_batch, given.peer_rate]
        flags += ["bf16" if cpu_has_bf16() else "fp32", tuned]
        peer = measure([python, PEERS / "hf_whisper.py", given.model, saved, *flags])
        theirs = json.loads(peer.stdout)
        errors = [earsmith.evaluate(one, store, split=given.split)["cer"] for one in (run, tuned)]
    their_pace = theirs["audio_seconds"] / theirs["seconds"]
    rows = [
        Row("seconds of training", steps[-1]["elapsed_seconds"], theirs["seconds"], None),
        Row("audio seconds a second", pace_of(steps), their_pace, "higher", ".2f"),
        Row(f"{given.split} CER", *errors, "lower", ".1%"),
    ]
    print_table("Seq2SeqTrainer", rows)


if __name__ == "__main__":
    main()
