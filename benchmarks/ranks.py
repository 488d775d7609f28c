"""Two ranks of one core each, beside one rank of one core, with default settings.

python benchmarks/ranks.py ../shared/data/common-voice/fa

Both train with the recipe that a run of ten minutes gets, and pause after a part of it. The first
epoch, which decodes the audio, is not timed. They take turns, and the median of the rounds counts.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import WORK, Row, pace_of, print_table

import earsmith
from earsmith.runs.metrics import read_metrics

ROUNDS, BUDGET, JOB = 3, "10m", "60s"


def pace(store, run, ranks):
    settings = {"execution.threads": 1, "evaluation.every_steps": 10**9}
    earsmith.train(store, run, budget=BUDGET, time_limit=JOB, procs=ranks, settings=settings)
    steps = [line for line in read_metrics(run / "metrics.jsonl") if line.get("epoch", 0) > 1]
    shutil.rmtree(run)
    if not steps:
        sys.exit(f"error: an epoch takes longer than {JOB}. Name a smaller corpus.")
    return pace_of(steps)


def main(corpus):
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        earsmith.prepare(corpus, store := Path(scratch, "store"), language="en")
        run = Path(scratch, "run")
        rounds = [(pace(store, run, 2), pace(store, run, 1)) for _ in range(ROUNDS)]
    print(f"The ratio in each round is {', '.join(f'{two / one:.2f}' for two, one in rounds)}.\n")
    paces = map(median, zip(*rounds, strict=True))
    print_table("one rank", [Row("audio seconds a second", *paces, "higher", ",.0f")])


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
