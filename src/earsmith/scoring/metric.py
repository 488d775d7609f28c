"""The interface of a metric, and the statistics that all metrics share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypedDict

import numpy as np
from rapidfuzz.distance import Levenshtein

from earsmith.scoring.rates import ErrorCounts, count_errors

RESAMPLES = 1_000
# A speaker's clips go wrong together, so speakers are what is resampled, if there are enough.
LEAST_SPEAKERS = 10

Rates = dict[str, float]
"""Fractions by name, such as `wer` and `cer`."""


class Confusion(TypedDict):
    said: str
    heard: str
    count: int


class Summary(TypedDict, total=False):
    """A metric's part of what `evaluate` returns. docs/scoring.md describes the keys."""

    wer: float
    cer: float
    wer_interval: list[float]
    cer_interval: list[float]
    words: int
    word_errors: int
    characters: int
    character_errors: int
    substitutions: int
    deletions: int
    insertions: int
    confusions: list[Confusion]

    accuracy: float
    accuracy_interval: list[float]
    by_class: dict[str, Rates]
    labels: list[str]
    confusion: list[list[int]]


@dataclass(frozen=True)
class ConfusionMatrix:
    labels: list[str]
    counts: list[list[int]]
    """One row per true label, and one column per predicted label."""


@dataclass(frozen=True)
class Metric(ABC):
    """The scores of one split. Both kinds of text are normalised, with one entry per clip."""

    references: Sequence[str]
    hypotheses: Sequence[str]
    language: str
    higher_is_better: ClassVar[bool] = False
    """Of the headline."""

    @cached_property
    def counts(self) -> list[ErrorCounts]:
        return list(map(count_errors, self.references, self.hypotheses))

    @cached_property
    def total(self) -> ErrorCounts:
        return sum(self.counts, ErrorCounts())

    @abstractmethod
    def rates(self, counts: ErrorCounts) -> Rates:
        """The rates of the clips whose summed counts these are.

        The headline comes first. Whatever has room for only one rate shows the first.
        """

    @property
    @abstractmethod
    def headline(self) -> str:
        """The name of the rate that matters most."""

    def error_of(self, counts: ErrorCounts) -> float:
        """The headline as an error: from 0, and lower is better."""
        return self.rates(counts)[self.headline]

    def errors_and_size(self, counts: ErrorCounts) -> tuple[int, int]:
        """The numerator and the denominator of `error_of`."""
        if self.headline == "cer":
            return counts.character_errors, counts.characters
        return counts.word_errors, counts.words

    @property
    def error(self) -> float:
        """What chooses the best weights, and what int8 must not raise."""
        return self.error_of(self.total)

    @property
    def error_name(self) -> str:
        return rate_label(self.headline)

    @abstractmethod
    def summary(self, speakers: Sequence[str], outputs: Sequence[str]) -> Summary:
        """The rates with their intervals and breakdown. `outputs` are the model's tokens."""

    @abstractmethod
    def clip_figures(self, clip: int) -> Mapping[str, float]:
        """One clip's columns in the table that `evaluate -o` writes."""

    def units(self, text: str) -> list[str]:
        """The pieces of a text that are each right or wrong, for showing where errors lie."""
        return [text]

    @property
    def separator(self) -> str:
        """What stands between two `units`."""
        return " "

    def marked_up(self, clip: int) -> list[tuple[str, str]]:
        """Stretches of a clip's text, each with the HTML element for right, missed or added."""
        reference, hypothesis = self.units(self.references[clip]), self.units(self.hypotheses[clip])
        parts = []
        for edit in Levenshtein.opcodes(reference, hypothesis):
            element = "span" if edit.tag == "equal" else "del"
            parts.append((element, reference[edit.src_start : edit.src_end]))
            if edit.tag != "equal":
                parts.append(("ins", hypothesis[edit.dest_start : edit.dest_end]))
        return [(element, self.separator.join(units)) for element, units in parts if any(units)]

    def confusion_matrix(self) -> ConfusionMatrix | None:
        """None unless the texts are labels from a closed set."""
        return None

    def by_group(self, groups: Sequence[str]) -> dict[str, Rates]:
        """`clips` and the rates of each group, such as an accent. Empty if no clip has a group."""
        sums: dict[str, ErrorCounts] = {}
        for counts, group in zip(self.counts, groups, strict=True) if any(groups) else ():
            sums[group or "unknown"] = sums.get(group or "unknown", ErrorCounts()) + counts
        return {
            group: {"clips": total.clips, **self.rates(total)}
            for group, total in sorted(sums.items())
        }


def rates_in(result: Mapping[str, object], prefix: str = "") -> Rates:
    """The rates among a result's keys, whatever its metric: all its fractions but the loss."""
    return {
        key.removeprefix(prefix): value
        for key, value in result.items()
        if key.startswith(prefix) and isinstance(value, float) and key != f"{prefix}loss"
    }


def rate_label(name: str) -> str:
    """A short name is taken for an acronym: `wer` is shown as WER, and `accuracy` as it is."""
    return name.upper() if len(name) <= 4 else name


def describe_rates(rates: Rates) -> str:
    return ", ".join(f"{rate_label(name)} {rate:.1%}" for name, rate in rates.items())


def bootstrap_interval(
    numerators: Sequence[int], denominators: Sequence[int], speakers: Sequence[str]
) -> list[float]:
    """The 95% interval of sum(numerators) / sum(denominators). Each has one entry per clip."""
    units = np.arange(len(numerators))
    if resampled_unit(speakers) == "speaker":
        units = np.unique(speakers, return_inverse=True)[1]
    above, below = np.bincount(units, numerators), np.bincount(units, denominators)
    random = np.random.default_rng(0)
    draws = (random.integers(len(above), size=len(above)) for _ in range(RESAMPLES))
    rates = [above[drawn].sum() / max(below[drawn].sum(), 1) for drawn in draws]
    return [float(bound) for bound in np.quantile(rates, [0.025, 0.975])]


def resampled_unit(speakers: Sequence[str]) -> str:
    return "speaker" if all(speakers) and len(set(speakers)) >= LEAST_SPEAKERS else "clip"
