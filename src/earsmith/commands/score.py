"""`score`: the error rates of any system's transcripts."""

from pathlib import Path

from earsmith.comparing.tables import ScoreResult, score_table
from earsmith.comparing.transcripts import read_transcripts
from earsmith.errors import UserError
from earsmith.files import check_table_place
from earsmith.inference.results import CLIP_TABLE_START
from earsmith.remote.places import local_path, place_named
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import Normaliser


def score(
    hypotheses: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    language: str | None = None,
    column: str | None = None,
    output: str | Path | None = None,
) -> ScoreResult:
    """Score transcripts that another system wrote, against a split of a store or a raw corpus.

    The result has the keys of `evaluate`'s. `missing` lists the clips without a row, which count as
    empty transcripts, and `surplus` the rows without a clip.

    `hypotheses` is a table of paths and transcripts. `column` is the title of its transcripts, if
    that is not clear. `output` is a TSV file for each clip's result.
    """
    normaliser, path = Normaliser(language or UNKNOWN), local_path(hypotheses, "The transcripts")
    table = local_path(output, "The table of results") if output else None
    if table:
        check_table_place(table, CLIP_TABLE_START)
        if table.resolve() == path.resolve():
            raise UserError(f"{table} is the table that is scored. Give -o another name.")
    transcripts = read_transcripts(path, language, column)
    return score_table(transcripts, place_named(data), split, normaliser, table)
