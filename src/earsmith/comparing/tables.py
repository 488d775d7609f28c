"""Scoring a table of transcripts."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from earsmith.comparing.matching import match_rows
from earsmith.comparing.references import References, open_references
from earsmith.comparing.transcripts import Row, Transcripts
from earsmith.console import note, warn
from earsmith.errors import UserError
from earsmith.files import write_table
from earsmith.inference.results import EvaluationResult, clip_names, clip_rows, result_of
from earsmith.remote.places import Place
from earsmith.store.blocklist import clip_name
from earsmith.text.normalise import Normaliser

_NAMED_CLIPS = 10


class ScoreResult(EvaluationResult):
    missing: list[str]
    """The clips without a row, which count as empty transcripts."""
    surplus: list[str]
    """The rows without a clip, which are left out."""


class TableHypotheses(NamedTuple):
    texts: list[str]
    """For each clip, as the system wrote it."""
    missing: list[str]
    surplus: list[str]


def score_table(
    table: Transcripts, data: Place, split: str | None, normaliser: Normaliser, output: Path | None
) -> ScoreResult:
    with open_references(data, split, normaliser, needs_audio=False) as references:
        texts, missing, surplus = hypotheses_for(table, references)
    metric = references.metric(texts)
    if output:
        write_table(output, clip_rows(metric, references.index))
    result = result_of(metric, references.index, references.split, metric.hypotheses)
    return {**result, "missing": missing, "surplus": surplus}


def hypotheses_for(table: Transcripts, references: References) -> TableHypotheses:
    """A clip without a row counts as all wrong: leaving it out would reward skipping hard clips."""
    index, names = references.index, clip_names(references.index)
    rows, spare = match_rows(
        _named_by_path(table.rows, references),
        index["path"].to_pylist(),
        index["start"].to_pylist(),
    )
    if not any(rows):
        raise UserError(
            f"No row of {table.path} names a clip of the split {references.split}. Its first is "
            f"{table.rows[0].name[:200]}, and the split's is {names[0]}. Name clips as the "
            "split does, or choose another --split."
        )
    is_as_said = (
        references.normalised(row.text) == reference
        for row, reference in zip(rows, references.texts, strict=True)
        if row
    )
    if table.other_texts and all(is_as_said):
        raise UserError(
            f"The column {table.text_title} of {table.path} holds the references themselves. Name "
            f"the system's column, as with --column {table.other_texts[0]}."
        )
    missing = [name for name, row in zip(names, rows, strict=True) if row is None]
    surplus = [row.name for row in spare]
    if len(table.titles) > 2:
        note(f"The transcripts of {table.path} are its column {table.text_title}.")
    if missing:
        warn(
            f"{len(missing):,} of the {len(names):,} clips are missing from {table.path}, and "
            f"count as empty transcripts:{_listed(missing)}"
        )
    if surplus:
        warn(
            f"{len(surplus):,} surplus row(s) of {table.path} name no clip of the split "
            f"{references.split}, and are left out:{_listed(surplus)}"
        )
    return TableHypotheses([row.text if row else "" for row in rows], missing, surplus)


def _named_by_path(rows: Sequence[Row], references: References) -> list[Row]:
    """Rows with a Kaldi id come in the corpus's order, by which two channels are told apart."""
    clips = references.clips_by_id
    order = {key: at for at, key in enumerate(clips)}
    return [
        row._replace(name=clip_name(*clips[row.name])) if row.name in clips else row
        for row in sorted(rows, key=lambda row: order.get(row.name, -1))
    ]


def _listed(names: Sequence[str]) -> str:
    more = [f"and {len(names) - _NAMED_CLIPS:,} more, which --json lists"]
    shown = [*names[:_NAMED_CLIPS], *more * (len(names) > _NAMED_CLIPS)]
    return "".join(f"\n  {name[:200]}" for name in shown)
