"""Damage earsmith's files and kill its commands at random, and count silent differences.

    python benchmarks/faults.py CORPUS

CORPUS is a small corpus of real speech, such as AN4. After each damage, every command that reads
the file must give its undamaged result or refuse. After the kills, the same command must end with
the result of one that was never killed, and a run must have taken each step once.
"""

import argparse
import io
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr
from pathlib import Path

import soundfile

import earsmith
from earsmith.store.reader import Store

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from damage import CRASHED, SETTINGS, SILENT, WAYS, Workspace, checksums_in
from support import digest_of, index_of, steps_of

KILLED_STEPS = 60
# Each child starts with these imported, so that a kill meets work and not imports.
_PRELOADED = [
    "torch._dynamo",
    "onnxscript",
    "earsmith.training.run_job",
    "earsmith.commands.export",
]


def damage_trials(space, count, seed):
    """The number of reads with each verdict."""
    chance, kinds, verdicts = random.Random(seed), list(space.files().values()), Counter()
    done = 0
    while done < count:
        file, way = chance.choice(kinds[done % len(kinds)]), chance.choice(WAYS)
        outcomes = space.trial(file, way, chance)
        done += bool(outcomes)
        for outcome in outcomes:
            verdicts[outcome.verdict] += 1
            if outcome.verdict in (SILENT, CRASHED):
                print(*outcome, file=sys.stderr)
    print(f"{done:,} damages to {len(kinds)} kinds of file, and {verdicts.total():,} reads:")
    for verdict in dict.fromkeys([*verdicts, SILENT, CRASHED]):
        print(f"{verdicts[verdict]:>8,}  {verdict}", flush=True)
    return verdicts[SILENT] + verdicts[CRASHED]


def _quietly(command, arguments, options):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    getattr(earsmith, command)(*arguments, **options)


class Victim:
    """A command that writes `output`. `result` tells what it left there."""

    def __init__(self, command, arguments, options, output, result, *, over=None):
        """`over` is a folder that is at `output` beforehand, and must stay whole until replaced."""
        self.command, self._call = command, (command, arguments, options)
        self._output, self._result, self._over = output, result, over
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        for _ in range(2):  # The first also starts the server that children are forked from.
            self._reset()
            started = time.monotonic()
            self._run(None)
        self._seconds, self._expected = time.monotonic() - started, result(output)

    def _reset(self):
        shutil.rmtree(self._output, ignore_errors=True)
        if self._over:
            shutil.copytree(self._over, self._output)

    def _run(self, seconds):
        """The exit status, which is negative if it was killed."""
        child = self._context.Process(target=_quietly, args=self._call)
        child.start()
        child.join(seconds)
        child.kill()
        child.join()
        return child.exitcode

    def attempt(self, chance, most_kills):
        """Kill it until it gets to its end. Returns the number of kills, and what went wrong."""
        self._reset()
        kills, faults, saved = 0, [], 0
        allowed = [self._expected, self._result(self._over)] if self._over else None
        while (status := self._run(self._delay(chance) if kills < most_kills else None)) < 0:
            kills += 1
            if allowed and self._checked_result() not in allowed:
                faults.append("it left neither the old nor the new")
            steps = [int(path.stem[5:]) for path in self._output.glob("checkpoints/step-*")]
            if max(steps, default=0) < saved:
                faults.append(f"the checkpoint of step {saved} was lost")
            saved = max(steps, default=0)
        if status or self._checked_result() != self._expected:
            faults.append(f"it ended with status {status} and {str(self._checked_result())[:500]}")
        left = [*self._output.rglob("*.partial"), *self._output.parent.glob("*.partial")]
        return kills, faults + [f"it left {path}" for path in left]

    def _delay(self, chance):
        """Most commands write at their end, so that gets half of the kills."""
        return self._seconds * chance.uniform(chance.choice([0, 0.8]), 1)

    def _checked_result(self):
        try:
            with redirect_stderr(io.StringIO()):
                if self.command != "transcribe":
                    earsmith.verify(self._output)
                return self._result(self._output)
        except (earsmith.UserError, OSError) as error:
            return str(error)


def kill_trials(space, corpus, start, recordings, count, seed):
    space.restore()
    live, output = space.root, space.root.parent / "killed" / "output"

    def of_run(run):
        return digest_of(run), [(line["step"], line["loss"]) for line in steps_of(run)]

    def of_model(folder):
        return earsmith.transcribe(folder, recordings), sorted(checksums_in(folder, "*"))

    training = {"init": start, "max_steps": KILLED_STEPS, "settings": SETTINGS}
    shares = {
        Victim("train", (space.store, output), training, output, of_run): 0.5,
        Victim("prepare", (corpus, output), {"language": "en"}, output, index_of): 0.15,
        Victim(
            "transcribe",
            (live / "export", recordings),
            {"output": output},
            output,
            lambda folder: checksums_in(folder, "[!.]*"),
        ): 0.1,
        Victim(
            "publish", (start, output), {"licence": "mit"}, output, of_model, over=live / "export"
        ): 0.2,
        Victim("export", (start, output), {}, output, of_model, over=live / "export"): 0.05,
    }
    chance, wrong = random.Random(seed), 0
    for victim, share in shares.items():
        kills, faults = 0, []
        while (left := round(share * count) - kills) > 0:
            more, found = victim.attempt(chance, min(left, 5))
            kills, faults = kills + more, faults + found
        print(f"{kills:>8,}  kills of {victim.command}: {len(faults)} faults", *faults, flush=True)
        wrong += len(faults)
    return wrong


def few_clips(store, folder):
    """A corpus of a few of the store's clips, so that each trial is quick."""
    for split, count in (("train", 40), ("dev", 20), ("test", 8)):
        clips = Store(store).split(split)
        (folder / split).mkdir(parents=True)
        for clip in range(min(count, len(clips))):
            soundfile.write(folder / split / f"{clip}.flac", clips.audio(clip), 16_000)
            (folder / split / f"{clip}.txt").write_text(clips.cell("raw_text", clip))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--damages", type=int, default=1_000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="earsmith-") as name:
        root, start = Path(name), Path(name) / "start"
        settings = {key: value for key, value in SETTINGS.items() if "every" not in key}
        earsmith.train(
            given.corpus, start, language="en", max_steps=1_200, lr=5e-3, settings=settings
        )
        corpus = few_clips(start / "data", root / "few")
        recordings = sorted(corpus.glob("test/*.flac"))
        space = Workspace(root, corpus, start, recordings)
        wrong = damage_trials(space, given.damages, given.seed) if given.damages else 0
        if given.kills:
            wrong += kill_trials(space, corpus, start, recordings, given.kills, given.seed)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
