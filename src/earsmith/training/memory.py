"""Fitting the micro-batch to the device, by trying the worst one before step 1."""

import math
import resource
import sys

import numpy as np
import torch
from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.model import ClipTarget
from earsmith.features.augment import DRAWS_PER_CLIP
from earsmith.machine.cores import usable_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.planning.epoch import Examples, perturbed
from earsmith.training.loader import LoadedStep, Position
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress
from earsmith.training.step import Stepper

# On a CPU, a larger micro-batch only pushes its activations out of the caches.
CPU_MICRO_SECONDS = 64.0
# Weights of this size do not fit the caches anyway, so each pass over them should do more work.
LARGE_WEIGHT_BYTES, LARGE_MICRO_SECONDS = 100_000_000, 200.0
# Linux kills a process that takes too much, and raises no error to catch. So on a CPU the
# activations are counted, and get this share of what the weights and their state leave.
CPU_ACTIVATION_SHARE = 0.4


def fit_micro_batch(
    stepper: Stepper, plan: RunPlan, group: ProcessGroup, progress: Progress
) -> None:
    """Set `stepper.micro_batch_seconds`."""
    on_cpu, requested = group.device.type == "cpu", plan.settings.execution.micro_batch_seconds
    longest = _worst_step(plan, stepper, 1)
    longest_seconds = int(longest.examples.padded_samples[0]) / SAMPLE_RATE
    share_seconds = 1.1 * plan.settings.batch.seconds / group.size + longest_seconds
    if window := stepper.model.window:
        per_rank = math.ceil(window.per_step(plan.settings.batch.seconds) / group.size)
        share_seconds = per_rank * window.seconds
    weight_bytes = sum(parameter.nbytes for parameter in stepper.model.parameters())
    trained_bytes = sum(one.nbytes for one in stepper.model.trained_module.parameters())
    cpu_seconds = LARGE_MICRO_SECONDS if weight_bytes > LARGE_WEIGHT_BYTES else CPU_MICRO_SECONDS
    if window:  # One window's matrix products are large enough.
        cpu_seconds = window.seconds
    stepper.micro_batch_seconds = requested or (
        min(share_seconds, cpu_seconds) if on_cpu else share_seconds
    )
    if on_cpu and not requested and not window:
        room = usable_memory() / group.info.local_size - weight_bytes - 3 * trained_bytes
        per_example = _activation_bytes(stepper, longest, progress)
        fitting = max(int(CPU_ACTIVATION_SHARE * room / max(per_example, 1)), 1)
        stepper.micro_batch_seconds = min(
            stepper.micro_batch_seconds, fitting * longest_seconds * 1.001
        )
    count = int(min(stepper.micro_batch_seconds, share_seconds) / longest_seconds)
    if count > 1 or not on_cpu or requested:
        # The optimiser's state does not exist before its first step, so room is held for it.
        missing = 0 if on_cpu or stepper.optimizer.state else 2 * trained_bytes
        reserve = torch.empty(missing, dtype=torch.uint8, device=group.device)
        stepper.accumulate(_worst_step(plan, stepper, max(count, 1)), progress)
        del reserve
    stepper.discard()


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _worst_step(plan: RunPlan, stepper: Stepper, count: int) -> LoadedStep:
    """The longest clip at the slowest speed, or a full window, `count` times, as noise."""
    row, speed = int(plan.train.samples.argmax()), 1 - plan.settings.augment.speed
    recorded, target = plan.train.samples[[row] * count], plan.encoded_target(row)
    if window := stepper.model.window:
        recorded, speed = np.full(count, window.samples), 1.0
        full = ClipTarget([0] * (window.tokens - 2), window.samples)
        target = stepper.model.window_target([full], [], seed=0)
    examples = Examples(
        epoch_rows=np.full(count, row),
        starts=np.arange(count),
        counts=np.ones(count, np.int64),
        speeds=np.full(count, speed),
        samples=perturbed(recorded, speed),
    )
    length = (recorded if stepper.model.perturbs_speed else examples.samples)[0]
    noise = np.random.default_rng(0).standard_normal(length, np.float32) / 10
    return LoadedStep(
        position=Position(0, 0, 1),
        examples=examples,
        share=examples,
        audio=[noise] * count,
        targets=[target] * count,
        draws=np.full((count, DRAWS_PER_CLIP), 0.5, np.float32),
    )


def _activation_bytes(stepper: Stepper, loaded: LoadedStep, progress: Progress) -> int:
    """The bytes that autograd keeps for the backward pass."""
    weights = {parameter.data_ptr() for parameter in stepper.model.parameters()}
    kept: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        stepper.accumulate(loaded, progress)
    for buffer in stepper.model.buffers():  # Frozen weights' copies in half precision.
        if buffer.dtype != torch.float32 and buffer.is_floating_point():
            kept.pop(buffer.data_ptr(), None)
    return sum(kept.values())
