"""Evaluation on dev, shared among the ranks, and what follows from its result."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import chain, pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from earsmith.decoding.greedy import greedy
from earsmith.inference.scoring import batches_of, prefetched, scores_of
from earsmith.models.saved import TorchBackend
from earsmith.parallel.process_group import ProcessGroup
from earsmith.scoring.rates import ErrorCounts, count_errors, headline_metric
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import Vocabulary
from earsmith.training.best import Result, rank_of
from earsmith.training.progress import Progress
from earsmith.training.step import clip_losses

RISING_EVALUATIONS = 4
# Above this error the output is still mostly blank, and only the loss shows any learning.
UNFORMED_ERROR = 0.9


def evaluate_dev(
    backend: TorchBackend,
    dev: Clips,
    group: ProcessGroup,
    batch_seconds: float,
    wants_stop: Callable[[], bool],
) -> Result | None:
    """The same result on every rank; None if any of them wanted to stop meanwhile."""
    batches = batches_of(dev.samples, batch_seconds)
    counts, loss, tokens, sample = ErrorCounts(), 0.0, 0, ("", "")
    heard: list[tuple[int, str]] = []
    with ThreadPoolExecutor(4) as pool:
        own = prefetched(pool, dev.audio, batches[group.rank :: group.size])
        for _ in range(math.ceil(len(batches) / group.size)):
            rows, audio = next(own, ([], []))
            for row, scores in zip(rows, scores_of(backend, audio), strict=True):
                sample = dev.cell("text", row), greedy(scores, backend.vocabulary)
                counts += count_errors(*sample)
                heard.append((row, sample[1]))
                clip_loss, clip_tokens = _loss(scores, sample[0], backend.vocabulary)
                loss, tokens = loss + clip_loss, tokens + clip_tokens
            if group.sum(wants_stop())[0]:
                return None
    loss, all_tokens, *sums = group.sum(loss, tokens, *astuple(counts))
    counts = ErrorCounts(*map(int, sums))
    figures = {"dev_wer": counts.wer, "dev_cer": counts.cer}
    error = figures[f"dev_{headline_metric(counts, backend.normaliser.language)}"]
    if backend.vocabulary.kind == "labels":
        figures, error = {"dev_accuracy": counts.accuracy}, 1 - counts.accuracy
    mean_loss = loss / all_tokens if all_tokens and math.isfinite(loss) else None
    figures_and_size = {**figures, "dev_loss": mean_loss, "dev_clips": counts.clips}
    return {
        "error": error,
        "loss": mean_loss,
        "figures": figures_and_size,
        "sample": sample,
        "heard": [text for _, text in sorted(chain(*group.gather(heard)))],
    }


def _loss(scores: NDArray[np.float32], text: str, vocabulary: Vocabulary) -> tuple[float, int]:
    """A clip that has no loss, for its length or an unknown letter, still counts in the errors."""
    try:
        tokens = vocabulary.encode(text)
    except KeyError:
        return 0.0, 0
    is_ctc, frames = vocabulary.kind != "labels", torch.tensor([len(scores)])
    loss = float(clip_losses(torch.from_numpy(scores)[None], frames, [tokens], is_ctc))
    return (0.0, 0) if math.isinf(loss) else (loss, len(tokens))


def take_in(progress: Progress, result: Result, keep: int) -> None:
    """Update the best results and the count for early stopping."""
    loss, lowest = result["loss"], progress.lowest_dev_loss
    is_lowest = loss is not None and (lowest is None or loss < lowest)
    best_error = progress.best[0]["error"] if progress.best else math.inf
    is_better = result["error"] < best_error or (best_error > UNFORMED_ERROR and is_lowest)
    progress.since_better = 0 if is_better else progress.since_better + 1
    entry = {"step": progress.step, **{key: result[key] for key in ("error", "loss", "figures")}}
    progress.best = sorted([*progress.best, entry], key=rank_of)[:keep]
    progress.lowest_dev_loss = loss if is_lowest else lowest
    if loss is not None:
        progress.dev_losses = [*progress.dev_losses, loss][-RISING_EVALUATIONS:]
    progress.evaluated_step = progress.step


def loss_keeps_rising(progress: Progress) -> bool:
    losses = progress.dev_losses
    if len(losses) < RISING_EVALUATIONS or progress.lowest_dev_loss is None:
        return False
    if progress.since_better < RISING_EVALUATIONS - 1:  # A surer model's loss rises as WER falls.
        return False
    steadily = all(earlier < later for earlier, later in pairwise(losses))
    lowest = progress.lowest_dev_loss
    return (steadily and losses[-1] > 1.1 * lowest and losses[0] <= 1.02 * lowest) or min(
        losses
    ) > 1.3 * lowest + 0.05
