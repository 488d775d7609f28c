"""The commands that fetch, prepare and describe corpora."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import earsmith
from earsmith.cli import options
from earsmith.console import duration, size

if TYPE_CHECKING:
    from earsmith.store.summary import SplitSummary, StoreSummary

_MAX_SHOWN_SYMBOLS = 120


def download(
    name: Annotated[str, Argument(help="speech-commands, or librispeech-dev-clean and the like.")],
    folder: Annotated[Path, Argument(metavar="DIR")],
    mirror: Annotated[
        str | None, Option(metavar="URL", help="A folder on another server with the same file.")
    ] = None,
) -> None:
    """Fetch a public corpus. There is no need to unpack it."""
    print(earsmith.download(name, folder, mirror=mirror))


def prepare(
    corpora: Annotated[
        list[str], Argument(metavar="CORPUS...", help="Folders, archives or tables: paths or URLs.")
    ],
    output: Annotated[str, Option("--output", "-o", metavar="STORE", help="A folder, or a URL.")],
    language: options.Language = None,
    limit: options.Limit = None,
    exclude: options.Exclude = None,
    storage: options.Storage = None,
    all_validated: options.AllValidated = False,
    include: options.Include = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Check every clip of a corpus, and pack it into a store."""
    from earsmith.settings.loading import parse_assignments

    summary = earsmith.prepare(
        corpora,
        output,
        language=language,
        limit=limit,
        exclude=exclude,
        storage=storage,  # type: ignore[arg-type]
        all_validated=all_validated or None,
        include=include or None,
        config=config,
        settings=parse_assignments(assignments or ()),
    )
    _print_summary(summary, as_json)


def inspect(
    store: Annotated[str, Argument(help="A folder, or a URL.")], as_json: options.Json = False
) -> None:
    """Show what a store holds, and what was rejected."""
    _print_summary(earsmith.inspect(store), as_json)


def _print_summary(summary: "StoreSummary", as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, ensure_ascii=False))
        return
    print(
        f"{summary['store']}: {summary['clips']:,} clips, {duration(summary['hours'] * 3600)}, "
        f"{size(summary['bytes'])}, {summary['task']}, language {summary['language']}\n\n"
        "split      clips    hours  speakers  shortest   median  longest  rejected"
    )
    splits = summary["splits"]
    for name, split in splits.items():
        print(
            f"{name:<5} {split['clips']:>10,} {split['hours']:>8.2f} {split['speakers']:>9,} "
            f"{split['shortest_seconds']:>7.1f} s {split['median_seconds']:>6.1f} s "
            f"{split['longest_seconds']:>6.1f} s {sum(split['rejected'].values()):>9,}"
        )
    title = "alphabet" if "alphabet" in splits["train"] else "labels"
    known = _symbols(splits["train"])
    print(f"\n{title} of train ({len(known)}): {_abbreviated(known)}")
    for name in ("dev", "test"):
        if unseen := sorted(set(_symbols(splits[name])) - set(known)):
            print(f"in {name} but not in train: {_abbreviated(unseen)}")
    for name, split in splits.items():
        if reasons := ", ".join(f"{n:,} {reason}" for reason, n in split["rejected"].items()):
            print(f"rejected from {name}: {reasons}")
    if summary["rejected"]:
        print(f"Each is named in {summary['store']}/rejected.tsv.")
    for line in (*summary["unused"], *summary["notes"]):
        print(line)


def _symbols(split: "SplitSummary") -> Sequence[str]:
    """The split's letters or its labels, whichever it has."""
    return split.get("alphabet") or split.get("labels", [])


def _abbreviated(symbols: Sequence[str]) -> str:
    return " ".join(symbols[:_MAX_SHOWN_SYMBOLS]) + " ..." * (len(symbols) > _MAX_SHOWN_SYMBOLS)


def verify(
    path: Annotated[str, Argument(help="A store, a run, a model or an export: a path or a URL.")],
    as_json: options.Json = False,
) -> None:
    """Check every file against its checksum."""
    result = earsmith.verify(path)
    if as_json:
        print(json.dumps(result))
        return
    checked, unchecked = result["checked"], result["unchecked"]
    print(f"No damage is found in the {result['kind']} {path}.", end=" ")
    print(f"{len(checked):,} file(s) match their checksums.")
    if unchecked:
        print("These have none, and are checked only as far as their content allows:")
        print(*(f"  {name}" for name in unchecked), sep="\n")


COMMANDS = (download, prepare, inspect, verify)
