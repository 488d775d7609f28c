"""Training speed beside an earlier commit's, with the default recogniser and classifier in fp32.

python benchmarks/against_release.py ../shared/data [--rounds 3] [--commit fcaa1a7]

The two take turns, and swap places each round, so that a change in the machine's load falls on
both. Each figure is the median over the rounds. It takes about four minutes on two cores.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from statistics import median

from harness import EARSMITH, WORK, Row, measure, pace_of, print_table, trained_steps

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "fcaa1a7"
# The corpus of each default model, and the steps of one round.
MODELS = {"Conformer": ("an4", 60), "classifier": ("speech-commands-10", 90)}


def git(*words):
    done = subprocess.run(["git", "-C", ROOT, *words], capture_output=True)
    if done.returncode:
        sys.exit(f"error: git {' '.join(words)}: {done.stderr.decode().strip()}")
    return done.stdout


def source_of(commit):
    """The commit's `src`. It is kept, and numba's compiled loops with it."""
    commit = git("rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    source = WORK / f"source-{commit}"
    if not source.exists():
        with tarfile.open(fileobj=io.BytesIO(git("archive", f"{commit}:src"))) as tar:
            tar.extractall(source.with_suffix(".partial"), filter="data")
        source.with_suffix(".partial").rename(source)
    return source


def launcher_of(source):
    """The command that runs the earsmith in `source`, whichever one is installed."""
    env = ["env", f"PYTHONPATH={source}"]
    imported = measure([*env, sys.executable, "-c", "import earsmith; print(earsmith.__file__)"])
    if not Path(imported.stdout.strip()).is_relative_to(source):
        sys.exit(f"error: Python imports {imported.stdout.strip()}, and not the one in {source}.")
    return [*env, *EARSMITH]


def paces_by_version(store, launchers, *, steps, rounds):
    """Audio seconds a second, in each round."""
    paces = {version: [] for version in launchers}
    flags = ["--max-steps", steps, "--device", "cpu"]
    settings = {"execution.precision": "fp32", "execution.tensorboard": False}
    for round_number in range(rounds):
        for version in list(launchers)[:: -1 if round_number % 2 else 1]:
            _, timed = trained_steps(store, *flags, launcher=launchers[version], **settings)
            paces[version].append(pace_of(timed))
    return paces


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds an4 and speech-commands-10")
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="in one round, for both models")
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    launchers = {
        "release": launcher_of(source_of(options.commit)),
        "today": launcher_of(ROOT / "src"),
    }
    rows = []
    for name, (corpus, steps) in MODELS.items():
        with tempfile.TemporaryDirectory(dir=WORK) as store:
            # The release prepares it, because only a later version is sure to open the other's.
            prepare = ["prepare", options.data / corpus, "-o", store, "--language", "en"]
            measure([*launchers["release"], *prepare])
            paces = paces_by_version(
                store, launchers, steps=options.steps or steps, rounds=options.rounds
            )
        ours, theirs = paces["today"], paces["release"]
        ratios = ", ".join(f"{new / old:.2f}" for new, old in zip(ours, theirs, strict=True))
        print(f"{name}: the ratio in each round is {ratios}.")
        what = f"{name}, audio seconds a second"
        rows.append(Row(what, median(ours), median(theirs), "higher", ",.0f"))
    print_table(options.commit, rows)


if __name__ == "__main__":
    main()
