"""What differs between systems that were scored on the same clips."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa

from earsmith.comparing.references import References
from earsmith.comparing.systems import ScoredSystem
from earsmith.errors import UserError
from earsmith.inference.results import GROUPINGS, clip_names
from earsmith.scoring.metric import Metric, Rates, rate_label
from earsmith.scoring.paired import LEVEL, paired_difference

CHANGED_CLIPS = 10


class SystemScore(TypedDict):
    name: str
    rates: Rates
    missing: list[str]
    surplus: list[str]


class MovedGroup(TypedDict):
    kind: str
    """speaker, accent, gender or age."""
    group: str
    clips: int
    a: float
    b: float
    difference: float


class ChangedClip(TypedDict):
    path: str
    row: int
    """Its place among the clips that were scored."""
    errors_a: int
    errors_b: int
    reference: str
    a: str
    b: str


class Comparison(TypedDict):
    """One system against the first. docs/comparing.md describes the keys."""

    a: str
    b: str
    difference: float
    interval: list[float]
    p_value: float
    resampled: str
    is_real: bool
    verdict: str
    settings: dict[str, list[object]]
    groups: list[MovedGroup]
    changed_clips: list[ChangedClip]


class CompareResult(Comparison):
    """Its own keys are those of the first comparison."""

    split: str
    clips: int
    headline: str
    systems: list[SystemScore]
    comparisons: list[Comparison]
    page: str | None


def compare_systems(systems: Sequence[ScoredSystem], references: References) -> CompareResult:
    first, *others = systems
    if len(references.index) < 2:
        raise UserError("One clip cannot tell systems apart. Name more, with --data or --split.")
    comparisons = [_compare(first, other, references.index, len(others)) for other in others]
    return {
        **comparisons[0],
        "split": references.split,
        "clips": len(references.index),
        "headline": first.metric.headline,
        "systems": [
            {
                "name": one.name,
                "rates": one.metric.rates(one.metric.total),
                "missing": one.missing,
                "surplus": one.surplus,
            }
            for one in systems
        ],
        "comparisons": comparisons,
        "page": None,
    }


def _compare(a: ScoredSystem, b: ScoredSystem, index: pa.Table, tries: int) -> Comparison:
    """`tries` is how many systems meet `a`. Each of them is one more chance of a fluke."""
    metric = a.metric
    (errors_a, sizes), (errors_b, _) = (
        np.transpose(list(map(metric.errors_and_size, one.metric.counts))) for one in (a, b)
    )
    changes = errors_b - errors_a
    speakers, paths = index["speaker"].to_pylist(), index["path"].to_pylist()
    # Where no speaker is named, the segments of one recording still belong together.
    groups = [speaker or f"\0{path}" for speaker, path in zip(speakers, paths, strict=True)]
    found = paired_difference(-changes if metric.higher_is_better else changes, sizes, groups)
    is_by_clip = not found.is_by_group or (found.units == len(index) and not any(speakers))
    resampled = "clip" if is_by_clip else "speaker" if any(speakers) else "recording"
    is_real = found.p_value <= LEVEL / tries
    if not changes.any():
        verdict = f"There is no difference: every clip has the same {metric.error_name} in both."
    elif is_real:
        way = "better" if changes.sum() < 0 else "worse"
        verdict = f"The difference is real: {b.name} is {way} than {a.name}."
        if is_by_clip:
            few = "Too few speakers" if any(speakers) else "No speakers"
            verdict += f" {few} are named to tell whether that holds for other voices."
    elif found.p_value <= LEVEL:
        verdict = f"The difference may be chance, given that {tries} systems were tried."
    else:
        verdict = (
            f"The difference may be chance: these {found.units:,} {resampled}s do not show which "
            f"has the better {rate_label(metric.headline)}."
        )
    names, most_first = clip_names(index), np.argsort(-abs(changes), kind="stable").tolist()
    return {
        "a": a.name,
        "b": b.name,
        "difference": found.difference,
        "interval": found.interval,
        "p_value": found.p_value,
        "resampled": resampled,
        "is_real": is_real,
        "verdict": verdict,
        "settings": _differing(a, b),
        "groups": _moved_groups(metric, b.metric, index, changes.tolist()),
        "changed_clips": [
            {
                "path": names[row],
                "row": row,
                "errors_a": int(errors_a[row]),
                "errors_b": int(errors_b[row]),
                "reference": metric.references[row],
                "a": metric.hypotheses[row],
                "b": b.metric.hypotheses[row],
            }
            for row in most_first[:CHANGED_CLIPS]
            if changes[row]
        ],
    }


def _differing(a: ScoredSystem, b: ScoredSystem) -> dict[str, list[object]]:
    """Only a run knows all its settings. What any other system does not state is not compared."""
    keys = a.facts | b.facts if a.run and b.run else [key for key in a.facts if key in b.facts]
    values = {key: [a.facts.get(key), b.facts.get(key)] for key in keys}
    return {key: pair for key, pair in values.items() if pair[0] != pair[1]}


def _moved_groups(a: Metric, b: Metric, index: pa.Table, changes: list[int]) -> list[MovedGroup]:
    """The clearest first: by a group's net change over its noise, so that no tiny group leads."""
    moved: list[tuple[float, MovedGroup]] = []
    for kind in GROUPINGS:
        groups = index[kind].to_pylist()
        before, after = a.by_group(groups), b.by_group(groups)
        own: dict[str, list[int]] = {group: [] for group in before}
        for group, change in zip(groups, changes, strict=True) if len(before) > 1 else ():
            own[group or "unknown"].append(change)
        for group, its_changes in own.items():
            if net := sum(its_changes):
                rate_a, rate_b = before[group][a.headline], after[group][a.headline]
                entry = MovedGroup(
                    kind=kind,
                    group=group,
                    clips=len(its_changes),
                    a=rate_a,
                    b=rate_b,
                    difference=rate_b - rate_a,
                )
                moved.append((abs(net) / float(np.linalg.norm(its_changes)), entry))
    return [entry for _, entry in sorted(moved, key=lambda pair: -pair[0])]
