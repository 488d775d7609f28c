"""Two ranks of one core each, beside one rank of one core.

python benchmarks/ranks.py ../shared/data/an4

A step has a fixed cost, which a second rank cannot share. So the smallest model is also run with
the batch doubled for two ranks. Each takes its best of three rounds.
"""

import sys

from harness import Row, pace_of, print_table, trained_steps

ROUNDS = 3
# The model, the audio seconds of a step on two ranks and on one, and the budget.
CASES = [
    ("conformer-mini", 150, 150, 30),
    ("conformer-tiny", 32, 32, 12),
    ("conformer-tiny", 64, 32, 12),
]


def pace(corpus, model, ranks, batch, budget):
    settings = {"batch.seconds": batch, "execution.threads": 1, "evaluation.average": 1}
    flags = ["--language", "en", "--model", model, "--budget", budget, "--procs", ranks]
    return pace_of(trained_steps(corpus, *flags, **settings, **{"model.stride": 4})[1])


def main(corpus):
    rows = []
    for model, both, one, budget in CASES:
        rounds = [
            (pace(corpus, model, 2, both, budget), pace(corpus, model, 1, one, budget))
            for _ in range(ROUNDS)
        ]
        paces = map(max, zip(*rounds, strict=True))
        rows.append(Row(f"{model}, steps of {both} s and {one} s", *paces, "higher", ",.0f"))
    print_table("one rank", rows)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
