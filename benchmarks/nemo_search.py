"""Choose NeMo's settings for a corpus on its dev split. `nemo_peer.TUNED` holds what this found.

python benchmarks/nemo_search.py ../shared/data/librispeech-5h [--seconds 360]

Each change is tried in turn, on one thread, and is kept if it lowers the dev CER.
"""

import argparse
from pathlib import Path

from harness import hardware
from nemo_peer import PRECISIONS, run_nemo

START = {"layers": 4, "width": 144, "pieces": 128, "batch": 24, "rate": 2e-3}
CHANGES = [
    {"dropout": 0.0, "masks": 0},
    {"pieces": 48},
    {"width": 96},
    {"positions": "abs_pos"},
    {"rate": 4e-3},
    {"subsampling": "striding"},
    {"batch": 48},
    {"layers": 3},
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seconds", type=float, default=360, help="of each trial")
    options = parser.parse_args()
    same = {"seconds": options.seconds, "threads": 1, "precision": PRECISIONS[-1], "score": "dev"}
    best, least = START, float("inf")
    for change in [{}, *CHANGES]:
        cer = run_nemo(options.corpus, **best | change, **same)["dev_cer"]
        print(f"{change or START}: dev CER {cer:.1%}", flush=True)
        if cer < least:
            best, least = best | change, cer
    print(f"The best of {1 + len(CHANGES)} trials: {best}. Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
