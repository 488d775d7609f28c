"""Time and memory of `lm` on a large text.

python benchmarks/large_text.py [MILLION_WORDS, default 100]

The words are drawn independently, by Zipf's law. That gives more distinct n-grams than prose does.
"""

import json
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import EARSMITH, WORK, hardware, measure


def main(millions="100"):
    chance = np.random.default_rng(0)
    letters = np.array(list(string.ascii_lowercase))[chance.integers(26, size=(1_000_000, 7))]
    words = np.array(list(map("".join, letters)), object)
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        with (text := Path(scratch, "text.txt")).open("w") as file:
            for _ in range(int(millions)):
                ranks = (len(words) ** chance.random((62_500, 16))).astype(int) - 1
                file.writelines(f"{' '.join(row)}\n" for row in words[ranks].tolist())
        flags = ["-o", Path(scratch, "lm.arpa"), "--language", "en", "--json"]
        done = measure([*EARSMITH, "lm", text, *flags])
    result = json.loads(done.stdout)
    print(
        f"{result['words']:,} words, {sum(result['ngrams']):,} n-grams kept: {done.seconds:.0f} s, "
        f"peak {done.peak_bytes / 1e9:.1f} GB. Hardware: {hardware()}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
