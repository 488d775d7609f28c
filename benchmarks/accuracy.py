"""What the default settings reach on the sample corpora: fine-tuning, and keyword classifiers.

python benchmarks/accuracy.py ../shared/data de|es|keyword-net|audio-transformer [TRAIN FLAGS]
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import EARSMITH, WORK, hardware, measure

BASE = "facebook/wav2vec2-base-960h"


def main(data, task, *more):
    is_language = task in ("de", "es")
    corpus = Path(data) / (f"common-voice/{task}" if is_language else "speech-commands-10")
    flags = (
        ["--model", BASE, "--budget", "15m"] if is_language else ["--model", task, "--budget", "3m"]
    )
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as run:
        measure([*EARSMITH, "train", corpus, "-o", run, *flags, *more])
        after, *before = (
            json.loads(measure([*EARSMITH, "evaluate", model, corpus, "--json"]).stdout)
            for model in [run, *[BASE] * is_language]
        )
    if is_language:
        cut = 1 - after["cer"] / before[0]["cer"]
        result = f"CER from {before[0]['cer']:.1%} to {after['cer']:.1%}, {cut:.0%} less"
    else:
        result = f"accuracy {after['accuracy']:.1%}"
    print(f"{task}: {result}, on {after['clips']} test clips. Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
