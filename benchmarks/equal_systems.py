"""How often `compare` calls a difference real between simulated systems that are equally good.

    python benchmarks/equal_systems.py

Speakers differ in difficulty and in their number of clips, and each system suits some voices
better than others. The peer is the usual paired bootstrap, which draws clips.
"""

import argparse

import numpy as np

from earsmith.scoring.paired import LEVEL, paired_difference


def equal_systems(random, speakers):
    """Each clip's errors in B less those in A, its words, and its speaker."""
    speaker = np.repeat(np.arange(speakers), random.integers(5, 40, speakers))
    words, difficulty = random.integers(2, 20, len(speaker)), random.lognormal(-2, 0.5, speakers)
    a, b = (
        random.binomial(
            words, np.minimum(difficulty * random.lognormal(0, 0.3, speakers), 1)[speaker]
        )
        for _ in range(2)
    )
    return b - a, words, speaker


def is_real_by_clips(random, changes):
    sums = random.choice(changes, (1_000, len(changes))).sum(1)
    low, high = np.quantile(sums, [LEVEL / 2, 1 - LEVEL / 2])
    return low > 0 or high < 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    trials, random = parser.parse_args().trials, np.random.default_rng(0)
    print("speakers  earsmith  by clips")
    for speakers in (3, 5, 8, 10, 20, 100):
        ours = theirs = 0
        for _ in range(trials):
            changes, words, speaker = equal_systems(random, speakers)
            ours += paired_difference(changes, words, speaker).p_value <= LEVEL
            theirs += is_real_by_clips(random, changes)
        print(f"{speakers:>8}  {ours / trials:>8.1%}  {theirs / trials:>8.1%}", flush=True)


if __name__ == "__main__":
    main()
