"""`suspects`: clips ranked by how badly their audio and their transcript disagree."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from earsmith.decoding.alignment import log_likelihood
from earsmith.decoding.greedy import greedy
from earsmith.errors import UserError
from earsmith.files import check_table_place, write_table
from earsmith.inference.loading import located, open_backend
from earsmith.inference.references import references
from earsmith.inference.scoring import BATCH_SECONDS, Scores, scored
from earsmith.settings.data import Limit
from earsmith.store.datasets import check_task, open_split
from earsmith.text.vocabulary import Vocabulary

WORST_SCORE = 1_000.0


def suspects(
    model: str | Path,
    data: str | Path,
    *,
    split: str = "train",
    top: str | int | None = None,
    output: str | Path | None = None,
    device: str | None = None,
    network: str | None = None,
) -> list[dict[str, Any]]:
    """`path`, `score`, `said` and `heard` of each clip, the worst first.

    `top` keeps a number of clips or a share, such as `5%`. `output` is a file for them, which
    `exclude` accepts.
    """
    limit = _limit(top)
    if output:
        check_table_place(Path(output), "path\tscore")
    backend = open_backend(located(model), device, network)
    with open_split(Path(data), split, backend.normaliser) as (clips, _):
        check_task(backend, clips, model, data)
        said, vocabulary = references(backend, clips), backend.vocabulary
        rows: list[dict[str, Any]] = [
            {
                "path": clips.name(row),
                "score": round(disagreement(scores, said[row], vocabulary), 4),
                "said": said[row],
                "heard": greedy(scores, vocabulary),
            }
            for row, scores in scored(backend, clips, BATCH_SECONDS, "Scoring")
        ]
    rows.sort(key=lambda row: (-row["score"], row["path"]))
    rows = rows[: math.ceil(limit.amount * (len(rows) if limit.unit == "fraction" else 1) - 1e-9)]
    if output:
        write_table(Path(output), rows)
    return rows


def disagreement(scores: Scores, text: str, vocabulary: Vocabulary) -> float:
    """How much less likely the transcript is than the best path, in nats."""
    if vocabulary.kind == "labels":
        known = text in vocabulary.tokens
        return max(-float(scores[0, vocabulary.encode(text)[0]]), 0.0) if known else WORST_SCORE
    outputs = vocabulary.encode(" ".join("".join(filter(vocabulary.has, text)).split()))
    gap = float(scores.max(1).sum()) - log_likelihood(scores, np.array(outputs, np.int32))
    # A long clip gathers more small doubts than a short one, and a wrong one gathers them faster.
    return min(max(gap, 0.0) / math.sqrt(len(outputs) + 1), WORST_SCORE)


def _limit(top: str | int | None) -> Limit:
    try:
        limit = Limit.parse("100%" if top is None else str(top))
        if limit.unit != "seconds":
            return limit
    except ValueError:
        pass
    raise UserError(f"--top is {top}. Give a number of clips, or a share such as 5%.")
