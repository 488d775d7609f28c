"""`prepare` beside one `datasets.map` pass and Lhotse's Shar export, and on a larger corpus.

../shared/tools/grow-common-voice ../shared/data/common-voice/de /tmp/cv-10k 10000
../shared/tools/grow-common-voice ../shared/data/common-voice/de /tmp/cv-100k 100000
python benchmarks/prepare.py /tmp/cv-10k [--larger /tmp/cv-100k]
"""

import argparse
import os
import tempfile
from pathlib import Path

from harness import EARSMITH, PEERS, WORK, Row, measure, peer_python, print_table

from earsmith.machine.cores import usable_cores

NAMES = ("datasets", "lhotse")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def figures(corpus, peer=None):
    """Seconds, peak megabytes, and the output's size as a multiple of the corpus's."""
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        output = Path(scratch) / "output"
        command = [*EARSMITH, "prepare", corpus, "-o", output]
        if peer:
            command = [
                peer_python("loaders"),
                PEERS / "prepare_peer.py",
                peer,
                corpus,
                output,
                usable_cores(),
            ]
        os.sync()  # Nobody pays for the writes of the one before.
        done = measure(command, env=ONE_THREAD if peer else None)
        return done.seconds, done.peak_bytes / 1e6, megabytes(output) / megabytes(corpus)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--larger", type=Path)
    options = parser.parse_args()
    peer_python("loaders")
    # The better of two rounds counts: whoever is first reads the corpus into the page cache.
    rounds = [[figures(options.corpus, peer) for peer in (None, *NAMES)] for _ in range(2)]
    ours, *peers = map(min, *rounds)
    for peer, theirs in zip(NAMES, peers, strict=True):
        names = (("seconds", ".1f"), ("peak MB", ",.0f"), ("size over the download's", ".2f"))
        both = zip(names, ours, theirs, strict=True)
        print_table(peer, [Row(name, a, b, "lower", form) for (name, form), a, b in both])
    if options.larger:
        seconds, peak, _ = figures(options.larger)
        growth = megabytes(options.larger) / megabytes(options.corpus)
        print(
            f"{growth:.1f} times the audio: {seconds / ours[0]:.1f} times as long, peak "
            f"{peak:,.0f} MB."
        )


if __name__ == "__main__":
    main()
