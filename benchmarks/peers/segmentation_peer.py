"""ctc-segmentation on saved scores, which repeat to fill the length. Prints its seconds.

python segmentation_peer.py SCORES.npy JOB.json
"""

import json
import sys
import time
from pathlib import Path

import ctc_segmentation as peer
import numpy as np

job = json.loads(Path(sys.argv[2]).read_text())
scores = np.load(sys.argv[1])
scores = np.resize(scores, (round(job["seconds"] / job["frame_seconds"]), scores.shape[1]))
started = time.perf_counter()
# Free blanks are its way to pass over speech that the text lacks.
config = peer.CtcSegmentationParameters(
    char_list=job["tokens"], index_duration=job["frame_seconds"], blank_transition_cost_zero=True
)
truth, starts = peer.prepare_token_list(config, list(map(np.array, job["ids"])))
timings, probabilities, _ = peer.ctc_segmentation(config, scores, truth)
peer.determine_utterance_segments(config, starts, probabilities, timings, job["lines"])
print(json.dumps({"seconds": time.perf_counter() - started}))
