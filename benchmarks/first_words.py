"""Seconds until `transcribe` prints its first words, with an empty numba cache and with a full one.

python benchmarks/first_words.py RECORDING LM.arpa MODEL...

Each figure is the median of 3 calls, by the clock and in CPU time for the whole call. The language
model's weight is given, so that no call tunes it.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from harness import EARSMITH, hardware


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def first_words(arguments, cache):
    command, env = [*EARSMITH, "transcribe", *arguments], os.environ | {"NUMBA_CACHE_DIR": cache}
    started, cpu_before = time.perf_counter(), cpu_seconds()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        words = process.stdout.readline()
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(process.returncode)
    return words, seconds, cpu_seconds() - cpu_before


def summary(calls):
    _, seconds, cpu = zip(*calls, strict=True)
    return f"{statistics.median(seconds):.1f} s ({statistics.median(cpu):.1f} s of CPU)"


def main(recording, lm, *models):
    decoders = {"greedy": ["--lm", "none"], "language model": ["--lm", lm, "--lm-weight", "0.5"]}
    for model in models:
        for decoder, flags in decoders.items():
            cold, warm = [], []
            for _ in range(3):
                with tempfile.TemporaryDirectory() as cache:
                    cold.append(first_words([model, recording, *flags], cache))
                    warm.append(first_words([model, recording, *flags], cache))
            if len({words for words, _, _ in cold + warm}) > 1:
                sys.exit(f"error: the transcripts of {model} differ from call to call.")
            print(f"{model}, {decoder}: cold {summary(cold)}, warm {summary(warm)}", flush=True)
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
