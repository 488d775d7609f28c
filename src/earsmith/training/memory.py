"""Fitting the micro-batch to the device, by trying the worst one before step 1."""

import resource
import sys
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from earsmith.features.augment import DRAWS_PER_CLIP
from earsmith.machine.cores import usable_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.planning.epoch import ALONE, Selection, perturbed
from earsmith.training.loader import Batch, Clip, Position
from earsmith.training.progress import Progress
from earsmith.training.setup import Setup
from earsmith.training.step import Stepper

# On a CPU, more at once only falls out of the caches.
CPU_MICRO_SECONDS = 64.0
# Unless the weights do not fit the caches either: then each pass over them should do more.
LARGE_WEIGHT_BYTES, LARGE_MICRO_SECONDS = 100_000_000, 200.0
# Linux kills a process that takes too much, and raises no error to catch. So on a CPU the
# activations are counted, and get this share of what the weights and their state leave.
CPU_ACTIVATION_SHARE = 0.4


def fit_micro_batch(
    stepper: Stepper, setup: Setup, group: ProcessGroup, progress: Progress
) -> None:
    settings, on_cpu = setup.settings, group.device.type == "cpu"
    longest = _worst_batch(setup, stepper, 1).whole.seconds
    asked = settings.execution.micro_batch_seconds
    share = 1.1 * settings.batch.seconds / group.size + longest
    weight_bytes = sum(parameter.nbytes for parameter in stepper.network.parameters())
    most = LARGE_MICRO_SECONDS if weight_bytes > LARGE_WEIGHT_BYTES else CPU_MICRO_SECONDS
    stepper.micro_seconds = asked or (min(share, most) if on_cpu else share)
    progress = replace(progress)
    if on_cpu and not asked:
        room = usable_memory() / group.place.local_size - 4 * weight_bytes
        held = _activation_bytes(stepper, _worst_batch(setup, stepper, 1), progress)
        fitting = max(int(CPU_ACTIVATION_SHARE * room / max(held, 1)), 1)
        stepper.micro_seconds = min(stepper.micro_seconds, fitting * longest * 1.001)
    count = int(min(stepper.micro_seconds, share) / longest)
    if count > 1 or not on_cpu or asked:
        # The optimiser's state does not exist before its first step, so room is held for it.
        missing = 0 if on_cpu or stepper.optimizer.state else 2 * weight_bytes
        reserve = torch.empty(missing, dtype=torch.uint8, device=group.device)
        stepper.accumulate(_worst_batch(setup, stepper, max(count, 1)), progress)
        del reserve
    stepper.discard()


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _worst_batch(setup: Setup, stepper: Stepper, count: int) -> Batch:
    """The longest clip at the slowest speed, `count` times. Noise stands in for its audio."""
    row, speed = int(setup.train.samples.argmax()), 1 - setup.settings.augment.speed
    recorded = setup.train.samples[[row] * count]
    rows, alone = np.full(count, row), np.full(count, ALONE)
    clips = Selection(rows, np.full(count, speed), perturbed(recorded, speed), alone)
    length = (recorded if stepper.network.perturbs_speed else clips.samples)[0]
    noise = np.random.default_rng(0).standard_normal(length, np.float32) / 10
    clip = Clip(noise, setup.vocabulary.encode(setup.train.cell("text", row)))
    draws = np.full((count, DRAWS_PER_CLIP), 0.5, np.float32)
    return Batch(Position(0, 0, 1), clips, clips, [clip] * count, draws)


def _activation_bytes(stepper: Stepper, batch: Batch, progress: Progress) -> int:
    weights = {parameter.data_ptr() for parameter in stepper.network.parameters()}
    held: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            held[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        stepper.accumulate(batch, progress)
    return sum(held.values())
