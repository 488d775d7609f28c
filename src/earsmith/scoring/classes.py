"""Accuracy by class, and which classes are taken for which."""

from collections import Counter
from collections.abc import Sequence
from typing import Any


def score_classes(pairs: Counter[tuple[str, str]], labels: Sequence[str]) -> dict[str, Any]:
    """`pairs` counts (true, predicted). The matrix has a row for each true label."""
    labels = sorted({*labels, *(said for said, _ in pairs)})
    matrix = [[pairs[said, heard] for heard in labels] for said in labels]
    return {
        "clips": pairs.total(),
        "accuracy": sum(pairs[label, label] for label in labels) / pairs.total(),
        "by_class": {
            label: {"clips": sum(row), "accuracy": pairs[label, label] / sum(row)}
            for label, row in zip(labels, matrix, strict=True)
            if sum(row)
        },
        "labels": labels,
        "confusion": matrix,
    }
