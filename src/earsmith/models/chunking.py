"""Dynamic chunk training: a frame sees its own chunk, and a little of what came before it.

Each training step draws a chunk length, or none, so one model serves any latency and whole clips.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.planning.randomness import uniform

LEFT_SECONDS = 2.56
# A step's chunks are between these lengths, evenly in the logarithm.
SHORTEST_SECONDS, LONGEST_SECONDS = 0.16, 2.0
WHOLE_SHARE = 0.25
# Layerdrop's keys count up from 0, with the same seed.
_KEYS = np.array([-1, -2])


class Chunking(NamedTuple):
    frames: int
    left_frames: int
    """How many frames before its chunk a frame sees."""

    @classmethod
    def drawn(cls, step_seed: int, frame_samples: int) -> "Chunking | None":
        """None for a step in which attention sees whole clips."""
        whole, length = uniform(step_seed, _KEYS).tolist()
        seconds = SHORTEST_SECONDS * (LONGEST_SECONDS / SHORTEST_SECONDS) ** length
        frames = round(seconds * SAMPLE_RATE / frame_samples)
        return None if whole < WHOLE_SHARE else cls(frames, left_frames(frame_samples))


def left_frames(frame_samples: int) -> int:
    return round(LEFT_SECONDS * SAMPLE_RATE / frame_samples)


def visible_frames(valid: Tensor, chunking: Chunking | None) -> Tensor:
    """From (clips, count) to (clips, count or 1, count): whether a query may see a key."""
    if chunking is None:
        return valid[:, None]
    at = torch.arange(valid.shape[1], device=valid.device)
    starts = (at - at % chunking.frames)[:, None]
    is_near = (at >= starts - chunking.left_frames) & (at < starts + chunking.frames)
    # Padding sees the whole clip, since some kernels give NaN for a query that sees nothing.
    return valid[:, None] & (is_near | ~valid[..., None])
