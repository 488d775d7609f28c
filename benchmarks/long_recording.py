"""An hour of joined test clips, beside the same clips one by one.

python benchmarks/long_recording.py MODEL STORE [TRANSCRIBE FLAGS]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from harness import EARSMITH, WORK, hardware, measure

from earsmith.scoring.rates import count_errors
from earsmith.store.reader import Store


def main(model, store, *flags):
    clips, chance = Store(Path(store)).split("test"), np.random.default_rng(0)
    alone = json.loads(measure([*EARSMITH, "evaluate", model, store, "--json", *flags]).stdout)
    WORK.mkdir(exist_ok=True)
    for minutes, gap_seconds in ((10, 0), (60, 0), (60, 0.5)):
        rounds = max(round(60 * minutes / clips.seconds), 1)
        rows = np.concatenate([chance.permutation(len(clips)) for _ in range(rounds)])
        with tempfile.NamedTemporaryFile(dir=WORK, suffix=".flac") as joined:
            with soundfile.SoundFile(joined.name, "w", 16_000, 1) as file:
                for row in rows:
                    file.write(np.pad(clips.audio(row), (0, int(16_000 * gap_seconds))))
            done = measure([*EARSMITH, "transcribe", model, joined.name, *flags])
        reference = " ".join(clips.cell("text", row) for row in rows)
        counts = count_errors(reference, clips.store.normaliser(done.stdout))
        print(
            f"{rounds * clips.seconds / 60:.0f} minutes, {gap_seconds:g} s between clips: "
            f"WER {counts.wer:.1%} and CER {counts.cer:.1%}, "
            f"one by one {alone['wer']:.1%} and {alone['cer']:.1%}; "
            f"{done.seconds:.0f} s, peak {done.peak_bytes / 1e6:,.0f} MB."
        )
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
