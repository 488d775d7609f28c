"""The result of `evaluate`, for a reader. Each part is shown if the result's metric has it."""

from typing import cast

from earsmith.inference.results import EvaluationResult
from earsmith.scoring.metric import Confusion, Rates, describe_rates, rate_label, rates_in

_SHOWN_GROUPS, _SHOWN_CONFUSIONS = 10, 10
# The keys of the numerator and the denominator, for the rates that are shown with them.
_COUNTS = {"wer": ("word_errors", "words"), "cer": ("character_errors", "characters")}


def show(result: EvaluationResult) -> None:
    _show_rates(result)
    if "substitutions" in result:
        print(
            f"{result['substitutions']:,} substitutions, {result['deletions']:,} deletions, "
            f"{result['insertions']:,} insertions"
        )
    if by_corpus := result.get("by_corpus"):
        _show_corpora(by_corpus)
    if result.get("confusions"):
        _show_confusions(result["confusions"])
    if "confusion" in result:
        _show_matrix(result["labels"], result["confusion"])
    for name, groups in (
        ("accent", result["by_accent"]),
        ("gender", result["by_gender"]),
        ("age", result["by_age"]),
        ("speaker", result["by_speaker"]),
    ):
        if len(groups) > 1:
            _show_groups(name, groups, result["headline"])


def _show_rates(result: EvaluationResult) -> None:
    rates, headline, values = rates_in(result), result["headline"], dict(result)
    parts = []
    for name in sorted(rates, key=lambda name: name != headline):
        parts.append(f"{name[0].upper()}{rate_label(name)[1:]} {rates[name]:.2%}")
        if name in _COUNTS:
            errors, units = _COUNTS[name]
            parts[-1] += f" ({values[errors]:,} of {values[units]:,} {units})"
    lm = f", with {result['lm']['name']}" if result["lm"] else ""
    scope = f"on {result['clips']:,} clips ({result['split']}){lm}"
    print(f"{parts[0]} {scope}" if len(parts) == 1 else "\n".join([*parts, scope, ""]))
    if interval := values.get(f"{headline}_interval"):
        low, high = cast(list[float], interval)
        print(f"95% interval: {low:.1%} to {high:.1%}, by resampling {result['resampled']}s")


def _show_corpora(by_corpus: dict[str, Rates]) -> None:
    print("\nby corpus")
    width = max(map(len, by_corpus))
    for name, figures in by_corpus.items():
        print(
            f"  {name:<{width}}  {figures['clips']:>6,} clips  {describe_rates(rates_in(figures))}"
        )


def _show_confusions(confusions: list[Confusion]) -> None:
    print("\ncommonest errors")
    for one in confusions[:_SHOWN_CONFUSIONS]:
        reference, hypothesis = (
            text.replace(" ", "(space)") or "(nothing)" for text in (one["said"], one["heard"])
        )
        print(f"{one['count']:>6,}  {reference} -> {hypothesis}")


def _show_matrix(labels: list[str], matrix: list[list[int]]) -> None:
    width = max(map(len, labels))
    cell = len(str(max(len(labels), *map(max, matrix)))) + 1
    numbers = "".join(f"{number:>{cell}}" for number in range(1, len(labels) + 1))
    print(f"\n{'':>{cell + width + 1}}  accuracy {numbers}  (taken for)")
    for number, (label, row) in enumerate(zip(labels, matrix, strict=True), 1):
        accuracy = f"{row[number - 1] / sum(row):.1%}" if sum(row) else ""
        counts = "".join(f"{count or '.':>{cell}}" for count in row)
        print(f"{number:>{cell}} {label:<{width}}  {accuracy:>8} {counts}")


def _show_groups(name: str, groups: dict[str, Rates], rate: str) -> None:
    worst_first = sorted(groups, key=lambda group: groups[group][rate], reverse=rate != "accuracy")
    part = f", the worst {_SHOWN_GROUPS} of {len(groups):,}" * (len(groups) > _SHOWN_GROUPS)
    print(f"\n{rate_label(rate)} by {name}{part}")
    for group in worst_first[:_SHOWN_GROUPS]:
        print(f"{groups[group][rate]:>7.1%}  {groups[group]['clips']:>6,} clips  {group[:40]}")
