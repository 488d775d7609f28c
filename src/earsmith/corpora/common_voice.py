"""Mozilla Common Voice, from release 1 on. Columns are read by their titles."""

import posixpath
import re
from dataclasses import replace
from itertools import chain

from earsmith.corpora.manifests import utterances_of
from earsmith.corpora.tables import Table, open_table
from earsmith.corpora.trees import Tree
from earsmith.corpora.utterance import SPLITS, Corpus
from earsmith.errors import UserError


def read(tree: Tree, folder: str) -> Corpus | None:
    children = tree.children(folder)
    files = {name.lower(): posixpath.join(folder, name) for name in children.files}
    first_release = "cv-valid-train.csv" in files
    if not first_release and "clips" not in map(str.lower, children.folders):
        return None
    tables: dict[str, Table] = {}
    for part in (*SPLITS, "validated"):
        name = files.get(f"cv-valid-{part}.csv" if first_release else f"{part}.tsv")
        if name and (table := open_table(tree, name)):
            tables[part] = table
        elif name and (facts := tree.facts(name)) and facts.size:
            raise UserError(
                f"{tree.place(name)} has no path and sentence columns. Restore its first line."
            )
    validated = tables.pop("validated", None)
    if not tables and not validated:
        return None
    everything = utterances_of(validated, None) if validated else ()
    named = re.search(
        r"cv-corpus-(\d+(?:\.\d+)?(?:-delta)?(?:-\d{4}-\d\d-\d\d)?)", f"{folder} {tree.path}"
    )
    release = "1" if first_release else named[1] if named else None
    corpus = Corpus("Common Voice", everything, release=release, licence="CC0-1.0")
    # The smallest languages ship train.tsv, dev.tsv and test.tsv with nothing but titles.
    if not any(any(True for _ in table) for table in tables.values()):
        return replace(corpus, language=_language(folder))
    official = chain.from_iterable(utterances_of(table, part) for part, table in tables.items())
    language = "en" if first_release else _language(folder)
    return replace(corpus, utterances=official, language=language, spare=everything)


def _language(folder: str) -> str | None:
    """Before release 5 there was no locale column, and only the folder's name tells."""
    name = posixpath.basename(folder)
    first = name.partition("-")[0]
    return name if len(first) == 2 and first.isalpha() and first != "cv" else None
