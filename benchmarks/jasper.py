"""A jasper-5x3 training step on the CPU, beside the same network on plain nn.Conv1d.

    python benchmarks/jasper.py [--clips 16] [--seconds 10] [--steps 2]

Both sides run in fp32, and share the features, the loss, the optimiser and the allocator.
"""

import argparse
import time

import torch
from harness import Row, print_table
from torch import nn
from torch.nn import functional

from earsmith.machine.cores import usable_cores
from earsmith.models.cpu_kernels.wide_conv import WideConv
from earsmith.models.jasper import Jasper, JasperOptions
from earsmith.settings.recipe import OptimizerSettings
from earsmith.text.vocabulary import Vocabulary
from earsmith.training.hardware import training_process
from earsmith.training.optimizers import build_optimizer

VOCABULARY = Vocabulary("characters", ("", *" 'abcdefghijklmnopqrstuvwxyz"))


def plain_forward(network, audio, samples, _augmentation):
    """The same weights, as the published code lays them out: (clips, channels, frames)."""

    def unit(one, x):
        if isinstance(one.wide, WideConv):
            return one.norm(nn.Conv1d.forward(one.wide, x))
        return one.norm(functional.conv1d(x, one.pointwise.weight[..., None]))

    x = network.features(audio, samples, None).transpose(1, 2).contiguous()
    for block in network.blocks:
        source = x
        for one in block.units:
            x = unit(one, x)
            if one is block.units[-1] and block.residuals:
                x = x + unit(block.residuals[0], source)
            x = functional.dropout(functional.relu(x), block.dropout.probability)
    return network.head(x.transpose(1, 2))


def backward(network, forward, audio):
    samples = torch.full((len(audio),), audio.shape[1])
    tokens = [
        [1 + (clip + at) % 28 for at in range(audio.shape[1] // 1200)] for clip in range(len(audio))
    ]
    network.zero_grad()
    logits = forward(network, audio, samples, None)
    # In fp32, CTC's own rounding over 500 frames would be larger than the convolutions'.
    scores, targets = logits.double().log_softmax(2).transpose(0, 1), torch.tensor(tokens)
    lengths = torch.full_like(samples, targets.shape[1])
    functional.ctc_loss(scores, targets, network.frames(samples), lengths).backward()


def step_seconds(forward, audio, steps):
    network = Jasper(JasperOptions(), VOCABULARY)
    optimizer = build_optimizer(network, OptimizerSettings(name="novograd", betas=(0.95, 0)))
    times = []
    for _ in range(steps + 1):
        started = time.perf_counter()
        backward(network, forward, audio)
        optimizer.step()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def gradient_gap(audio, activation):
    """The largest relative difference, over all tensors, with dropout off."""
    network, gradients, relu = Jasper(JasperOptions(dropout=0), VOCABULARY), [], functional.relu
    functional.relu = activation
    for forward in (Jasper.forward, plain_forward):
        backward(network, forward, audio)
        gradients.append([parameter.grad for parameter in network.parameters()])
    functional.relu = relu
    return max(float((a - b).norm() / b.norm()) for a, b in zip(*gradients, strict=True))


def same_kinks():
    """A ReLU whose second pass passes the units that its first did.

    Rounding moves a few of 50 million inputs across zero, and each changes its gradient outright.
    """
    passed = []

    def relu(x, inplace=False):
        if x.dim() == 2:
            passed.append(x > 0)
            return x * passed[-1]
        return x * passed.pop(0).view(len(x), -1, x.shape[1]).transpose(1, 2)

    return relu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--steps", type=int, default=2)
    options = parser.parse_args()
    audio = torch.randn(options.clips, int(options.seconds * 16_000)) / 10
    with training_process(usable_cores()):
        ours, plain = (
            step_seconds(f, audio, options.steps) for f in (Jasper.forward, plain_forward)
        )
        gaps = [gradient_gap(audio[:4], relu) for relu in (same_kinks(), functional.relu)]
    what = f"seconds a step, {options.clips} clips of {options.seconds:g} s"
    print_table("nn.Conv1d", [Row(what, ours, plain, "lower", ".2f")])
    print(f"Gradients differ by {gaps[0]:.1e} with the same ReLUs open, and else by {gaps[1]:.1e}.")


if __name__ == "__main__":
    main()
