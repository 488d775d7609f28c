"""The result of `evaluate`, for a reader."""

from typing import Any

_SHOWN_GROUPS, _SHOWN_CONFUSIONS = 10, 10


def show(result: dict[str, Any]) -> None:
    if "accuracy" in result:
        _classes(result)
    else:
        _rates(result)
    for name in ("accent", "gender", "age", "speaker"):
        if len(groups := result[f"by_{name}"]) > 1:
            _groups(name, groups, result.get("headline", "accuracy"))


def _classes(result: dict[str, Any]) -> None:
    print(f"Accuracy {result['accuracy']:.2%} on {result['clips']:,} clips ({result['split']})")
    print(_interval(result, "accuracy"), end="\n\n")
    labels, matrix = result["labels"], result["confusion"]
    wide = max(map(len, labels))
    cell = len(str(max(len(labels), *map(max, matrix)))) + 1
    numbers = "".join(f"{number:>{cell}}" for number in range(1, len(labels) + 1))
    print(f"{'':>{cell + wide + 1}}  accuracy {numbers}  (taken for)")
    for number, (label, row) in enumerate(zip(labels, matrix, strict=True), 1):
        accuracy = f"{row[number - 1] / sum(row):.1%}" if sum(row) else ""
        counts = "".join(f"{count or '.':>{cell}}" for count in row)
        print(f"{number:>{cell}} {label:<{wide}}  {accuracy:>8} {counts}")


def _rates(result: dict[str, Any]) -> None:
    lines = {
        "wer": f"WER {result['wer']:.2%} ({result['word_errors']:,} of {result['words']:,} words)",
        "cer": f"CER {result['cer']:.2%} ({result['character_errors']:,} of "
        f"{result['characters']:,} characters)",
    }
    print(lines.pop(result["headline"]), *lines.values(), sep="\n")
    lm = f", with {result['lm']['name']}" if result["lm"] else ""
    print(f"on {result['clips']:,} clips ({result['split']}){lm}\n")
    print(_interval(result, result["headline"]))
    print(", ".join(f"{result[k]:,} {k}" for k in ("substitutions", "deletions", "insertions")))
    if result["confusions"]:
        print("\ncommonest errors")
    for one in result["confusions"][:_SHOWN_CONFUSIONS]:
        said, heard = (one[key].replace(" ", "(space)") or "(nothing)" for key in ("said", "heard"))
        print(f"{one['count']:>6,}  {said} -> {heard}")


def _interval(result: dict[str, Any], rate: str) -> str:
    low, high = result[f"{rate}_interval"]
    return f"95% interval: {low:.1%} to {high:.1%}, by resampling {result['resampled']}s"


def _groups(name: str, groups: dict[str, dict[str, Any]], rate: str) -> None:
    ranked = sorted(groups, key=lambda group: groups[group][rate], reverse=rate != "accuracy")
    part = f", the worst {_SHOWN_GROUPS} of {len(ranked):,}" * (len(ranked) > _SHOWN_GROUPS)
    print(f"\n{rate if rate == 'accuracy' else rate.upper()} by {name}{part}")
    for group in ranked[:_SHOWN_GROUPS]:
        print(f"{groups[group][rate]:>7.1%}  {groups[group]['clips']:>6,} clips  {group[:40]}")
