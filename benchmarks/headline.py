"""The headline figures, all on one machine: error against time with three seeds, and the paces.

python benchmarks/headline.py ../shared/data -o FOLDER [--seeds 3] [--hours 24] [--only TEXT]

It writes `headline.md` and `error-by-time.svg`. On two cores a seed takes two and a quarter hours.
Each result is kept in FOLDER, and the same command continues. earsmith always has default settings.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from against_release import RELEASE, launcher_of, source_of
from harness import EARSMITH, WORK, hardware, measure, peer_python
from headline_report import write_report
from nemo_peer import TUNED, fastest_nemo, run_nemo

from earsmith.console import note
from earsmith.runs.metrics import read_metrics

TEACHER = "openai/whisper-base"
PROBE_SECONDS = 15


class Entry(NamedTuple):
    corpus: str
    who: str
    minutes: int


ENTRIES = [
    Entry("librispeech-5h", "earsmith", 5),
    Entry("librispeech-5h", "NeMo", 30),
    Entry("librispeech-5h", "earsmith", 30),
    Entry("librispeech-5h", "earsmith --teacher", 30),
    Entry("an4", "earsmith", 10),
    Entry("an4", RELEASE, 10),
    Entry("speech-commands-10", "earsmith", 3),
    Entry("speech-commands-10", RELEASE, 3),
]
# The script of each pace, its corpus, and about how many minutes it takes.
PACES = [
    ("conformer.py", "an4", 10),
    ("fine_tuning.py", "common-voice/de", 5),
    ("loading.py", "common-voice/fa", 5),
    ("ranks.py", "common-voice/fa", 7),
]


def train_earsmith(corpus, entry, seed):
    launcher = launcher_of(source_of(RELEASE)) if entry.who == RELEASE else EARSMITH
    flags = ["--language", "en", "--budget", f"{entry.minutes}m", "--seed", seed]
    flags += ["--teacher", TEACHER] * entry.who.endswith("--teacher")
    with tempfile.TemporaryDirectory(dir=WORK) as run:
        seconds = measure([*launcher, "train", corpus, "-o", run, *flags]).seconds
        scores = json.loads(measure([*launcher, "evaluate", run, corpus, "--json"]).stdout)
        curve, elapsed = [], 0.0
        for line in read_metrics(Path(run, "metrics.jsonl")):
            elapsed = line.get("elapsed_seconds", elapsed)
            if "dev_cer" in line:
                curve.append((elapsed, line["dev_cer"]))
    rates = {key: scores[key] for key in ("cer", "wer", "accuracy") if key in scores}
    return rates | {"seconds": seconds, "curve": curve}


def train_nemo(corpus, entry, seed):
    choice = fastest_nemo(corpus, seconds=PROBE_SECONDS, **TUNED)["choice"]
    return run_nemo(corpus, seconds=60 * entry.minutes, seed=seed, **TUNED, **choice) | choice


def jobs(data, seeds):
    """The name of each, its minutes, and the call that measures it."""
    # A seed is finished before the next begins, so that the machine's drift falls on all entries.
    for seed in range(seeds):
        for entry in ENTRIES:
            train = train_nemo if entry.who == "NeMo" else train_earsmith

            def trained(train=train, entry=entry, seed=seed):
                return entry._asdict() | train(data / entry.corpus, entry, seed)

            yield " ".join(map(str, [*entry, seed])), entry.minutes, trained
    for script, corpus, minutes in PACES:

        def paced(script=script, corpus=corpus):
            done = measure([sys.executable, Path(__file__).with_name(script), data / corpus])
            return {"command": f"{script} DATA/{corpus}", "printed": done.stdout}

        yield script, minutes, paced


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hours", type=float, default=24, help="skip what would end later")
    parser.add_argument("--only", default="", help="run the jobs whose names have this text")
    options = parser.parse_args()
    peer_python("nemo")  # A failed install should show before the long runs.
    options.output.mkdir(parents=True, exist_ok=True)
    file, deadline = options.output / "results.json", time.monotonic() + 3600 * options.hours
    kept = json.loads(file.read_text()) if file.exists() else {"hardware": hardware(), "jobs": {}}
    if kept["hardware"] != hardware():
        sys.exit(
            f"error: {file} is from another machine: {kept['hardware']}. Give -o a new folder."
        )
    for name, minutes, measured in jobs(options.data, options.seeds):
        is_wanted = options.only in name and name not in kept["jobs"]
        if is_wanted and time.monotonic() + 60 * minutes < deadline:
            note(f"\n== {name}")
            kept["jobs"][name] = measured()
            file.write_text(json.dumps(kept, indent=1))
    print(write_report(list(kept["jobs"].values()), ENTRIES, options.output))


if __name__ == "__main__":
    main()
