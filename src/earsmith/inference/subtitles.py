"""SRT and WebVTT."""

import html
import re
from collections.abc import Sequence

from earsmith.families.hypothesis import Word
from earsmith.inference.cues import cues_of, is_tight

LINGER_SECONDS = 0.5
_CUE_TEXT = re.compile(r"^[\d:.,]+ --> [\d:.,]+\n((?:.+\n)*)", re.MULTILINE)


def subtitles(words: Sequence[Word], seconds: float, kind: str, text: str = "") -> str:
    """`text`, the whole transcript, tells where a script without spaces has some after all."""
    cues = cues_of(words, text)
    parts = ["WEBVTT\n"] if kind == "vtt" else []
    for number, cue in enumerate(cues, 1):
        end = min(cue.end + LINGER_SECONDS, cues[number].start if number < len(cues) else seconds)
        times = f"{_clock(cue.start)} --> {_clock(max(end, cue.start + 0.001))}"
        lines = "\n".join(cue.lines)
        # WebVTT has entities, and SRT has none.
        parts.append(
            f"{times}\n{html.escape(lines, quote=False)}\n"
            if kind == "vtt"
            else f"{number}\n{times.replace('.', ',')}\n{lines}\n"
        )
    return "\n".join(parts)


def text_of_subtitles(content: str, kind: str) -> str:
    """The words of what `subtitles` wrote, as one line."""
    lines = "".join(_CUE_TEXT.findall(content)).splitlines()
    text = "".join(
        " " * bool(index and not is_tight(lines[index - 1], line)) + line
        for index, line in enumerate(lines)
    )
    return html.unescape(text) if kind == "vtt" else text


def _clock(seconds: float) -> str:
    minutes, thousandths = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{thousandths / 1000:06.3f}"
