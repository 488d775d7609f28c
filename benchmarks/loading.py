"""Loading with log-mel features on one core, beside Lhotse; and training while reads are slow.

../shared/tools/grow-common-voice ../shared/data/common-voice/de /tmp/cv-4k 4000
python benchmarks/loading.py /tmp/cv-4k

Lhotse reads its usual Shar export, FLAC at 16 kHz, in both comparisons. It keeps nothing, so each
of its epochs is like the first. earsmith is timed over its first epoch, and over ten with that one.
Each takes its best of three rounds.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import chain, product
from pathlib import Path

import numpy as np
import torch
from harness import PEERS, WORK, Row, measure, pace_of, peer_python, print_table, trained_steps

import earsmith
from earsmith.families.building import build_model
from earsmith.families.ctc import FAMILY
from earsmith.families.model import pad_clips
from earsmith.launch.topology import RankInfo
from earsmith.parallel.process_group import ProcessGroup
from earsmith.runs.folder import Run
from earsmith.settings.run import Settings
from earsmith.store.reader import Store
from earsmith.text.vocabulary import characters_of
from earsmith.training.hardware import training_process
from earsmith.training.loader import Loader
from earsmith.training.plan_run import RunPlan

BATCH_SECONDS, ROUNDS, EPOCHS = 60, 3, 10
SLOW_READS = (
    "import os, time; read = os.pread; os.pread = lambda *a: time.sleep(0.01) or read(*a);"
    "from earsmith.cli import main; main()"
)


@contextmanager
def one_core():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def loading_paces(store):
    """Over the first epoch, and over all."""
    clips, features, seconds = Store(store).all, earsmith.LogMel(80), 0.0
    settings = Settings(batch={"seconds": BATCH_SECONDS}, augment={"speed": 0})
    plan = RunPlan(
        run=Run(WORK),
        settings=settings,
        family=FAMILY,
        tokenizer=characters_of(clips.column("text")),
        train=clips,
        joinable=np.zeros(len(clips), bool),
        dev=clips,
    )
    model, group = build_model("conformer", {}, FAMILY, plan.tokenizer), ProcessGroup(RankInfo())
    started, paces = time.perf_counter(), {}
    with training_process(1), closing(Loader(plan, model, group, epoch=0, step=0)) as loader:
        while (batch := next(loader)).position.epoch < EPOCHS:
            audio = pad_clips(batch.audio, group.device)
            features(audio, torch.from_numpy(batch.share.samples), None)
            seconds += batch.share.seconds
            paces[batch.position.epoch] = seconds / (time.perf_counter() - started)
    return paces[0], paces[EPOCHS - 1]


def lhotse_pace(python, shar):
    done = measure([python, PEERS / "lhotse_loader.py", shar, BATCH_SECONDS])
    return json.loads(done.stdout)["audio_seconds_a_second"]


def main(corpus):
    python, rows = peer_python("loaders"), []
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        shar, stores = Path(scratch, "shar"), {}
        measure([python, PEERS / "prepare_peer.py", "lhotse", corpus, shar, 2])
        for name, storage in (("mp3", "compact"), ("FLAC", "flac")):
            earsmith.prepare(corpus, stores.setdefault(name, Path(scratch, name)), storage=storage)
        with one_core():
            rounds = [
                [lhotse_pace(python, shar), *chain(*map(loading_paces, stores.values()))]
                for _ in range(ROUNDS)
            ]
        theirs, *ours = map(max, zip(*rounds, strict=True))
        for (name, epochs), pace in zip(product(stores, (1, EPOCHS)), ours, strict=True):
            what = f"audio seconds a second, from {name}, over {epochs} epoch(s)"
            rows.append(Row(what, pace, theirs, "higher", ",.0f"))
        print_table("Lhotse", rows)
        for name, program in (
            ("no delay", ["-m", "earsmith"]),
            ("10 ms a read", ["-c", SLOW_READS]),
        ):
            flags = ["--model", "conformer-tiny", "--budget", "15s"]
            _, steps = trained_steps(stores["mp3"], *flags, launcher=[sys.executable, *program])
            waited, whole = (
                sum(step[key] for step in steps) for key in ("wait_seconds", "seconds")
            )
            print(f"{name}: {pace_of(steps):,.0f} audio s/s; the model waits {waited / whole:.1%}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
