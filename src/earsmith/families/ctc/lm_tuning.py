"""A language model's weights: the user's, those saved with the model, or newly tuned on dev."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earsmith.console import ProgressBar, note
from earsmith.decoding.decoder import BeamDecoder
from earsmith.decoding.weights import LmWeights
from earsmith.families.batching import map_clips
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.logits.recogniser import LogitsRecogniser
from earsmith.machine.cores import usable_cores
from earsmith.runs.model import LM_WEIGHTS
from earsmith.runs.result_cache import ResultCache, read_cache_file
from earsmith.store.reader import Clips
from earsmith.threads import ordered_map

DEV_SECONDS, TUNING_BEAM_WIDTH = 1_200, 16
WEIGHTS_TRIED = (0.1, 0.2, 0.35, 0.5, 0.75, 1.1, 1.6)
# The bonus offsets what a word costs, so it grows with the weight.
BONUS_RATIOS = (0.0, 1.5, 3.0, 4.5, 6.0)
UNKNOWN_LETTERS = (-0.2, -0.7, -1.6)


def apply_options(
    decoder: BeamDecoder,
    options: DecodingOptions,
    recogniser: LogitsRecogniser,
    folder: Path | None,
    find_dev: Callable[[], Clips | None],
) -> BeamDecoder:
    """The decoder with the user's options, and with tuned weights where the user gave none."""
    weights = decoder.weights
    if options.lm_weight is not None:
        bonus = options.lm_weight * weights.word_bonus / weights.lm_weight
        weights = LmWeights(options.lm_weight, bonus)
    elif options.lm:
        weights = _saved_or_tuned(recogniser, decoder, folder, find_dev)
    if options.word_bonus is not None:
        weights = replace(weights, word_bonus=options.word_bonus)
    return replace(
        decoder,
        weights=weights,
        width=options.beam_width or decoder.width,
        hot_bonus=decoder.hot_bonus if options.hotword_bonus is None else options.hotword_bonus,
    )


def _saved_or_tuned(
    recogniser: LogitsRecogniser,
    decoder: BeamDecoder,
    folder: Path | None,
    find_dev: Callable[[], Clips | None],
) -> LmWeights:
    header, cache = recogniser.info.header, None
    if folder and header:
        cache = ResultCache[dict[str, float]](folder / LM_WEIGHTS, header)
    with suppress(KeyError, TypeError):
        saved = LmWeights(**(cache.read() if cache else {})[decoder.model.digest])
        if all(map(math.isfinite, asdict(saved).values())):
            return saved
    if not (cache and (dev := find_dev())):
        if cache:  # Without dev, nothing can make up for a damaged file.
            read_cache_file(cache.path)
        note("There is no dev split of this model's to tune the language model on: using defaults.")
        return decoder.weights
    weights = _tune(recogniser, decoder, dev.sampled(DEV_SECONDS))
    is_saved = cache.add(decoder.model.digest, asdict(weights), folder)
    note(
        f"Tuned on dev: --lm-weight {weights.lm_weight:g} --word-bonus {weights.word_bonus:g}. "
        + (f"Saved in {cache.path}." if is_saved else f"They cannot be saved in {cache.path}.")
    )
    return weights


def _tune(recogniser: LogitsRecogniser, decoder: BeamDecoder, dev: Clips) -> LmWeights:
    references = recogniser.references(dev)
    scores = map_clips(
        lambda batches: (one for _, audio in batches for one in recogniser.scores(audio)),
        dev,
        title="Scoring dev",
    )

    def error(weights: LmWeights) -> float:
        candidate = replace(decoder, weights=weights, width=TUNING_BEAM_WIDTH, hot_bonus=0.0)
        metric = recogniser.score(dev, references, list(map(candidate.text, scores)))
        return metric.error + (metric.total.cer / 4 if metric.headline == "wer" else 0)

    axes = (WEIGHTS_TRIED, BONUS_RATIOS, UNKNOWN_LETTERS)
    grid = [LmWeights(w, round(w * ratio, 3), letter) for w, ratio, letter in product(*axes)]
    errors = []
    with ProgressBar("Tuning the language model", len(grid), "settings") as bar:
        for candidate_error in ordered_map(error, grid, usable_cores()):
            errors.append(candidate_error)
            bar.advance()
    return grid[int(_smoothed(np.reshape(errors, list(map(len, axes)))).argmin())]


def _smoothed(errors: NDArray[np.float64]) -> NDArray[np.float64]:
    """On a small dev split, the middle of a wide valley is safer than one lucky point."""
    for axis in range(errors.ndim):
        indices = np.arange(errors.shape[axis])
        before, after = (errors.take(indices + step, axis, mode="clip") for step in (-1, 1))
        errors = 0.7 * errors + 0.15 * (before + after)
    return errors
