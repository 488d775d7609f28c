"""What the default settings reach with the models that `headline.py` does not train.

python benchmarks/accuracy.py ../shared/data TASK [TRAIN FLAGS]

TASK is de, es or audio-transformer.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import EARSMITH, WORK, hardware, measure

BASE = "facebook/wav2vec2-base-960h"
# The corpus of each task, and its flags.
TASKS = {
    "de": ("common-voice/de", ["--model", BASE, "--budget", "15m"]),
    "es": ("common-voice/es", ["--model", BASE, "--budget", "15m"]),
    "audio-transformer": ("speech-commands-10", ["--model", "audio-transformer", "--budget", "3m"]),
}


def main(data, task, *more):
    folder, flags = TASKS[task]
    corpus, is_language = Path(data) / folder, BASE in flags
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as run:
        trained = measure([*EARSMITH, "train", corpus, "-o", run, *flags, *more])
        after, *before = (
            json.loads(measure([*EARSMITH, "evaluate", model, corpus, "--json"]).stdout)
            for model in [run, *[BASE] * is_language]
        )
    if is_language:
        cut = 1 - after["cer"] / before[0]["cer"]
        result = f"CER from {before[0]['cer']:.1%} to {after['cer']:.1%}, {cut:.0%} less"
    else:
        result = f"accuracy {after['accuracy']:.1%}"
    print(f"{task}: {result}, on {after['clips']} test clips, after {trained.seconds:.0f} s.")
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
