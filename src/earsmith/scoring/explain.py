"""What lies behind an error rate: kinds of error, confusions, groups of clips, and chance."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from earsmith.scoring.rates import ErrorCounts

RESAMPLES, CONFUSIONS = 1_000, 20
# A speaker's clips go wrong together, so speakers are what is resampled, if there are enough.
LEAST_SPEAKERS = 10
_KINDS = {"replace": "substitutions", "delete": "deletions", "insert": "insertions"}


def edits(said: Sequence[str], heard: Sequence[str]) -> list[tuple[str, str, str]]:
    """The kind of each error, what was said, and what was heard; empty where nothing was."""
    return [
        (
            _KINDS[edit.tag],
            "" if edit.tag == "insert" else said[edit.src_pos],
            "" if edit.tag == "delete" else heard[edit.dest_pos],
        )
        for edit in Levenshtein.editops(said, heard)
    ]


def kinds_of(errors: Sequence[tuple[str, str, str]]) -> dict[str, int]:
    counts = Counter(kind for kind, _, _ in errors)
    return {kind: counts[kind] for kind in _KINDS.values()}


def commonest(errors: Sequence[tuple[str, str, str]]) -> list[dict[str, Any]]:
    pairs = Counter((said, heard) for _, said, heard in errors)
    ranked = sorted(pairs.items(), key=lambda item: (-item[1], item[0]))[:CONFUSIONS]
    return [{"said": said, "heard": heard, "count": count} for (said, heard), count in ranked]


def interval(parts: Sequence[int], wholes: Sequence[int], speakers: Sequence[str]) -> list[float]:
    """The 95% bootstrap interval of sum(parts) / sum(wholes). Each has an entry a clip."""
    units = np.arange(len(parts))
    if resampled_unit(speakers) == "speaker":
        units = np.unique(speakers, return_inverse=True)[1]
    part, whole = np.bincount(units, parts), np.bincount(units, wholes)
    random = np.random.default_rng(0)
    draws = (random.integers(len(part), size=len(part)) for _ in range(RESAMPLES))
    rates = [part[drawn].sum() / max(whole[drawn].sum(), 1) for drawn in draws]
    return [float(bound) for bound in np.quantile(rates, [0.025, 0.975])]


def resampled_unit(speakers: Sequence[str]) -> str:
    return "speaker" if all(speakers) and len(set(speakers)) >= LEAST_SPEAKERS else "clip"


def by_group(
    counts: Sequence[ErrorCounts], groups: Sequence[str], rates: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Empty if no clip has a group. Otherwise those without one come under `unknown`."""
    sums: dict[str, ErrorCounts] = {}
    for one, group in zip(counts, groups, strict=True) if any(groups) else ():
        sums[group or "unknown"] = sums.get(group or "unknown", ErrorCounts()) + one
    return {
        group: {"clips": total.clips, **{rate: getattr(total, rate) for rate in rates}}
        for group, total in sorted(sums.items())
    }
