"""How long the quick commands take: the median of 11 calls.

python benchmarks/startup.py RUN
"""

import statistics
import sys

from harness import EARSMITH, hardware, measure


def main(run):
    for words in (["--help"], ["status", run]):
        seconds = statistics.median(measure([*EARSMITH, *words]).seconds for _ in range(11))
        print(f"earsmith {words[0]}: {seconds:.2f} s")
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
