"""Plain text: a book, a script or an interview, however its lines are broken."""

import re
from collections.abc import Sequence

from earsmith.aligning.readers.unspoken import (
    CLOCK,
    dialogue_labels,
    has_words,
    single_spaced,
    without_notes,
)
from earsmith.aligning.records import Passage

_TIME_RANGE = rf"(?:{CLOCK}|\d+\.\d+)(?: ?[-–>,]{{1,3}} ?| )(?:{CLOCK}|\d+\.\d+)"
_BRACKETED_STAMP = re.compile(rf"^[(\[#](?:{_TIME_RANGE}|{CLOCK})[)\]#](?: [-–])? ?")
_BARE_STAMP = re.compile(rf"^(?:{_TIME_RANGE}|{CLOCK})(?: [-–])?(?: |$)")
_SENTENCE_END = re.compile(r"[.!?…。！？؟।۔።][\"'”’»«)\]]{0,2}$")
_BROKEN_WORD = re.compile(r"(?<![^\W\d_])([^\W\d_]+)-\n([^\W\d_]+)")
_MAX_WRAPPED_WIDTH = 132


def plain_passages(text: str) -> list[Passage]:
    """A passage for each line, or for each run of lines that only the margin has broken."""
    written = [single_spaced(line) for line in text.split("\n")]
    wraps = _wraps(written)
    lines = _without_time_stamps(written)
    labels = dialogue_labels(lines)
    spoken = "\n".join(
        label.rest if label else line for label, line in zip(labels, lines, strict=True)
    )
    lines = without_notes(spoken, is_prose=not any(labels)).split("\n")
    vocabulary = set(re.findall(r"\w+", text.lower()))

    passages, speaker, first = [], "", 0
    for index, label in enumerate(labels):
        speaker = label.speaker if label else speaker
        if wraps[index] and not labels[index + 1]:
            continue
        if has_words(words := "\n".join(filter(None, lines[first : index + 1]))):
            place = f"line {first + 1}" if first == index else f"lines {first + 1}-{index + 1}"
            passages.append(Passage(_unhyphenated(words, vocabulary), place, speaker=speaker))
        first = index + 1
    return passages


def _wraps(lines: Sequence[str]) -> list[bool]:
    """For each line, whether it ends only because the next word did not fit."""
    lengths = sorted(len(line) for line in lines if line) or [0]
    width = lengths[len(lengths) * 9 // 10]
    return [
        bool(line and following)
        and width <= _MAX_WRAPPED_WIDTH
        and len(line) + 1 + len(following.partition(" ")[0]) > 0.85 * width
        and not _SENTENCE_END.search(line)
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
    ]


def _without_time_stamps(lines: Sequence[str]) -> list[str]:
    """One line that starts with `10:30` says a time. Where many do, it is a stamp."""
    lines = [_BRACKETED_STAMP.sub("", line) for line in lines]
    stamped = sum(bool(_BARE_STAMP.match(line)) for line in lines)
    if stamped >= max(2, 0.2 * sum(map(bool, lines))):
        return [_BARE_STAMP.sub("", line) for line in lines]
    return ["" if _BARE_STAMP.fullmatch(line) else line for line in lines]


def _unhyphenated(text: str, vocabulary: set[str]) -> str:
    """Rejoin words that the margin broke. The hyphen goes if the text has the word without it."""

    def joined(match: re.Match[str]) -> str:
        whole = match[1] + match[2]
        return whole if whole.lower() in vocabulary else f"{match[1]}-{match[2]}"

    return _BROKEN_WORD.sub(joined, text)
