"""What transcribers write that nobody said: speakers' names, time stamps and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

CLOCK = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,:-]\d{1,3})?"
_BRACKETED_TIME = rf"\({CLOCK}(?: ?[-–>]{{1,3}} ?{CLOCK})?\)|#{CLOCK}#"
_NOTE = re.compile(
    rf"\[[^\[\]]{{0,300}}\]|\{{[^{{}}]{{0,300}}\}}|\(\([^()]{{0,300}}\)\)|{_BRACKETED_TIME}"
    r"|</?[A-Za-z][^<>\s]{0,40}(?: [^<>=]{1,20}=[^<>]{0,200})?>"
    r"|【[^【】]{0,100}】|\((?:\.{1,3}|…)\)"
)
# A longer remark in round brackets is more likely an aside that was spoken.
_SHORT_REMARK = re.compile(r"[(（][^()（）\s]{1,30}(?: [^()（）\s]{1,30})?[)）]")
_LABEL = re.compile(
    rf"(?:\[(?P<bracketed>[^\W\d][^\[\]:]{{0,39}})\]|(?P<name>[^\W\d][^:：,;!?\"“”«»()\[\]]{{0,39}}?))"
    rf"(?:(?: ?[(\[][^()\[\]]{{1,40}}[)\]])? ?(?::(?!\S)|：)"
    rf"| [(\[]?{CLOCK}[)\]]?:?$| {CLOCK}:(?!\S))"
)
_MAX_NAME_WORDS, _OPENING_LINES = 4, 10


class Label(NamedTuple):
    speaker: str
    rest: str
    """The line without the label."""


def without_notes(text: str, *, is_prose: bool = False) -> str:
    """In prose, what stands in round brackets is read aloud. Line breaks stay where they are."""
    for pattern in (_NOTE,) if is_prose else (_NOTE, _SHORT_REMARK):
        text = pattern.sub(lambda note: "\0" + "\n" * note[0].count("\n"), text)
    # The space before a note goes too where punctuation follows, as in `so [laughs], yes`.
    text = re.sub(r" ?\0(?=[,.;:!?])", "", text).replace("\0", "")
    return "\n".join(map(single_spaced, text.split("\n")))


def single_spaced(line: str) -> str:
    return " ".join(line.replace("\xad", "").split())


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def label_of(line: str) -> Label | None:
    """What could be a speaker's name, as in `Anna:`, `Dr. Li (00:12):` or `Speaker 2  0:12`."""
    if not (match := _LABEL.match(line)):
        return None
    words = (match["name"] or match["bracketed"]).split()
    # `She said:` is no name, but `Jan van Dam:` and `interviewer:` are.
    if len(words) > _MAX_NAME_WORDS or (len(words) > 1 and words[-1][0].islower()):
        return None
    return Label(" ".join(words), line[match.end() :].strip())


def dialogue_labels(lines: Sequence[str]) -> list[Label | None]:
    """Each line's label, or only None if the text is prose with a `Note:` here and there."""
    labels = list(map(label_of, lines))
    counts = Counter(label.speaker for label in labels if label)
    recurring = {name for name, count in counts.items() if count > 1}
    written = [label for label, line in zip(labels, lines, strict=True) if line]
    share = counts.total() / max(len(written), 1)
    opening = [label and label.speaker in recurring for label in written[:_OPENING_LINES]]
    is_mostly_labels = counts.total() > 1 and share >= 0.5
    takes_turns = len(recurring) > 1 and (share >= 0.1 or any(opening))
    if not (is_mostly_labels or takes_turns or any(opening[:1])):
        return [None] * len(lines)
    return [
        label if label and (label.speaker in recurring or _may_speak_once(label, share)) else None
        for label in labels
    ]


def _may_speak_once(label: Label, labelled_share: float) -> bool:
    """In a script without capitals, nothing else tells a name from the start of a sentence."""
    return label.speaker[0].isupper() or labelled_share > 0.9
