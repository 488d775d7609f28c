"""How many swapped transcripts `suspects` finds, with a model that was trained on them.

python benchmarks/suspects.py ../shared/data/an4 [TRAIN FLAGS, such as --budget 3m]
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from harness import EARSMITH, WORK, measure

import earsmith


def main(corpus, *flags):
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        (noisy := Path(scratch, "corpus")).mkdir()
        for split in ("test", "dev", "train"):
            rows = list(map(json.loads, Path(corpus, f"{split}.jsonl").read_text().splitlines()))
            for row in rows:
                row["audio_filepath"] = str(Path(corpus, row["audio_filepath"]).resolve())
            chosen = random.Random(0).sample(rows, round(0.03 * len(rows)) * (split == "train"))
            texts, wrong = [row["text"] for row in chosen], set()
            for row, text in zip(chosen, texts[1:] + texts[:1], strict=True):
                wrong |= {row["audio_filepath"]} if text != row["text"] else set()
                row["text"] = text
            (noisy / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        run = Path(scratch, "run")
        measure([*EARSMITH, "train", noisy, "-o", run, "--language", "en", *flags])
        top = {row["path"] for row in earsmith.suspects(run, run / "data", top="5%")}
        kept = {row["path"] for row in earsmith.suspects(run, run / "data")}
    print(
        f"{len(wrong & top)} of {len(wrong & kept)} swapped transcripts are in the top 5%. "
        f"`prepare` had rejected {len(wrong - kept)} more."
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
