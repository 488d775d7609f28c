"""How much of the worth of true labels `label` recovers, for a model trained from scratch.

python benchmarks/labelling.py ../shared/data/librispeech-5h [--work FOLDER] [--stage NAME]

Twenty minutes of train keep their labels, and the rest is labelled by whisper-base. Three models
are given the same work: on the twenty minutes, on those and the model's labels, and on all the
true labels. The same command continues, and `--stage` runs one part alone.
"""

import argparse
import json
import random
import sys
from collections import defaultdict
from pathlib import Path

import soundfile
from harness import EARSMITH, WORK, hardware, measure

from earsmith.scoring.rates import ErrorCounts, count_errors
from earsmith.text.normalise import Normaliser

LABELLED_SECONDS = 20 * 60
BATCH_SECONDS = 60
TRAININGS = {
    "few": "20 minutes of true labels",
    "mixed": "those, and the rest model-labelled",
    "all": "all the true labels",
}


def read_rows(manifest):
    rows = map(json.loads, manifest.read_text(encoding="utf-8").splitlines())
    return [row | {"audio_filepath": str(manifest.parent / row["audio_filepath"])} for row in rows]


def divide(options):
    """Write the corpus of twenty minutes, with the whole dev and test. Return the other rows."""
    splits = {name: read_rows(options.corpus / f"{name}.jsonl") for name in ("dev", "test")}
    rest, seconds = read_rows(options.corpus / "train.jsonl"), 0.0
    random.Random(0).shuffle(rest)
    splits["train"] = []
    while seconds < LABELLED_SECONDS:
        splits["train"].append(row := rest.pop())
        seconds += soundfile.info(row["audio_filepath"]).duration
    (options.work / "few").mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        manifest = options.work / "few" / f"{name}.jsonl"
        if not manifest.exists():
            manifest.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return sorted(rest, key=lambda row: row["audio_filepath"])


def label(options, rest):
    audio, folder = [row["audio_filepath"] for row in rest], options.work / "labelled"
    flags = ["--language", options.language, "--dev", options.work / "few"]
    print(measure([*EARSMITH, "label", options.model, *audio, "-o", folder, *flags]).stdout)
    texts, normalise = defaultdict(list), Normaliser(options.language)
    for row in read_rows(folder / "train.jsonl"):
        texts[row["audio_filepath"]].append(normalise(row["text"]))
    counts = [
        count_errors(normalise(row["text"]), " ".join(texts[row["audio_filepath"]]))
        for row in rest
        if row["audio_filepath"] in texts
    ]
    total = sum(counts, ErrorCounts())
    print(
        f"{total.clips:,} of {len(rest):,} files have labels. Against their true texts, these have "
        f"WER {total.wer:.1%} and CER {total.cer:.1%}.\n"
    )


def train(options, name):
    """The test CER."""
    few, run = options.work / "few", options.work / f"run-{name}"
    data = {"few": [few], "mixed": [few, options.work / "labelled"], "all": [options.corpus]}[name]
    length = ["--budget", options.budget]
    if options.steps:
        length = ["--max-steps", options.steps, f"--set=batch.seconds={BATCH_SECONDS}"]
    flags = ["--language", options.language, "--seed", options.seed, *length]
    measure([*EARSMITH, "train", *data, "-o", run, *flags])
    scores = json.loads(measure([*EARSMITH, "evaluate", run, few, "--json"]).stdout)
    print(f"{TRAININGS[name]}: test CER {scores['cer']:.1%}, WER {scores['wer']:.1%}")
    return scores["cer"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=lambda name: Path(name).resolve())
    parser.add_argument(
        "--work", type=lambda name: Path(name).resolve(), default=WORK / "labelling"
    )
    parser.add_argument("--stage", choices=["label", *TRAININGS])
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--language", default="en")
    parser.add_argument("--budget", default="20m", help="of each training")
    parser.add_argument(
        "--steps", type=int, help=f"of {BATCH_SECONDS} s each, in place of a budget"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rest = divide(options)
    if options.stage in (None, "label"):
        label(options, rest)
    cer = {name: train(options, name) for name in TRAININGS if options.stage in (None, name)}
    if not options.stage:
        if cer["few"] <= cer["all"]:
            sys.exit("All the true labels did no better than twenty minutes. Train for longer.")
        recovered = (cer["few"] - cer["mixed"]) / (cer["few"] - cer["all"])
        print(f"The model's labels recover {recovered:.0%} of the gap. Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
