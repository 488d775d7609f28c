"""Choose NeMo's settings for a corpus on its dev split. `nemo_peer.TUNED` holds what this found.

python benchmarks/nemo_search.py ../shared/data/librispeech-5h

Each change is tried in turn, on one thread, and is kept if it lowers the dev CER. It takes 100
minutes.
"""

import sys

from harness import hardware
from nemo_peer import PRECISIONS, run_nemo

START = {"layers": 4, "width": 144, "pieces": 128, "batch": 24, "rate": 2e-3}
# By the seconds of each trial. Masks and depth may pay only in a longer run.
CHANGES = {
    300: [
        {"dropout": 0.0, "masks": 0},
        {"pieces": 48},
        {"width": 96},
        {"positions": "abs_pos"},
        {"rate": 4e-3},
        {"subsampling": "striding"},
        {"batch": 48},
        {"layers": 3},
        {"pieces": 32},
    ],
    900: [{"masks": 2}, {"layers": 6}],
}


def search(corpus, best, changes, seconds):
    same = {"seconds": seconds, "threads": 1, "precision": PRECISIONS[-1], "score": "dev"}
    least = float("inf")
    for change in [{}, *changes]:
        cer = run_nemo(corpus, **best | change, **same)["dev_cer"]
        print(f"{seconds} s, {change or best}: dev CER {cer:.1%}", flush=True)
        if cer < least:
            best, least = best | change, cer
    return best


def main(corpus):
    best = START
    for seconds, changes in CHANGES.items():
        best = search(corpus, best, changes, seconds)
    print(f"The best: {best}. Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
