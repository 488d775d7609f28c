"""One shuffled, bucketed pass over a Shar export with log-mel features, on one core.

python lhotse_loader.py SHAR BATCH_SECONDS
"""

import json
import sys
import time

import lhotse
import torch
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, OnTheFlyFeatures

if __name__ == "__main__":
    torch.set_num_threads(1)
    lhotse.set_current_audio_backend("LibsndfileBackend")
    cuts = lhotse.CutSet.from_shar(in_dir=sys.argv[1], shuffle_shards=True)
    features = OnTheFlyFeatures(lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80)))
    dataset, frames = K2SpeechRecognitionDataset(input_strategy=features), 0
    sampler = DynamicBucketingSampler(cuts, max_duration=float(sys.argv[2]), shuffle=True)
    started = time.perf_counter()
    for batch in sampler:
        frames += int(dataset[batch]["supervisions"]["num_frames"].sum())
    print(json.dumps({"audio_seconds_a_second": frames / 100 / (time.perf_counter() - started)}))
