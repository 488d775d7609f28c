"""How fast this process multiplies matrices, for fitting a large model's work into a budget."""

import time
from functools import cache

import torch
from torch.nn import functional

ROWS, INPUTS, OUTPUTS, REPEATS = 1_024, 1_024, 4_096, 6
# A whole layer runs at about this share of the pace of its largest product.
LAYER_EFFICIENCY = 0.7
# A low estimate for any GPU. It is not measured, since a GPU has time for every model.
GPU_FLOPS = 2e13


@cache
def cpu_flops(precision: torch.dtype) -> float:
    """The arithmetic per second that this process's threads get through in a large model."""
    x, weight = (torch.ones(rows, INPUTS, dtype=precision) for rows in (ROWS, OUTPUTS))
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        functional.linear(x, weight)
        seconds.append(time.perf_counter() - started)
    return LAYER_EFFICIENCY * 2 * ROWS * INPUTS * OUTPUTS / min(seconds)
