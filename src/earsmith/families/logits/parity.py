"""Checking an export against the network that it came from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.audio.probe import voice_like
from earsmith.errors import UserError
from earsmith.families.logits.recogniser import Backend, Scores
from earsmith.families.recogniser import Audio
from earsmith.models.network import Network

# Batches, as lengths in seconds. They differ from the one that the graph was traced with.
CASES = ((0.3,), (1.01,), (17.0, 0.3, 1.01), (0.01,))
TOLERANCE = 5e-3


def check_parity(original: Backend, score: Callable[[Sequence[Audio]], list[Scores]]) -> float:
    """Return the largest difference in any probability, or refuse an export that differs."""
    worst = 0.0
    for case in CASES:
        clips = [voice_like(seconds, seed) for seed, seconds in enumerate(case)]
        for seconds, clip, exported in zip(case, clips, score(clips), strict=True):
            expected = original.scores([clip])[0]
            is_comparable = expected.shape == exported.shape and np.isfinite(exported).all()
            gap = (
                float(np.abs(np.exp(expected) - np.exp(exported)).max())
                if is_comparable
                else np.inf
            )
            if not gap <= TOLERANCE:
                raise UserError(
                    f"The export is not kept: on a clip of {seconds:g} s in a batch of "
                    f"{len(case)}, its probabilities differ from PyTorch's by {gap:.2g}. If the "
                    "network is your own, see docs/own-network.md. Otherwise, please report it."
                )
            worst = max(worst, gap)
    return worst


@torch.no_grad()
def stock_logits(
    model: Any, extractor: Any, network: Network, clips: Sequence[Audio], **more: Tensor
) -> list[Tensor]:
    """What a model of Transformers gives for each clip alone, less any frame of padding."""
    found = []
    for clip in clips:
        whole = np.pad(clip, (0, max(network.least_samples - len(clip), 0)))
        inputs = extractor(whole, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        frames = int(network.frames(torch.tensor(len(whole))))
        found.append(model(**inputs, **more).logits[0, :frames])
    return found
