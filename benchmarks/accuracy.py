"""What the default settings reach on the sample corpora, from scratch and by fine-tuning.

python benchmarks/accuracy.py ../shared/data TASK [TRAIN FLAGS]

TASK is an4, librispeech-5h, de, es, keyword-net or audio-transformer.
"""

import json
import sys
import tempfile
from pathlib import Path

from harness import EARSMITH, WORK, hardware, measure

BASE = "facebook/wav2vec2-base-960h"
# The corpus of each task, and its flags.
TASKS = {
    "an4": ("an4", ["--language", "en", "--budget", "10m"]),
    "librispeech-5h": ("librispeech-5h", ["--language", "en", "--budget", "5m"]),
    "de": ("common-voice/de", ["--model", BASE, "--budget", "15m"]),
    "es": ("common-voice/es", ["--model", BASE, "--budget", "15m"]),
    "keyword-net": ("speech-commands-10", ["--budget", "3m"]),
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
    elif "wer" in after:
        result = f"WER {after['wer']:.1%} and CER {after['cer']:.1%}"
    else:
        result = f"accuracy {after['accuracy']:.1%}"
    print(f"{task}: {result}, on {after['clips']} test clips, after {trained.seconds:.0f} s.")
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
