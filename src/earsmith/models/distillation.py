"""Distillation: what is kept of a teacher's activations, and the loss of a student on them.

The teacher's final probabilities would tie the student to its vocabulary and to the frames that it
spikes on. Activations from within its encoder do neither, so any model can teach any other.
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from earsmith.planning.randomness import uniform

# The targets have one frame for this many samples, and this many channels.
TARGET_FRAME_SAMPLES, TARGET_WIDTH = 640, 96
# The activations that are compared come after these shares of each model's layers.
TEACHER_DEPTH, STUDENT_DEPTH = 0.75, 0.8


def target_frames(samples: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounded to the nearest, so that the targets of joined clips do not drift from the audio."""
    return np.maximum((samples + TARGET_FRAME_SAMPLES // 2) // TARGET_FRAME_SAMPLES, 1)


def compressed(activations: Tensor, frames: int) -> Tensor:
    """One clip's (any frames, any width) to int8 targets of (frames, TARGET_WIDTH).

    Standardising within the clip removes most of the speaker and of the microphone. A random
    projection keeps the angles between frames, and needs no pass over the corpus to be fitted.
    """
    x = functional.adaptive_avg_pool1d(activations.float().T, frames).T
    x = (x - x.mean(0)) / (x.std(0, correction=0) + 1e-5)
    x = x @ _projection(x.shape[1]).to(x.device)
    # The loss sees only a frame's direction, so each may fill the range of a byte.
    return (127 * functional.normalize(x, torch.inf, 1)).round().to("cpu", torch.int8)


@cache
def _projection(width: int) -> Tensor:
    draws = uniform(0, np.arange(width * TARGET_WIDTH)).reshape(width, TARGET_WIDTH)
    return torch.from_numpy(draws - 0.5).float()


def imitation_loss(student: Tensor, targets: Tensor, samples_at: Tensor, valid: Tensor) -> Tensor:
    """One minus the cosine of a student's first channels and their target, summed over the frames.

    `student` is (clips, frames, width), and `targets` is (clips, target frames, TARGET_WIDTH).
    `samples_at` says where in its recording each frame lies. It and `valid` are (clips, frames).
    The student learns to keep the targets in those channels, so it needs no weights for this.
    """
    width = min(student.shape[2], targets.shape[2])
    at = (samples_at / TARGET_FRAME_SAMPLES - 0.5).clamp(0, targets.shape[1] - 1)
    clips = torch.arange(len(targets), device=targets.device)[:, None]
    before, after = (targets[clips, one.long(), :width].float() for one in (at.floor(), at.ceil()))
    wanted = functional.normalize(before.lerp(after, at.frac()[..., None]), dim=2)
    cosines = (functional.normalize(student[..., :width].float(), dim=2) * wanted).sum(2)
    return ((1 - cosines) * valid).sum()
