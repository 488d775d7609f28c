"""What the checksums cost: reading a store's clips on one core, with them and without.

python benchmarks/checking.py ../shared/data/common-voice/de

Each clip is read both ways in turn, so that both meet the same caches and the same load. `reading`
is the read and the decoding alone. `loading` adds log-mel features, as loading.py does.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import earsmith
from earsmith.checksums import file_checksum
from earsmith.store.reader import Store

ROUNDS, MOST_CLIPS = 9, 1_000


def least_seconds(work, stores, clips):
    """For each store, the sum over the clips of each one's least CPU time."""
    seconds = np.zeros((len(stores), clips, ROUNDS))
    for turn in range(ROUNDS):
        for first in range(len(stores)):
            for row in range(clips):
                # Neither way follows the other on one clip, whose bytes would be in the cache.
                way = (first + row) % len(stores)
                started = time.thread_time()
                work(stores[way], row)
                seconds[way, row, turn] = time.thread_time() - started
    return seconds.min(2).sum(1)


def main(corpus):
    torch.set_num_threads(1)
    features = earsmith.LogMel(80)

    def load(store, row):
        audio = torch.from_numpy(store.audio(row))
        features(audio[None], torch.tensor([len(audio)]), None)

    for storage in ("wav", "flac", "compact"):
        with tempfile.TemporaryDirectory() as scratch:
            earsmith.prepare(corpus, scratch, storage=storage, limit=MOST_CLIPS)
            checked, unchecked = Store(Path(scratch)), Store(Path(scratch))
            unchecked._clip_checksums = None
            for name, work in (("reading", Store.audio), ("loading", load)):
                ours, without = least_seconds(work, [checked, unchecked], len(checked.all))
                pace = checked.all.seconds / ours
                print(f"{storage}, {name}: {pace:,.0f} audio s/s; {ours / without - 1:+.1%} time")
            started = time.thread_time()
            file_checksum(shard := Path(scratch, "audio-00000.tar"))
            pace = shard.stat().st_size / (time.thread_time() - started) / 1e9
            print(f"{storage}, hashing a cached file, as for the index: {pace:.1f} GB/s")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
