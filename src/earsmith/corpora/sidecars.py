"""Audio files with a transcript of the same name beside each. TIMIT is one such corpus."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from earsmith.corpora.lines import read_lines
from earsmith.corpora.trees import Tree, is_audio
from earsmith.corpora.utterance import Corpus, Utterance, split_below

_PROBED_FOLDERS = 200
_SUFFIXES = (".txt", ".normalized.txt", ".lab")
_TIMIT_FOLDER = re.compile(r"/(dr[1-8])/([mf])\w{3}\d$", re.IGNORECASE)
_TIMIT_SPAN = re.compile(r"^\s*\d+\s+\d+\s")


def read(tree: Tree, root: str) -> Corpus | None:
    for folder, files in islice(tree.walk(root), _PROBED_FOLDERS):
        if any(transcript for _, transcript in _pairs(files)):
            if _TIMIT_FOLDER.search(folder):
                return Corpus("TIMIT", _utterances(tree, root), language="en")
            return Corpus("audio beside text files", _utterances(tree, root))
    return None


def _pairs(files: list[str]) -> Iterator[tuple[str, str | None]]:
    lowered = {name.lower(): name for name in files}
    for name in filter(is_audio, files):
        stem = name.lower().rpartition(".")[0]
        if is_audio(stem) and stem in lowered:
            continue  # SA1.WAV.wav, a converted copy of SA1.WAV
        tried = (start + suffix for start in (stem, name.lower()) for suffix in _SUFFIXES)
        yield name, next((lowered[guess] for guess in tried if guess in lowered), None)


def _utterances(tree: Tree, root: str) -> Iterator[Utterance]:
    for folder, files in tree.walk(root):
        split, timit = split_below(root, folder), _TIMIT_FOLDER.search(folder)
        base = posixpath.basename(folder)
        is_speaker = timit or (
            folder != root and not split_below(posixpath.dirname(folder), folder)
        )
        for name, transcript in _pairs(files):
            lines = read_lines(tree, posixpath.join(folder, transcript)) if transcript else ()
            text = " ".join(line for _, line in lines).strip()
            audio = posixpath.join(folder, name)
            yield Utterance(
                path=posixpath.relpath(audio, root),
                audio=audio,
                text=_TIMIT_SPAN.sub("", text) if timit else text,
                split=split,
                speaker=base if is_speaker else "",
                gender=timit[2].lower() if timit else "",
                accent=timit[1].lower() if timit else "",
            )
