"""The memory probe: before step 1, it fits the micro-batch and decides on recomputing.

A replicated GPU tries the worst micro-batch, and `Stepper` makes room if that fails. A CPU and a
sharded rank cannot survive such a failure, so there the activations are counted.
"""

import resource
import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.machine.cores import usable_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.shards import local
from earsmith.training.loader import LoadedStep
from earsmith.training.noise_steps import worst_step
from earsmith.training.plan_run import RunPlan
from earsmith.training.progress import Progress
from earsmith.training.step import LEAST_GPU_PASS_SECONDS, Stepper

# On a CPU, a larger micro-batch only pushes its activations out of the caches.
CPU_MICRO_SECONDS = 64.0
# Weights of this size do not fit the caches anyway, so each pass over them should do more work.
LARGE_WEIGHT_BYTES, LARGE_MICRO_SECONDS = 100_000_000, 200.0
# Counted activations get this share of what the weights and their state leave.
CPU_ACTIVATION_SHARE, GPU_ACTIVATION_SHARE = 0.4, 0.6
# An activation of this size or more is counted and then dropped, so that counting needs no room.
_LEAST_DROPPED_BYTES = 1 << 20


def fit_micro_batch(
    stepper: Stepper, plan: RunPlan, group: ProcessGroup, progress: Progress, is_trial: bool = False
) -> None:
    """Set `stepper.micro_batch_seconds`. Every rank must call this."""
    model, requested = stepper.model, plan.settings.execution.micro_batch_seconds
    on_cpu, is_sharded = group.device.type == "cpu", stepper.engine.shards > 1
    if encoder := model.layered_encoder:  # The steps that train only the head need far less.
        progress = replace(progress, step=max(progress.step, encoder.options.head_only_steps))
    longest = worst_step(plan, model, 1)
    longest_seconds = int(longest.examples.padded_samples[0]) / SAMPLE_RATE
    share_seconds = stepper.batcher.share_seconds(group.size)
    is_large = sum(parameter.nbytes for parameter in model.parameters()) > LARGE_WEIGHT_BYTES
    cpu_seconds = LARGE_MICRO_SECONDS if is_large else CPU_MICRO_SECONDS
    if window := model.window:
        cpu_seconds = window.seconds  # One window's matrix products are large enough.
    seconds = requested or (min(share_seconds, cpu_seconds) if on_cpu else share_seconds)
    stepper.micro_batch_seconds = seconds
    if is_sharded or (on_cpu and not requested and not window):
        least = 1 if on_cpu else min(seconds, LEAST_GPU_PASS_SECONDS) / longest_seconds
        fitting, example_bytes = _fitting_examples(stepper, longest, group, progress, max(least, 1))
        stepper.micro_batch_seconds = requested or min(seconds, fitting * longest_seconds * 1.001)
        if is_trial and is_large and not is_sharded:
            # The worst pass would take as long as the steps that the trial times.
            spare_seconds = stepper.micro_batch_seconds - plan.settings.batch.seconds / group.size
            stepper.unprobed_bytes = int(max(spare_seconds, 0) / longest_seconds * example_bytes)
            return
    count = int(min(stepper.micro_batch_seconds, share_seconds) / longest_seconds)
    if not is_sharded and (count > 1 or not on_cpu or requested):
        # The optimiser's state does not exist before its first step, so room is held for it.
        missing = 0 if on_cpu or stepper.optimizer.state else 2 * _own_bytes(model.trained_module)
        reserve = torch.empty(missing, dtype=torch.uint8, device=group.device)
        stepper.accumulate(worst_step(plan, model, max(count, 1)), progress, is_probe=True)
        del reserve


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _fitting_examples(
    stepper: Stepper, longest: LoadedStep, group: ProcessGroup, progress: Progress, least: float
) -> tuple[int, float]:
    """How many of the longest example fit a pass, and the bytes of one.

    If fewer than `least` do, it recomputes.
    """
    model, device = stepper.model, group.device
    state_bytes = _own_bytes(model) + 3 * _own_bytes(model.trained_module)
    if device.type == "cpu":
        room = CPU_ACTIVATION_SHARE * (usable_memory() / group.info.local_size - state_bytes)
    else:
        total = torch.cuda.get_device_properties(device).total_memory
        room = GPU_ACTIVATION_SHARE * (total - state_bytes)
    model.recompute_activations(False)
    without = max(_activation_bytes(stepper, longest, progress), 1)
    model.recompute_activations(stepper.recomputes)
    fitting: float = min(group.gather(room / without))
    if stepper.recomputes or (fitting < least and stepper.start_recomputing()):
        # One block at a time is held in full, beside its gradients.
        block = 2 * without / max(len(model.blocks()), 1)
        fitting = min(group.gather(room / (_activation_bytes(stepper, longest, progress) + block)))
    return max(int(fitting), 1), room / fitting if fitting else 0.0


def _own_bytes(module: nn.Module) -> int:
    return sum(local(parameter).nbytes for parameter in module.parameters())


def _activation_bytes(stepper: Stepper, loaded: LoadedStep, progress: Progress) -> int:
    """The bytes that autograd keeps for the backward pass. The gradients mean nothing."""
    kept: dict[StorageWeakRef, int] = {}

    def count(tensor: Tensor) -> Any:
        if isinstance(tensor if tensor._base is None else tensor._base, nn.Parameter):
            return tensor.detach()
        storage = tensor.untyped_storage()
        kept[StorageWeakRef(storage)] = storage.nbytes()
        if tensor.is_floating_point() and tensor.nbytes >= _LEAST_DROPPED_BYTES:
            return tensor.shape, tensor.stride(), tensor.dtype, tensor.device
        return tensor.detach()

    def restored(packed: Any) -> Tensor:
        if isinstance(packed, Tensor):
            return packed
        shape, strides, dtype, device = packed
        return torch.empty_strided(shape, strides, dtype=dtype, device=device).zero_()

    with torch.autograd.graph.saved_tensors_hooks(count, restored):
        stepper.accumulate(loaded, progress, is_probe=True)
    for buffer in stepper.model.buffers():  # Frozen weights' copies in half precision.
        if buffer.dtype != torch.float32 and buffer.is_floating_point():
            kept.pop(StorageWeakRef(buffer.untyped_storage()), None)
    return sum(kept.values())
