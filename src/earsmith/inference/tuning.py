"""Choosing a language model's weights on dev."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from earsmith.console import ProgressBar
from earsmith.decoding.decoder import BeamDecoder
from earsmith.decoding.weights import LmWeights
from earsmith.inference.backend import Backend
from earsmith.inference.references import references
from earsmith.inference.scoring import BATCH_SECONDS, scored
from earsmith.machine.cores import usable_cores
from earsmith.scoring.rates import ErrorCounts, count_errors, headline_metric
from earsmith.store.reader import Clips
from earsmith.threads import ordered_map

DEV_SECONDS, WIDTH = 1_200, 16
LM_WEIGHTS = (0.1, 0.2, 0.35, 0.5, 0.75, 1.1, 1.6)
# The bonus offsets what a word costs, so it grows with the weight.
BONUS_RATIOS = (0.0, 1.5, 3.0, 4.5, 6.0)
UNKNOWN_LETTERS = (-0.2, -0.7, -1.6)


def tune(backend: Backend, decoder: BeamDecoder, dev: Clips) -> LmWeights:
    dev = dev.sampled(DEV_SECONDS)
    said = references(backend, dev)
    heard = list(scored(backend, dev, BATCH_SECONDS, "Scoring dev"))

    def error(weights: LmWeights) -> float:
        trial = replace(decoder, weights=weights, width=WIDTH, hot_bonus=0.0)
        counts = sum((count_errors(said[row], trial.text(s)) for row, s in heard), ErrorCounts())
        if headline_metric(counts, backend.normaliser.language) == "cer":
            return counts.cer
        return counts.wer + counts.cer / 4

    axes = (LM_WEIGHTS, BONUS_RATIOS, UNKNOWN_LETTERS)
    grid = [LmWeights(w, round(w * ratio, 3), letter) for w, ratio, letter in product(*axes)]
    errors = []
    with ProgressBar("Tuning the language model", len(grid), "settings") as bar:
        for found in ordered_map(error, grid, usable_cores()):
            errors.append(found)
            bar.advance()
    return grid[int(_smoothed(np.reshape(errors, list(map(len, axes)))).argmin())]


def _smoothed(errors: NDArray[np.float64]) -> NDArray[np.float64]:
    """On a small dev split, the middle of a wide valley is safer than one lucky point."""
    for axis in range(errors.ndim):
        places = np.arange(errors.shape[axis])
        before, after = (errors.take(places + step, axis, mode="clip") for step in (-1, 1))
        errors = 0.7 * errors + 0.15 * (before + after)
    return errors
