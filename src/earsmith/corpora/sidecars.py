"""Audio files with a transcript of the same name beside each. TIMIT is one such corpus."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from earsmith.corpora.text_files import read_lines
from earsmith.corpora.trees import FileTree, is_audio
from earsmith.corpora.utterance import Corpus, Utterance, split_in_path

_PROBED_FOLDERS = 200
_TRANSCRIPT_SUFFIXES = (".txt", ".normalized.txt", ".lab")
_TIMIT_FOLDER = re.compile(r"/(dr[1-8])/([mf])\w{3}\d$", re.IGNORECASE)
_TIMIT_SAMPLE_RANGE = re.compile(r"^\s*\d+\s+\d+\s")


def read(tree: FileTree, root: str) -> Corpus | None:
    for folder, files in islice(tree.walk(root), _PROBED_FOLDERS):
        if any(transcript for _, transcript in _audio_with_transcripts(files)):
            if _TIMIT_FOLDER.search(folder):
                return Corpus("TIMIT", _utterances(tree, root), language="en")
            return Corpus("audio beside text files", _utterances(tree, root))
    return None


def _audio_with_transcripts(files: list[str]) -> Iterator[tuple[str, str | None]]:
    lowered = {name.lower(): name for name in files}
    for name in filter(is_audio, files):
        stem = name.lower().rpartition(".")[0]
        if is_audio(stem) and stem in lowered:
            continue  # A file such as SA1.WAV.wav is a converted copy of SA1.WAV.
        candidates = (
            start + suffix for start in (stem, name.lower()) for suffix in _TRANSCRIPT_SUFFIXES
        )
        yield (
            name,
            next((lowered[candidate] for candidate in candidates if candidate in lowered), None),
        )


def _utterances(tree: FileTree, root: str) -> Iterator[Utterance]:
    for folder, files in tree.walk(root):
        split, timit = split_in_path(root, folder), _TIMIT_FOLDER.search(folder)
        base = posixpath.basename(folder)
        is_speaker = timit or (
            folder != root and not split_in_path(posixpath.dirname(folder), folder)
        )
        for name, transcript in _audio_with_transcripts(files):
            lines = read_lines(tree, posixpath.join(folder, transcript)) if transcript else ()
            text = " ".join(line for _, line in lines).strip()
            audio = posixpath.join(folder, name)
            yield Utterance(
                path=posixpath.relpath(audio, root),
                audio=audio,
                text=_TIMIT_SAMPLE_RANGE.sub("", text) if timit else text,
                split=split,
                speaker=base if is_speaker else "",
                gender=timit[2].lower() if timit else "",
                accent=timit[1].lower() if timit else "",
            )
