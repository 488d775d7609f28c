"""SRT and WebVTT, less what they show that nobody says."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from earsmith.aligning.readers.unspoken import (
    dialogue_labels,
    has_words,
    label_of,
    single_spaced,
    without_notes,
)
from earsmith.aligning.records import Passage
from earsmith.errors import UserError, require_extra

_TIMING = re.compile(r"\s{0,9}-?\d[\d:., ]{0,20}-{1,3} ?>")
_FIRST_CUE = re.compile(r"\s*(?:WEBVTT|\d+\s*\n[\d:,.]+ --> )")
_WORD_TIME = re.compile(r"<[\d:.]{5,15}>")
_VTT_BLOCK = re.compile(r"(?:NOTE|STYLE|REGION)(?:\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]{1,80})?\s([^<>]{1,100})>")
_MARKUP = re.compile(r"<rt>[^<]{0,100}|</?[A-Za-z][^<>]{0,200}>|\{\\[^{}]{0,200}\}")
_NEW_SPEAKER = re.compile(r"(?:>>+|[-‐–—](?!\d)) ?")
_DASH_AFTER_SENTENCE = re.compile(r"(?<=[.!?…]) (?=[-–—] ?\w)| (?=>>)")
_SOUND = re.compile(r"\([^()]*\)|（[^（）]*）|\*[^*]*\*")
_LYRICS = re.compile(r"[♪♫][^♪♫]*[♪♫]?")
_TOUCHING_SECONDS = 0.1


class _Cue(NamedTuple):
    line_number: int
    start: float
    end: float
    lines: list[str]


def has_cues(text: str) -> bool:
    """Subtitles are often saved as .txt."""
    return bool(_FIRST_CUE.match(text))


def subtitle_passages(text: str, location: str) -> list[Passage]:
    """A passage for each speaker of each cue."""
    cues = _unrolled(sorted(_cues(text, location), key=lambda cue: cue.start))
    turns = [turn for cue in cues for turn in _turns(cue)]
    labels = dialogue_labels([turn.text for turn in turns])
    passages = []
    for turn, label in zip(turns, labels, strict=True):
        if not label and _has_capital_label(turn.text):
            label = label_of(turn.text)
        words = label.rest if label else turn.text
        if not _SOUND.fullmatch(words) and has_words(words := without_notes(words)):
            speaker = turn.speaker or (label.speaker if label else "")
            passages.append(turn._replace(text=words, speaker=speaker))
    return passages


def _cues(text: str, location: str) -> list[_Cue]:
    require_extra("pysubs2", "align", "Reading subtitles")
    from pysubs2 import SSAFile
    from pysubs2.formats.subrip import SubripFormat
    from pysubs2.formats.webvtt import WebVTTFormat

    # pysubs2 takes any line with two times for a cue's timing, even YouTube's times of words.
    lines = _WORD_TIME.sub("", text).split("\n")
    if is_vtt := text.lstrip().startswith("WEBVTT"):
        lines = list(_vtt_cue_lines(lines))
    stamp, numbers = (WebVTTFormat if is_vtt else SubripFormat).TIMESTAMP, []
    for number, line in enumerate(lines, 1):
        if len(stamp.findall(line)) == 2:
            numbers.append(number)
        elif _TIMING.match(line) and ":" in line:
            example = "00:01:02,500 --> 00:01:04,000".replace(",", "." if is_vtt else ",")
            raise UserError(
                f"{location}, line {number}, has times that cannot be read. "
                f"Write them as {example}."
            )
    if not numbers and has_words(text.replace("WEBVTT", "")):
        raise UserError(
            f"{location} has no subtitles with times. If it is plain text, name it .txt."
        )
    # pysubs2 drops a number that ends a cue, as the next cue's. The last cue is given one to drop.
    content = "\n".join([*lines, "", "0"])
    # Its time grows with the square of a run of blank lines.
    content = re.sub(r"\n\s*\n", "\n\n", content)
    events = SSAFile.from_string(content, "vtt" if is_vtt else "srt", keep_html_tags=True)
    return [
        _Cue(number, event.start / 1000, event.end / 1000, _lines_of(event.text))
        for number, event in zip(numbers, events, strict=True)
    ]


def _lines_of(text: str) -> list[str]:
    return list(filter(None, map(single_spaced, text.split(r"\N"))))


def _vtt_cue_lines(lines: Sequence[str]) -> Iterator[str]:
    """As many lines, with comments blanked and cues numbered, since pysubs2 reads WebVTT as SRT."""
    is_comment = False
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        starts_block = not before.strip()
        if _TIMING.match(line):
            is_comment = False
            yield line.replace(",", ".")
        elif _TIMING.match(after) and (starts_block or not line.strip()):
            yield "0"
        else:
            is_comment = bool(_VTT_BLOCK.match(line)) if starts_block else is_comment
            yield "" if is_comment else line


def _unrolled(cues: list[_Cue]) -> list[_Cue]:
    """Rolling captions show a line again as it moves up, or grows. Each word is kept once."""
    repeated = [0, *(_repeated_words(*pair) for pair in pairwise(cues))]
    if sum(map(bool, repeated)) < max(2, len(cues) / 3):
        return cues
    unrolled = []
    for cue, count in zip(cues, repeated, strict=True):
        lines = []
        for words in map(str.split, cue.lines):
            lines.append(" ".join(words[count:]))
            count = max(0, count - len(words))
        unrolled.append(cue._replace(lines=list(filter(None, lines))))
    return unrolled


def _repeated_words(earlier: _Cue, cue: _Cue) -> int:
    """How many words at the start of a cue are the last lines of the one before."""
    if cue.start - earlier.end > _TOUCHING_SECONDS:
        return 0
    words = _MARKUP.sub("", " ".join(cue.lines)).split()
    for line_count in range(min(len(earlier.lines), 4), 0, -1):
        tail = _MARKUP.sub("", " ".join(earlier.lines[-line_count:])).split()
        if tail and words[: len(tail)] == tail:
            return len(tail)
    return 0


def _turns(cue: _Cue) -> Iterator[Passage]:
    """A voice tag, a dash, `>>` or a name in capitals starts another speaker's turn."""
    unnamed, *named = _VOICE.split("\n".join(cue.lines))
    for voice, marked_up in [("", unnamed), *zip(named[::2], named[1::2], strict=True)]:
        text = _LYRICS.sub("", html.unescape(_MARKUP.sub("", marked_up))).strip()
        if _NEW_SPEAKER.match(text) or ">>" in text:
            text = _DASH_AFTER_SENTENCE.sub("\n", text)
        turns: list[list[str]] = [[]]
        for line in map(single_spaced, text.split("\n")):
            if (mark := _NEW_SPEAKER.match(line)) or _has_capital_label(line):
                turns.append([])
            if not _SOUND.fullmatch(line := line[mark.end() :] if mark else line):
                turns[-1].append(line)
        for words in filter(None, (single_spaced(" ".join(lines)) for lines in turns)):
            speaker = single_spaced(html.unescape(voice))
            yield Passage(words, f"line {cue.line_number}", cue.start, cue.end, speaker)


def _has_capital_label(line: str) -> bool:
    """Subtitles for the deaf name a speaker only now and then, and do so in capitals."""
    label = label_of(line)
    return bool(label and label.speaker.isupper() and not label.rest.isupper())
