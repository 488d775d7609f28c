"""How much audio a budget lets through the frozen layers of `--tune head`."""

import math

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.machine.speed import cpu_flops
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.settings.run import Settings
from earsmith.training.hardware import PRECISIONS, Hardware, choose_precision

# The frozen layers may take this share of the budget. The head needs the rest for its epochs.
FROZEN_SHARE = 0.45
GPU_FLOPS = 2e13


def affordable_seconds(flops_per_second: float, settings: Settings, hardware: Hardware) -> float:
    """`flops_per_second` is the frozen layers' arithmetic for a second of audio."""
    if not (settings.length.budget and flops_per_second):
        return math.inf
    precision = PRECISIONS[choose_precision(settings.execution, hardware.device, 10**9)]
    pace = hardware.ranks * (GPU_FLOPS if hardware.gpus else cpu_flops(precision))
    return FROZEN_SHARE * settings.length.budget * pace / flops_per_second


def frozen_flops(encoder: PretrainedEncoder) -> float:
    frozen = encoder.layers[: encoder.options.frozen_layers]
    weights = sum(int(weight.numel()) for layer in frozen for weight in layer.parameters())
    return 2 * weights * SAMPLE_RATE / encoder.frame_samples
