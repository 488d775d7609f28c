"""Fine-tuning a Transformers model in a bare loop, which needs no further package.

It has none of `Trainer`'s overhead: batches are sorted by length and are on the device beforehand.
"""

import time

import numpy as np
import torch
import transformers
from peers.hf_trainer import REGULARISATION
from torch.nn.utils.rnn import pad_sequence


def batches_of(pairs, seconds, device):
    pairs, batches = sorted(pairs, key=lambda pair: -len(pair[0])), []
    while pairs:
        count = max(int(seconds * 16_000 / len(pairs[0][0])), 1)
        some, pairs = pairs[:count], pairs[count:]
        audio = [torch.from_numpy((clip - clip.mean()) / clip.std()) for clip, _ in some]
        batch = {
            "input_values": pad_sequence(audio, True),
            "labels": pad_sequence([torch.tensor(tokens) for _, tokens in some], True, -100),
        }
        own = sum(map(len, audio)) / 16_000
        batches.append(({key: value.to(device) for key, value in batch.items()}, own))
    return [batches[at] for at in np.random.default_rng(0).permutation(len(batches))]


def timed(model, batches, steps, device):
    optimizer, marks = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), []
    on_gpu = device == "cuda"
    dtype = torch.float16 if on_gpu and not torch.cuda.is_bf16_supported(False) else torch.bfloat16
    for step in range(steps + 1):
        batch, seconds = batches[step % len(batches)]
        with torch.autocast(device, dtype, on_gpu):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        marks.append((time.perf_counter(), seconds))
    marks = marks[steps // 3 :]
    return sum(seconds for _, seconds in marks[1:]) / (marks[-1][0] - marks[0][0])


def pace(name, pairs, outputs, batch_seconds, steps, device):
    """Audio seconds a second. Layers are recomputed only if memory runs out without that."""
    model = transformers.AutoModelForCTC.from_pretrained(name, vocab_size=outputs, **REGULARISATION)
    model.freeze_feature_encoder()
    batches = batches_of(pairs, batch_seconds, device)
    try:
        return timed(model.to(device).train(), batches, steps, device)
    except torch.OutOfMemoryError:
        model.zero_grad()
        model.gradient_checkpointing_enable()
    return timed(model, batches, steps, device)
