"""Conformer training beside NeMo at the same size, frame rate, batch and dropout.

python benchmarks/conformer.py ../shared/data/an4 [--seconds 40]

NeMo runs in fp32 and in bf16, with threads and with ranks that each take the whole batch, and its
best pace counts. Our matrix products are also set against what one large product reaches on the
same cores, in the same precision.
"""

import argparse
import time
from pathlib import Path

import torch
from harness import Row, pace_of, peer_python, print_table, trained_steps
from nemo_peer import fastest_nemo

from earsmith.machine.cores import usable_cores
from earsmith.machine.probe import cpu_has_bf16
from earsmith.models.cpu_kernels.matmul import product

# Width, layers, kernel and audio seconds a step.
SIZES = {"1.5M": (120, 4, 15, 30), "13M": (184, 16, 31, 120)}


def best_product_rate():
    """Floating-point operations a second."""
    dtype, seconds = torch.bfloat16 if cpu_has_bf16() else torch.float32, []
    a, b = torch.randn(2, 2048, 2048).to(dtype)
    for _ in range(30):
        started = time.perf_counter()
        product(a, b.T)
        seconds.append(time.perf_counter() - started)
    return 2 * 2048**3 / sorted(seconds)[len(seconds) // 2]


def operations(header, steps):
    """Of the linear layers and attention, forward and backward, without padding."""
    width, layers, outputs = (
        *map(header.options.get, ("width", "layers")),
        len(header.vocabulary["tokens"]),
    )
    inward = 2 * header.options["stride"] * header.options["bins"] * width
    a_frame = 6 * (23 * width**2 * layers + 2 * width * outputs) + 4 * inward
    frames = [(25 * step["audio_seconds"], step["clips"]) for step in steps]
    return sum(count * (a_frame + 12 * layers * width * count / clips) for count, clips in frames)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seconds", type=float, default=40)
    options = parser.parse_args()
    peer_python("nemo")  # A failed install should show before the long runs.
    cores, rows = usable_cores(), []
    for name, (width, layers, kernel, batch) in SIZES.items():
        shape = {"layers": layers, "heads": 4, "kernel": kernel}
        model = {**shape, "width": width, "expansion": 4, "stride": 4, "bins": 80, "dropout": 0.1}
        model |= {
            "intermediate_loss": 0.3,
            "macaron": True,
            "convolution_only": 0,
            "patch_channels": 0,
        }
        settings = {f"model.{key}": value for key, value in model.items()}
        settings |= {"batch.seconds": batch, "text.subwords": 256, "evaluation.average": 1}
        settings |= {"augment.join": 0, "optimizer.name": "adamw"}  # As the peer has them.
        flags = ["--language", "en", "--budget", options.seconds, "--procs", cores]
        header, steps = trained_steps(options.corpus, *flags, **settings)
        rate = operations(header, steps) / sum(step["seconds"] for step in steps)
        share = rate / best_product_rate()
        print(f"{name}: {rate / 1e9:.0f} GFLOP/s, {share:.0%} of the machine's rate.")
        same = shape | {"parameters": header.parameters, "batch": batch, "pieces": 256}
        peer = fastest_nemo(options.corpus, seconds=options.seconds, **same)
        fastest = peer["audio_seconds_a_second"]
        rows.append(Row(f"{name}, parameters", header.parameters, peer["parameters"], None, ","))
        rows.append(
            Row(f"{name}, audio seconds a second", pace_of(steps), fastest, "higher", ",.0f")
        )
    print_table("NeMo", rows)


if __name__ == "__main__":
    main()
