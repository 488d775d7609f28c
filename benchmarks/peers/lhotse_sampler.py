"""Time one epoch of Lhotse's bucketing sampler: `lhotse_sampler.py SAMPLES.npy BATCH_SECONDS`."""

import json
import sys
import time

import numpy as np
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler

lengths = np.load(sys.argv[1]) / 16_000
cuts = CutSet.from_cuts(
    MonoCut(str(at), 0, float(seconds), 0) for at, seconds in enumerate(lengths)
)
started = time.perf_counter()
sampler = DynamicBucketingSampler(
    cuts, max_duration=float(sys.argv[2]), num_buckets=30, shuffle=True
)
batches = [[cut.duration for cut in batch] for batch in sampler]
seconds = time.perf_counter() - started
padded = sum(len(batch) * max(batch) for batch in batches)
print(json.dumps({"seconds": seconds, "padding": padded / lengths.sum() - 1}))
