"""How much of a large model's work fits into a budget."""

import math

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.machine.speed import GPU_FLOPS, cpu_flops
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.settings.run import Settings
from earsmith.training.hardware import PRECISIONS, Hardware, choose_precision

# The frozen layers may take this share of the budget. The head needs the rest for its epochs.
FROZEN_SHARE = 0.45


def budget_flops(settings: Settings, hardware: Hardware) -> float:
    """Roughly the arithmetic that the ranks get through within the budget."""
    if not settings.length.budget:
        return math.inf
    precision = PRECISIONS[choose_precision(settings.execution, hardware.device, 10**9)]
    pace = GPU_FLOPS if hardware.gpus else cpu_flops(precision)
    return settings.length.budget * hardware.ranks * pace


def affordable_seconds(encoder: PretrainedEncoder, settings: Settings, hardware: Hardware) -> float:
    """How much audio can go through the frozen layers of `--tune head`."""
    frozen = encoder.layers[: encoder.options.frozen_layers]
    weights = sum(int(weight.numel()) for layer in frozen for weight in layer.parameters())
    flops_per_second = 2 * max(weights, 1) * SAMPLE_RATE / encoder.frame_samples
    return FROZEN_SHARE * budget_flops(settings, hardware) / flops_per_second
