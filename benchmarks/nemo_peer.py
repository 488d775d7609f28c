"""Runs `peers/nemo_conformer.py`, and finds how it is fastest on this machine."""

import json
import tempfile
from itertools import product
from pathlib import Path

import soundfile
from harness import PEERS, WORK, measure, peer_python

from earsmith.console import note
from earsmith.machine.cores import usable_cores
from earsmith.machine.probe import cpu_has_bf16

PRECISIONS = ("32", "bf16-mixed") if cpu_has_bf16() else ("32",)
# What `nemo_search.py` found on the dev split of librispeech-5h.
TUNED = {"layers": 3, "width": 96, "pieces": 48, "batch": 24, "rate": 2e-3}
TUNED |= {"dropout": 0.0, "masks": 2}


def as_wav(corpus):
    """A copy of the corpus as NeMo's recipes have it: WAV files, and manifests with durations.

    NeMo is not charged for making it.
    """
    copy = WORK / f"wav-{corpus.name}"
    if not copy.exists():
        (partial := copy.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        for split in ("train", "dev", "test"):
            lines = (corpus / f"{split}.jsonl").read_text(encoding="utf-8").splitlines()
            with (partial / f"{split}.jsonl").open("w", encoding="utf-8") as manifest:
                for number, clip in enumerate(map(json.loads, lines)):
                    audio, rate = soundfile.read(corpus / clip["audio_filepath"])
                    soundfile.write(partial / (name := f"{split}-{number}.wav"), audio, rate)
                    clip |= {"audio_filepath": name, "duration": len(audio) / rate}
                    print(json.dumps(clip), file=manifest)
        partial.rename(copy)
    return copy


def run_nemo(corpus, ranks=1, **options):
    """The figures that the peer prints, and the seconds of its whole command."""
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"] * (ranks > 1)
    script = [peer_python("nemo"), *torchrun, PEERS / "nemo_conformer.py", as_wav(Path(corpus))]
    flags = [f"--{key}={value}" for key, value in options.items()]
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        done = measure([*script, scratch, *flags])
    return json.loads(done.stdout) | {"seconds": done.seconds}


def fastest_nemo(corpus, **options):
    """The figures of the fastest unscored run, and the `choice` of options that made it so.

    The cores go to the threads of one process, or each to a rank of its own.
    """
    runs, cores = [], usable_cores()
    for ranks, precision in product({1, cores}, PRECISIONS):
        choice = {"ranks": ranks, "threads": cores // ranks, "precision": precision}
        found = run_nemo(corpus, score="nothing", **options | choice)
        note(f"NeMo with {choice}: {found['audio_seconds_a_second']:.0f} audio seconds a second")
        runs.append(found | {"choice": choice})
    return max(runs, key=lambda run: run["audio_seconds_a_second"])
