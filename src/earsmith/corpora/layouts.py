"""Recognising a corpus from its path."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from earsmith.corpora import common_voice, kaldi, labels, librispeech, manifests, parquet, sidecars
from earsmith.corpora.archives import open_archive
from earsmith.corpora.tables import open_table
from earsmith.corpora.trees import Folder, Tree, is_audio
from earsmith.corpora.utterance import Corpus, split_below, split_of_folder
from earsmith.errors import UserError

Reader = Callable[[Tree, str], Corpus | None]

# Layouts that a telltale file gives away. They are looked for a few folders down, too.
MARKED: tuple[Reader, ...] = (
    common_voice.read,
    labels.read_speech_commands,
    kaldi.read,
    manifests.read,
    parquet.read,
    librispeech.read,
)
# Layouts that are only an arrangement of audio files.
UNMARKED: tuple[Reader, ...] = (sidecars.read, labels.read)

_DEPTH, _FOLDERS_A_LEVEL = 4, 200
_COLUMNS = "a column of audio files (path) and one of transcripts (text or sentence)"


@dataclass(frozen=True)
class Source:
    tree: Tree
    corpus: Corpus
    is_table: bool
    """A single table that the user named: it may be one split of a larger corpus."""


def open_source(path: Path, scratch: Path) -> Source:
    """The caller closes the tree."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a corpus: a folder, an archive or a table.")
    name = os.path.abspath(path)  # noqa: PTH100 (links stay, so that relative paths hold)
    if path.is_dir():
        folder = Folder(path)
        return Source(folder, _recognise(folder, name), False)
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Save the corpus to a file, and name that.")
    if archive := open_archive(path, scratch):
        try:
            return Source(archive, _recognise(archive, "/"), False)
        except BaseException:
            archive.close()
            raise
    return Source(tree := Folder(path), _of_file(tree, name), True)


def _of_file(tree: Tree, name: str) -> Corpus:
    corpus = None
    if name.lower().endswith(".parquet"):
        corpus = parquet.of_files(tree, [name])
    elif not is_audio(name) and (table := open_table(tree, name)):
        corpus = manifests.of_tables([table])
    if corpus is None:
        raise UserError(
            f"{tree.path} is not a table of clips. Its first line must title {_COLUMNS}; "
            "in JSON Lines, each line needs such keys."
        )
    return corpus


def _recognise(tree: Tree, root: str) -> Corpus:
    level = [root]
    for _ in range(_DEPTH):
        found = {folder: corpus for folder in level if (corpus := _first(MARKED, tree, folder))}
        if found:
            return _joined(tree, root, found)
        level = [posixpath.join(up, name) for up in level for name in tree.children(up).folders]
        level = level[:_FOLDERS_A_LEVEL]
    folder = root
    while len((children := tree.children(folder)).folders) == 1 and not any(
        map(is_audio, children.files)
    ):
        folder = posixpath.join(folder, children.folders[0])
    if corpus := _first(UNMARKED, tree, folder):
        return corpus
    if not any(tree.children(root)):
        raise UserError(f"{tree.path} is empty. Name the folder that holds the corpus.")
    raise UserError(
        f"{tree.path} is not in a known layout. Known are Common Voice, LibriSpeech, Speech "
        "Commands, TIMIT, Kaldi, Parquet, audio beside .txt files, and a folder a label. For any "
        f"other, add a CSV, TSV or JSON Lines file with {_COLUMNS}."
    )


def _first(readers: tuple[Reader, ...], tree: Tree, folder: str) -> Corpus | None:
    return next(filter(None, (read(tree, folder) for read in readers)), None)


def _joined(tree: Tree, root: str, found: dict[str, Corpus]) -> Corpus:
    """One corpus from a folder a split. Any other two may be two languages, or two releases."""
    splits = {folder: split_below(root, folder) for folder in found}
    if root in found and split_of_folder(root) and _has_sibling_splits(tree, root):
        splits[root] = split_of_folder(root)
    if len(found) > 1 and not all(splits.values()):
        if sum(map(bool, splits.values())) < 2:
            listed = ", ".join(tree.place(folder) for folder in list(found)[:6])
            raise UserError(
                f"{tree.path} holds several corpora: {listed}. Name the ones to use instead."
            )
        found = {folder: corpus for folder, corpus in found.items() if splits[folder]}
    utterances = chain.from_iterable(
        (one if one.split else one._replace(split=splits[folder]) for one in corpus.utterances)
        for folder, corpus in found.items()
    )
    return replace(next(iter(found.values())), utterances=utterances)


def _has_sibling_splits(tree: Tree, folder: str) -> bool:
    """Whether `data/test` is one of a set, and not a corpus that happens to be called test."""
    siblings = tree.children(posixpath.dirname(folder)).folders
    return len(set(filter(None, map(split_of_folder, siblings)))) > 1
