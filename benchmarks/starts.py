"""What each start gives on a corpus within a budget, with default settings.

python benchmarks/starts.py ../shared/data/speechocean 30m auto nvidia/parakeet-ctc-0.6b:head

A start is a model, and perhaps a way to tune it. With --published, a model that can transcribe is
also scored on test before tuning. The runs stay in benchmarks/.work/starts.
"""

import argparse
import json
import re
from contextlib import suppress
from pathlib import Path

from harness import EARSMITH, WORK, hardware, measure

import earsmith
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run


def rates(result, pattern="{}"):
    return " / ".join(f"{result[pattern.format(name)]:.1%}" for name in ("wer", "cer"))


def row(corpus, budget, start, scores_published):
    model, _, tune = start.partition(":")
    run = WORK / "starts" / re.sub(r"\W+", "-", f"{Path(corpus).name} {budget} {start}")
    flags = ["--model", model, "--budget", budget, "--json", *["--tune", tune] * bool(tune)]
    trained = measure([*EARSMITH, "train", corpus, "-o", run, *flags])
    result, chosen, published = json.loads(trained.stdout), read_settings(Run(run)).model, ""
    if scores_published:
        with suppress(earsmith.UserError):  # It has no head.
            published = rates(earsmith.evaluate(chosen.name, corpus))
    return [
        f"{chosen.name}, {chosen.tune}",
        f"{result['epochs_done']:.1f}",
        f"{trained.seconds / 60:.1f}",
        f"{trained.peak_bytes / 1e9:.1f}",
        rates(result, "dev_{}_before"),
        rates(result, "dev_{}"),
        published,
        rates(earsmith.evaluate(run, corpus)),
    ]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("budget")
    parser.add_argument("starts", nargs="+")
    parser.add_argument("--published", action="store_true")
    given = parser.parse_args()
    print("| start | epochs | minutes | peak GB | dev before | dev | test before | test |")
    print("| --- |" + " ---: |" * 7)
    for start in given.starts:
        cells = row(given.corpus, given.budget, start, given.published)
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nRates are WER / CER. Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
