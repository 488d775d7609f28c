"""Reading what a run has recorded of its corpus: `corpus.json` and `vocabulary.json`."""

from pathlib import Path
from typing import Any, cast

from earsmith.errors import UserError
from earsmith.files import JsonObject
from earsmith.runs.folder import Run
from earsmith.runs.records import read_record
from earsmith.store.of_run import CorpusRecord
from earsmith.text.vocabulary import SavedTokenizer


def read_corpus_record(run: Run) -> CorpusRecord:
    return cast(CorpusRecord, _read(run, run.corpus_file, CorpusRecord))


def read_vocabulary(run: Run) -> SavedTokenizer:
    return cast(SavedTokenizer, _read(run, run.vocabulary_file, SavedTokenizer))


def _read(run: Run, path: Path, kind: Any) -> JsonObject:
    try:
        return read_record(path, kind)
    except ValueError as error:
        raise UserError(
            f"{path} is damaged ({error}). Restore it from a copy, or {run.train_again}."
        ) from error
