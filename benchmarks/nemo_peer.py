"""Runs `peers/nemo_conformer.py`, and finds the precision at which it is fastest here."""

import json
import tempfile

from harness import PEERS, WORK, measure, peer_python

from earsmith.console import note
from earsmith.machine.probe import cpu_has_bf16

PRECISIONS = ("32", "bf16-mixed") if cpu_has_bf16() else ("32",)


def run_nemo(corpus, *switches, **options):
    """The figures that the peer prints, and the seconds of its whole command."""
    script = [peer_python("nemo"), PEERS / "nemo_conformer.py"]
    flags = [f"--{key}={value}" for key, value in options.items()]
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        done = measure([*script, corpus, scratch, *switches, *flags])
    return json.loads(done.stdout) | {"seconds": done.seconds}


def fastest_nemo(corpus, **options):
    """The figures and the precision of the fastest unscored run, of one in each precision."""
    runs = []
    for precision in PRECISIONS:
        found = run_nemo(corpus, "--pace-only", precision=precision, **options)
        pace = found["audio_seconds_a_second"]
        note(f"NeMo at precision {precision}: {pace:.0f} audio seconds a second")
        runs.append(found | {"precision": precision})
    return max(runs, key=lambda run: run["audio_seconds_a_second"])
