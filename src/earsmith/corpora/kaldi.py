"""A Kaldi data folder: wav.scp and text, with segments, utt2spk and spk2gender if it has them.

A command in wav.scp is never run. If it only converts one file, that file is read directly.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import islice

from earsmith.corpora.lines import read_lines
from earsmith.corpora.manifests import seconds_of
from earsmith.corpora.paths import PROBED_PATHS, Locator
from earsmith.corpora.trees import Tree, is_audio
from earsmith.corpora.utterance import Corpus, Utterance
from earsmith.errors import UserError

_CONVERTERS = {"cat", "ffmpeg", "flac", "sox", "sph2pipe"}
_FORMAT_WORDS = re.compile(r"-.*|\d+k?|wav|rif|sph|flac|mp3|pcm_s16le|signed(-integer)?|pipe:1?")
_NOT_SPEECH = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")


def read(tree: Tree, folder: str) -> Corpus | None:
    if not {"wav.scp", "text"} <= set(tree.children(folder).files):
        return None
    return Corpus("Kaldi", _utterances(tree, folder))


def _utterances(tree: Tree, folder: str) -> Iterator[Utterance]:
    def pairs(name: str) -> dict[str, str]:
        return _pairs(tree, posixpath.join(folder, name))

    commands, segments = pairs("wav.scp"), pairs("segments")
    speakers, genders = pairs("utt2spk"), pairs("spk2gender")
    files = {recording: _file_of(command) for recording, command in commands.items()}
    scp = posixpath.join(folder, "wav.scp")
    locate = Locator(tree, scp, islice(filter(None, files.values()), PROBED_PATHS))
    readings: dict[str | None, set[str]] = {}
    for recording, file in files.items():
        readings.setdefault(file, set()).add(commands[recording])

    for key, text in pairs("text").items():
        recording, start, end, fault = key, None, None, ""
        if segments:
            try:
                recording, first, last = segments[key].split()[:3]
                start, end = seconds_of(first), None if last == "-1" else seconds_of(last)
            except (KeyError, ValueError):
                fault = f"segments has no recording, start and end for {key}"
        file = files.get(recording)
        if not fault and recording not in files:
            fault = f"wav.scp has no line for {recording}"
        elif not fault and (not file or len(readings[file]) > 1):
            fault = (
                f"wav.scp changes {recording} with a command, and commands are never run: "
                "write its output to a file, and name that"
            )
        speaker = speakers.get(key, "")
        yield Utterance(
            path=file or key,
            audio=locate(file) if file else None,
            text=_NOT_SPEECH.sub(" ", text),
            speaker=speaker,
            start=start,
            end=end,
            gender=genders.get(speaker, ""),
            fault=f"{tree.place(folder)}: {fault}" if fault else "",
        )


def _pairs(tree: Tree, name: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for number, line in read_lines(tree, name) if tree.facts(name) else ():
        if words := line.split(maxsplit=1):
            value = "".join(words[1:]).strip()
            if pairs.setdefault(words[0], value) != value:
                raise UserError(
                    f"{tree.place(name)}, line {number}, gives {words[0]} a second, different "
                    "value. Keep one of the two lines."
                )
    return pairs


def _file_of(entry: str) -> str | None:
    if not entry.endswith("|"):
        return entry
    try:
        program, *words = shlex.split(entry[:-1])
    except ValueError:
        return None
    files = [word for word in words if not _FORMAT_WORDS.fullmatch(word)]
    cuts = {"-ss", "-to", "-map_channel", "--skip", "--until"} & set(words)
    if posixpath.basename(program) not in _CONVERTERS or cuts or len(files) != 1:
        return None
    return files[0] if is_audio(files[0]) or files[0].lower().endswith((".wv1", ".wv2")) else None
