"""Opening the folder, archive or table that a user names, at a path or a URL."""

import os
import posixpath
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from earsmith.corpora import (
    labels,
    webdataset,
)
from earsmith.corpora.archive_folders import (
    ARCHIVE_SUFFIX,
    ArchiveFolders,
    find_archives,
)
from earsmith.corpora.archives import open_archive
from earsmith.corpora.layouts import corpus_of_file, recognise
from earsmith.corpora.parts import (
    EXTRA_NAMES,
    listed,
    split_among_siblings,
    split_of_name,
    with_split,
)
from earsmith.corpora.paths import PROBED_PATHS
from earsmith.corpora.remote_tree import RemoteTree
from earsmith.corpora.trees import FileTree, Folder
from earsmith.corpora.utterance import Corpus, split_named
from earsmith.errors import UserError
from earsmith.remote.places import Place
from earsmith.remote.url import RemoteError, Url
from earsmith.settings.data import DataSettings

# Archives are looked for in this many folders of a corpus, and beside a table in fewer.
_ARCHIVE_SEARCH_FOLDERS, _ARCHIVE_SEARCH_FOLDERS_BESIDE_TABLE = 500, 20
_SHARD = re.compile(r"/(audio_+|recording\.)\d+\.tar$")
_NAME_A_CORPUS = "Name a corpus: a folder, an archive or a table."


@dataclass(frozen=True)
class Source:
    """A corpus that the user named, with the file tree that holds it."""

    tree: FileTree
    corpus: Corpus
    is_table: bool
    """Whether the user named a single table, which may be one split of a larger corpus."""
    corpus_key: str = ""
    """Equal for the sources that are splits of one corpus, as train.csv and dev.csv are."""


def open_source(
    path: Place, scratch: Path, settings: DataSettings, *, is_alone: bool = True
) -> Source:
    """Open a folder, archive or table, and recognise its layout. The caller closes the tree.

    `is_alone` is whether the user named no other corpus.
    """
    opened = _open_remote(path, scratch) if isinstance(path, Url) else _open_local(path, scratch)
    opened.tree.root, opened.tree.language = opened.name, settings.language
    opened.tree.column_titles = {str(role): title for role, title in settings.columns.items()}
    with ExitStack() as on_failure:
        on_failure.callback(opened.tree.close)
        if opened.is_archive:
            source = _source_of_archive(opened.tree, is_alone)
        else:
            source = _source_of_files(opened.tree, opened.name, opened.is_table, scratch)
            if not is_alone:
                source = _with_split_of_parents(source, opened.name)
        if not is_alone:
            source = replace(source, corpus_key=_corpus_key(path, source.is_table))
        on_failure.pop_all()
    return source


def _corpus_key(path: Place, is_table: bool) -> str:
    """The path up to the word that names its split, or all of it if none does."""
    outside, folder = _surroundings(path)
    name = path.path if isinstance(path, Url) else os.path.abspath(path)  # noqa: PTH100
    above = [
        one for one in (posixpath.dirname(folder), folder) if split_among_siblings(outside, one)
    ]
    if is_table and not above and path.name.lower().partition(".")[0] in EXTRA_NAMES:
        return posixpath.join(folder, "")  # Common Voice's other.tsv belongs with its train.tsv.
    if not (above or (split_named if is_table else split_of_name)(name)):
        return name
    parent, part = posixpath.split(above[0] if above else name)
    word = next(word for word in re.finditer("[a-z]+", part.lower()) if split_named(word[0]))
    return posixpath.join(parent, part[: word.start()])


def _surroundings(path: Place) -> tuple[FileTree, str]:
    """The tree that a corpus lies in, and the name of its parent folder there."""
    if isinstance(path, Url):
        return RemoteTree(path, is_folder=False), path.parent.path
    return Folder(path), posixpath.dirname(os.path.abspath(path))  # noqa: PTH100


class _Opened(NamedTuple):
    tree: FileTree
    name: str
    """The name in the tree of what the user named."""
    is_table: bool
    is_archive: bool = False


