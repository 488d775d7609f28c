"""Fine-tuning wav2vec2-base beside Transformers' `Trainer`: same weights, batch and regularisation.

python benchmarks/fine_tuning.py ../shared/data/common-voice/de

Each takes one pass over the training clips, as one process on all cores, in the same precision.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import PEERS, WORK, Row, measure, pace_of, peer_python, print_table, trained_steps

import earsmith
from earsmith.machine.probe import cpu_has_bf16
from earsmith.store.reader import Store
from earsmith.text.vocabulary import characters_of

BASE, BATCH_CLIPS = "facebook/wav2vec2-base-960h", 4


def main(corpus):
    python = peer_python("trainer")
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        earsmith.prepare(corpus, store := Path(scratch, "store"))
        clips = Store(store).split("train")
        letters, count = characters_of(clips.column("text")), len(clips) // BATCH_CLIPS
        # A step holds at most this, in an even number of clips: on average what the peer's holds.
        settings = {"batch.seconds": 1.25 * clips.seconds / count, "evaluation.average": 1}
        _, steps = trained_steps(store, "--model", BASE, "--epochs", 1, **settings)
        pairs = (
            (clips.audio(at), letters.encode(clips.cell("text", at))) for at in range(len(clips))
        )
        np.savez(saved := Path(scratch, "clips.npz"), *(array for pair in pairs for array in pair))
        flags = [BASE, saved, BATCH_CLIPS, count, "bf16" if cpu_has_bf16() else "fp32"]
        theirs = json.loads(measure([python, PEERS / "hf_trainer.py", *flags]).stdout)
    paces = pace_of(steps), theirs["audio_seconds_a_second"]
    batches = np.mean([step["audio_seconds"] for step in steps]), clips.seconds / count
    rows = [
        Row("audio seconds a step", *batches, None),
        Row("audio seconds a second", *paces, "higher", ".2f"),
    ]
    print_table("Trainer", rows)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
