"""Writing files so that a crash leaves either the old content or the new."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from earsmith.checksums import checked_record
from earsmith.errors import NewerFormatError, UserError
from earsmith.fence import own_suffix

PARTIAL_SUFFIX = ".partial"
# For JSON that has no fixed set of keys, such as a Kubernetes manifest.
JsonObject = dict[str, Any]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, then sync that file and rename it to `path`."""
    partial = path.with_name(f".{path.name}{own_suffix()}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = path
        raise
    finally:
        remove(partial)


def remove(path: Path) -> None:
    """Delete a file, ignoring failure: NFS refuses while another client has the file open."""
    with suppress(OSError):
        path.unlink()


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """A path that is not UTF-8 is written with escapes, which read back as the same path."""
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_versioned(path: Path, kind: str, newest: int) -> JsonObject:
    """Read the JSON header of a store, run or model, refusing foreign, newer and damaged ones.

    The header holds `"format": "earsmith-<kind>"` and an integer `"version"`. Its other keys
    depend on the kind, so the caller gives the result its type.
    """
    fix = f"Restore it from a copy, or make the {kind} again."
    try:
        header = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read ({error}). {fix}") from error
    if (
        not isinstance(header, dict)
        or header.get("format") != f"earsmith-{kind}"
        or not isinstance(header.get("version"), int)
    ):
        raise UserError(f"{path} is not part of an earsmith {kind}. Name another folder.")
    if header["version"] > newest:
        raise NewerFormatError(
            f"{path} has {kind} format {header['version']}, and this earsmith reads up to "
            f"{newest}. Upgrade earsmith."
        )
    try:
        return checked_record(header)
    except ValueError as error:
        raise UserError(f"{path} is damaged or edited ({error}). {fix}") from error


def spreadsheet_cell(text: str) -> str:
    """Make text safe as one cell of a TSV file: one line, and never read as a formula."""
    text = text.replace("\t", " ").replace("\r", " ").replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text


def table_lines(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """TSV, with the first row's keys as the header."""
    for number, row in enumerate(rows):
        if not number:
            yield "\t".join(row)
        yield "\t".join(
            f"{cell:.4f}" if isinstance(cell, float) else spreadsheet_cell(str(cell))
            for cell in row.values()
        )


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "".join(f"{line}\n" for line in table_lines(rows)))


def check_table_place(path: Path, titles: str) -> None:
    """Refuse to overwrite `path` unless it is empty or a table that starts with `titles`."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(titles)) in (b"", titles.encode()):
                return
    raise UserError(f"{path} exists, and holds something else. Give -o another name.")