def _open_local(path: Path, scratch: Path) -> _Opened:
    if not path.exists():
        raise UserError(f"{path} does not exist. {_NAME_A_CORPUS}")
    # Links are not resolved, so that a table's relative paths start from where the user sees it.
    name = os.path.abspath(path)  # noqa: PTH100
    if path.is_dir():
        return _Opened(Folder(path), name, False)
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Save the corpus to a file, and name that.")
    if archive := open_archive(path, path.stat().st_size, scratch):
        return _Opened(archive, "/", False, is_archive=True)
    return _Opened(Folder(path), name, True)


def _open_remote(url: Url, scratch: Path) -> _Opened:
    url.check_exists(_NAME_A_CORPUS)
    if (stat := url.stat()) is None:
        return _Opened(RemoteTree(url, is_folder=True), url.path, False)
    if archive := open_archive(url, stat.size, scratch):
        return _Opened(archive, "/", False, is_archive=True)
    return _Opened(RemoteTree(url, is_folder=False), url.path, True)


def _source_of_archive(tree: FileTree, is_alone: bool) -> Source:
    """The rows that the content gives no split take it from the archive's name or folder."""
    # A WebDataset's JSON files may each pass for a table of one row, so it is tried first.
    samples = None if labels.folders_are_labels(tree) else webdataset.read(tree, "/")
    corpus = samples or recognise(tree, "/")
    path = tree.path
    outside, folder = _surroundings(path)
    split = split_of_name(path.name)
    if split_of_name(folder) or (split and is_alone and not samples):
        siblings = filter(ARCHIVE_SUFFIX.search, outside.children(folder).files)
        # A lone test.zip is more likely a corpus to try things on than a test split.
        if is_alone and not samples and set(map(split_of_name, siblings)) <= {split, None}:
            split = None
        split = split or split_among_siblings(outside, folder)
    return Source(tree, with_split(corpus, split), False)


def _source_of_files(files: FileTree, name: str, is_table: bool, scratch: Path) -> Source:
    """Archives count as folders only if the corpus cannot be read without them."""

    def source_in(tree: FileTree) -> Source:
        if is_table:
            return Source(tree, corpus_of_file(tree, name), True)
        corpus = recognise(tree, name)
        return Source(tree, with_split(corpus, split_among_siblings(tree, name)), False)

    search = (
        find_archives(files, posixpath.dirname(name), _ARCHIVE_SEARCH_FOLDERS_BESIDE_TABLE)
        if is_table
        else find_archives(files, name, _ARCHIVE_SEARCH_FOLDERS)
    )
    tree = ArchiveFolders(files, scratch, shows_archives=False)
    may_be_packed = bool(search.archives) and not search.is_unpacked
    try:
        source = source_in(tree)
        is_packed = may_be_packed and not _finds_audio(source)
    except UserError as error:
        if not may_be_packed or isinstance(error, RemoteError):
            raise
        is_packed = True
    if is_packed:
        return source_in(ArchiveFolders(files, scratch, shows_archives=True))
    # The rows of NeMo and Shar lead into their shards by themselves.
    unread = [files.describe(archive) for archive in search.archives if not _SHARD.search(archive)]
    if unread and not is_table:
        source.corpus.unused.append(
            f"Archives beside unpacked audio are not read: {listed(unread)}. Name one to add it."
        )
    return source


def _with_split_of_parents(source: Source, name: str) -> Source:
    """Among several corpora, train/list.csv and test/crowd are splits by the folders above them."""
    parent = posixpath.dirname(name)
    splits = (split_among_siblings(source.tree, f) for f in (parent, posixpath.dirname(parent)))
    return replace(source, corpus=with_split(source.corpus, next(filter(None, splits), None)))


def _finds_audio(source: Source) -> bool:
    first_rows = islice(source.corpus.utterances, PROBED_PATHS)
    return any(row.find_audio() for row in first_rows)
