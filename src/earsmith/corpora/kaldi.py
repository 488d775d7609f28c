"""A Kaldi data folder: wav.scp and text, with segments, utt2spk and spk2gender if it has them.

A command in wav.scp is never run. If it only converts or cuts one file, that file is read directly.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from earsmith.corpora.converters import CommandError, Selection, selection_of
from earsmith.corpora.parts import listed
from earsmith.corpora.paths import PROBED_PATHS, AudioLocator
from earsmith.corpora.segments import parse_seconds
from earsmith.corpora.sound_headers import SoundHeader, header_of
from earsmith.corpora.text_files import read_lines
from earsmith.corpora.trees import FileTree
from earsmith.corpora.utterance import Corpus, Rereadable, Utterance
from earsmith.errors import UserError

_NON_SPEECH_MARK = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_SIDES = {"A": 0, "B": 1, "1": 0, "2": 1}


def read(tree: FileTree, folder: str) -> Corpus | None:
    if not {"wav.scp", "text"} <= set(tree.non_audio(folder)):
        return None
    unused: list[str] = []
    return Corpus("Kaldi", Rereadable(lambda: _utterances(tree, folder, unused)), unused=unused)


def clips_by_id(tree: FileTree, folder: str) -> dict[str, tuple[str, float | None]]:
    """Each utterance's path and start, by which a store knows it."""
    ids = _read_mapping(tree, posixpath.join(folder, "text"))
    clips = ((one.path, one.start) for one in _utterances(tree, folder, []))
    return dict(zip(ids, clips, strict=True))


def _utterances(tree: FileTree, folder: str, unused: list[str]) -> Iterator[Utterance]:
    def mapping(name: str) -> dict[str, str]:
        return _read_mapping(tree, posixpath.join(folder, name))

    recordings, segments, texts = _Recordings(tree, folder), mapping("segments"), mapping("text")
    speakers, genders = mapping("utt2spk"), mapping("spk2gender")
    for key, text in texts.items():
        clip, fault = Selection(), ""
        try:
            fields = segments.get(key, "").split() if segments else [key]
            if segments and len(fields) < 3:
                raise ValueError(f"segments has no recording, start and end for {key}")
            clip = replace(recordings.selection(fields[0]))
            if segments:
                _apply_segment(clip, key, fields[1:])
            recordings.apply_side(clip, fields[0])
        except ValueError as error:
            fault = f"{tree.describe(folder)}: {error}"
        speaker = speakers.get(key, "")
        yield Utterance(
            path=clip.file or key,
            audio=recordings.locate(clip.file) if clip.file else None,
            text=_NON_SPEECH_MARK.sub(" ", text),
            speaker=speaker,
            start=clip.start,
            end=clip.end,
            channel=clip.channel,
            gender=genders.get(speaker, ""),
            fault=fault,
        )
    segmented = {fields.split()[0] for fields in segments.values() if fields}
    without_text = {
        "segments": [key for key in segments if key not in texts],
        "wav.scp": [key for key in recordings.entries if key not in (segmented or texts)],
    }
    unused.extend(
        f"{tree.describe(posixpath.join(folder, name))} has {len(keys):,} line(s) without a "
        f"transcript, which are not used: {listed(keys)}."
        for name, keys in without_text.items()
        if keys
    )


def _apply_segment(clip: Selection, key: str, fields: list[str]) -> None:
    """`fields` are a start, an end, which is -1 for the recording's, and perhaps a channel."""
    start, end, *rest = fields
    try:
        clip.cut(
            parse_seconds(start), None if re.fullmatch(r"-1(\.0*)?", end) else parse_seconds(end)
        )
        if rest:
            (channel,) = rest
            clip.pick(int(channel) if channel.isdigit() else _SIDES[channel.upper()])
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"segments gives {key} {' '.join(fields)!r}, which is not a start, an end and "
            "perhaps one of the recording's channels, counted from 0"
        ) from error


class _Recordings:
    """The part of a file that each line of wav.scp stands for."""

    def __init__(self, tree: FileTree, folder: str) -> None:
        self._tree, self._scp = tree, posixpath.join(folder, "wav.scp")
        self.entries = _read_mapping(tree, self._scp)
        self._sides = _read_mapping(tree, posixpath.join(folder, "reco2file_and_channel"))
        self.selection = lru_cache(maxsize=1024)(self._selection)
        self._header = lru_cache(maxsize=1024)(self._read_header)
        sample_paths = []
        for entry in islice(self.entries.values(), PROBED_PATHS):
            with suppress(CommandError):
                # Only the file matters here, so any rate will do.
                sample_paths.append(_parse_entry(entry, lambda _: 16_000).file)
        self.locate = AudioLocator(tree, self._scp, sample_paths)
        self._uses = Counter(self.entries.values() if self._sides else ())

    def _read_header(self, file: str) -> SoundHeader | None:
        return header_of(self._tree, self.locate(file))

    def _rate(self, file: str) -> int | None:
        return header.rate if (header := self._header(file)) else None

    def _selection(self, recording: str) -> Selection:
        if not (entry := self.entries.get(recording)):
            raise ValueError(f"wav.scp has no line for {recording}")
        try:
            return _parse_entry(entry, self._rate)
        except CommandError as error:
            raise ValueError(
                f"wav.scp changes {recording} with a command ({error}), and commands are never "
                "run: write its output to a file, and name that"
            ) from error

    def apply_side(self, clip: Selection, recording: str) -> None:
        """Take the side of a call that reco2file_and_channel names, if the file holds both."""
        side = self._sides.get(recording, "").split()[1:2]
        if side and not clip.is_mono:
            header = self._header(clip.file)
            if header.channels > 1 if header else self._uses[self.entries[recording]] > 1:
                if side[0].upper() not in _SIDES:
                    raise ValueError(
                        f"reco2file_and_channel gives {recording} the channel {side[0]}, "
                        "and only A and B, or 1 and 2, are known"
                    )
                clip.pick(_SIDES[side[0].upper()])
        # Recipes ask for the first channel of mono files too. Such a clip keeps the key that it has
        # without a channel, so that --limit and the held-out splits choose the same clips.
        if clip.channel == 0 and (header := self._header(clip.file)) and header.channels == 1:
            clip.channel = None


def _parse_entry(entry: str, rate_of: Callable[[str], int | None]) -> Selection:
    return selection_of(entry[:-1], rate_of) if entry.endswith("|") else Selection(entry)


def _read_mapping(tree: FileTree, name: str) -> dict[str, str]:
    """Read a file of `key value` lines. A missing file gives an empty mapping."""
    mapping: dict[str, str] = {}
    for number, line in read_lines(tree, name) if tree.stat(name) else ():
        if words := line.split(maxsplit=1):
            value = "".join(words[1:]).strip()
            if mapping.setdefault(words[0], value) != value:
                raise UserError(
                    f"{tree.describe(name)}, line {number}, gives {words[0]} a second, different "
                    "value. Keep one of the two lines."
                )
    return mapping
