"""A folder a label: Speech Commands with its lists, LABEL/clip, or SPLIT/LABEL/clip."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from earsmith.corpora.lines import read_lines
from earsmith.corpora.trees import Tree, is_audio
from earsmith.corpora.utterance import Corpus, Utterance, split_of_folder

NOISE_FOLDER = "_background_noise_"
_LISTS = {"validation_list.txt": "dev", "testing_list.txt": "test"}


def read_speech_commands(tree: Tree, root: str) -> Corpus | None:
    return read(tree, root) if _LISTS.keys() & set(tree.children(root).files) else None


def read(tree: Tree, root: str) -> Corpus | None:
    children = tree.children(root)
    names = [name for name in children.folders if name != NOISE_FOLDER]
    tops: list[tuple[str, str | None]] = [(root, None)]
    if names and all(map(split_of_folder, names)):
        tops = [(posixpath.join(root, name), split_of_folder(name)) for name in names]
    folders = [
        (posixpath.join(top, name), split)
        for top, split in tops
        for name in tree.children(top).folders
        if name != NOISE_FOLDER
    ]
    filled = (folder for folder, _ in folders if any(map(is_audio, tree.children(folder).files)))
    if len(list(islice(filled, 2))) < 2:
        return None
    noise = posixpath.join(root, NOISE_FOLDER)
    is_public = bool(_LISTS.keys() & set(children.files))
    named = re.search(r"speech_commands_v(\d+\.\d+)", f"{root} {tree.path}")
    return Corpus(
        "Speech Commands" if is_public else "a folder a label",
        _utterances(tree, root, folders),
        "classification",
        noise=[
            posixpath.join(noise, name) for name in tree.children(noise).files if is_audio(name)
        ],
        release=named[1] if named else None,
        licence="CC-BY-4.0" if is_public else None,
    )


def _utterances(
    tree: Tree, root: str, folders: list[tuple[str, str | None]]
) -> Iterator[Utterance]:
    listed = {
        _key(line): split
        for name, split in _LISTS.items()
        if tree.facts(posixpath.join(root, name))
        for _, line in read_lines(tree, posixpath.join(root, name))
    }
    for top, split in folders:
        for folder, files in tree.walk(top):
            for name in filter(is_audio, files):
                audio = posixpath.join(folder, name)
                path = posixpath.relpath(audio, root)
                yield Utterance(
                    path=path,
                    audio=audio,
                    text=posixpath.basename(top),
                    split=listed.get(_key(path), "train") if listed else split,
                    speaker=name.partition("_nohash_")[0] if "_nohash_" in name else "",
                )


def _key(path: str) -> str:
    """A clip stays on its list when it is saved in another format."""
    return posixpath.normpath(path.strip().strip('"').replace("\\", "/")).lower().rpartition(".")[0]
