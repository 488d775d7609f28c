"""AN4 from raw corpus to test WER, beside NeMo's Conformer-CTC: for as long, and in a third of it.

python benchmarks/an4.py ../shared/data/an4 [--minutes 10] [--seed 0] [--keep FOLDER]

On a CPU with bf16, NeMo first runs briefly in fp32 and in bf16, and then trains in the faster.
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import EARSMITH, WORK, Row, measure, peer_python, print_table
from nemo_peer import PRECISIONS, fastest_nemo, run_nemo

from earsmith.machine.cores import usable_cores
from earsmith.runs.model import ModelHeader

# NeMo's clock starts at its first batch. Ours also counts preparing, imports and the report.
OWN_SET_UP_SECONDS = 25
# A little larger than earsmith's default model.
PEER = {"parameters": 1_100_000, "layers": 3, "heads": 4, "kernel": 15, "pieces": 256}
PROBE_SECONDS = 45


def ours(options, run, budget):
    flags = ["--language", "en", "--budget", budget, "--json"]
    done = measure([*EARSMITH, "train", options.corpus, "-o", run, "--seed", options.seed, *flags])
    scores = json.loads(measure([*EARSMITH, "evaluate", run, options.corpus, "--json"]).stdout)
    found, header = json.loads(done.stdout) | scores, ModelHeader.read(run / "model")
    pace = found["audio_seconds"] / found["elapsed_seconds"]
    more = {
        "seconds": done.seconds,
        "parameters": header.parameters,
        "audio_seconds_a_second": pace,
    }
    return found | more


def theirs(corpus, seconds, same):
    precision = PRECISIONS[0]
    if len(PRECISIONS) > 1:
        precision = fastest_nemo(corpus, seconds=PROBE_SECONDS, **same)["precision"]
    return run_nemo(corpus, seconds=seconds, precision=precision, **same)


def compare(own, peer):
    lines = [
        ("parameters", "parameters", None, ","),
        ("whole command, seconds", "seconds", "lower", ".0f"),
        ("audio seconds a second", "audio_seconds_a_second", "higher", ",.0f"),
        ("dev WER", "dev_wer", "lower", ".1%"),
        ("test WER", "wer", "lower", ".1%"),
    ]
    print_table("NeMo", [Row(what, own[key], peer[key], *rest) for what, key, *rest in lines])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep earsmith's runs")
    options = parser.parse_args()
    peer_python("nemo")  # A failed install should show before the long runs.
    seconds = options.minutes * 60
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        runs = options.keep or Path(scratch)
        whole = ours(options, runs / "whole", seconds)
        third = ours(options, runs / "third", seconds / 3 - OWN_SET_UP_SECONDS)
    same = PEER | {"threads": usable_cores(), "seed": options.seed}
    peer = theirs(options.corpus, seconds, same)
    for own in (whole, third):
        compare(own, peer)


if __name__ == "__main__":
    main()
