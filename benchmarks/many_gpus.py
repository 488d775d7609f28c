"""A model of data-parallel efficiency on many GPUs. Only its inputs from this CPU are measured.

python benchmarks/many_gpus.py [--tflops 200] [--node-gb 200] [--network-gb 25] [--decoding 900]
"""

import argparse
import json
import math
import time

import torch
import transformers
from conformer import best_product_rate
from gpu import CONFIGS
from harness import hardware

from earsmith.families.building import build_model
from earsmith.families.ctc import FAMILY
from earsmith.machine.cores import usable_cores
from earsmith.machine.probe import cpu_has_bf16
from earsmith.models.conformer_recipe import SIZES
from earsmith.text.vocabulary import Vocabulary
from earsmith.training.hardware import training_process

GPUS, GPUS_A_NODE, HOP_SECONDS = (8, 32, 128, 512), 8, 20e-6
LETTERS = Vocabulary("characters", ("", *" 'abcdefghijklmnopqrstuvwxyz"))


def conformer(size):
    keys = ("width", "layers", "heads", "expansion", "kernel", "channels")
    return "conformer", {key: getattr(SIZES[size], key) for key in keys} | {"stride": 8}


def pretrained(name):
    config = transformers.Wav2Vec2Config(**CONFIGS[name]).to_dict()
    return "pretrained", {"config": json.dumps(config)}


# Each with the audio seconds that one GPU takes a step.
MODELS = {
    "conformer-medium": (*conformer("medium"), 1_200),
    "conformer-large": (*conformer("large"), 1_200),
    "wav2vec2-base": (*pretrained("wav2vec2-base"), 400),
    "XLS-R 300M": (*pretrained("XLS-R 300M"), 400),
}


def measured(name, options):
    """Seconds of a forward and backward pass for a second of audio, and the gradient's bytes."""
    network = build_model(name, options, FAMILY, LETTERS).network
    audio, times = torch.randn(3, 96_000), []
    network.at_step(1)
    for _ in range(2):
        started = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, cpu_has_bf16()):
            logits = network(audio, torch.full((3,), audio.shape[1]), None)
        logits.square().mean().backward()
        times.append(time.perf_counter() - started)
    return min(times) / 18, sum(p.nbytes for p in network.parameters() if p.requires_grad)


def reduction_seconds(byte_count, gpus, options):
    """A ring inside each node, and then a tree among the nodes."""
    nodes = gpus // GPUS_A_NODE
    inside = 2 * (1 - 1 / GPUS_A_NODE) * byte_count / (options.node_gb * 1e9)
    between = 2 * (1 - 1 / nodes) * byte_count / (options.network_gb * 1e9)
    return inside + between + 2 * math.log2(gpus) * HOP_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tflops", type=float, default=200, help="of a GPU's large bf16 product")
    parser.add_argument("--node-gb", type=float, default=200, help="GB/s between a node's GPUs")
    parser.add_argument("--network-gb", type=float, default=25, help="GB/s out of a node")
    parser.add_argument("--decoding", type=float, default=900, help="audio s/s of a loader's core")
    options = parser.parse_args()
    columns = ["model", "CPU ms an audio second", "gradient, MB", "audio s/s a GPU"]
    columns += ["audio a GPU a step", *(f"{gpus} GPUs" for gpus in GPUS), "loader cores a GPU"]
    print("|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    with training_process(usable_cores()):
        rate = best_product_rate()
        for name, (architecture, own, batch) in MODELS.items():
            seconds, byte_count = measured(architecture, own)
            pace = options.tflops * 1e12 / rate / seconds
            waits = [reduction_seconds(byte_count, gpus, options) for gpus in GPUS]
            cells = [name, f"{1000 * seconds:.0f}", f"{byte_count / 1e6:,.0f}", f"{pace:,.0f}"]
            cells += [f"{batch:,} s", *(f"{1 / (1 + wait * pace / batch):.0%}" for wait in waits)]
            print("|", " | ".join([*cells, str(math.ceil(pace / options.decoding))]), "|")
    print(f"\nOne large product reaches {rate / 1e9:.0f} GFLOP/s on: {hardware()}.")


if __name__ == "__main__":
    main()
