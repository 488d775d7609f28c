"""An alignment's word times, as a TextGrid for Praat and as NIST's CTM."""

from collections.abc import Iterable, Iterator

from earsmith.aligning.records import AlignedWord, Alignment, Clip

_Interval = tuple[int, int, str]


def textgrid_lines(alignment: Alignment) -> Iterator[str]:
    """The long text form, with a tier of clips and a tier of words."""
    tiers = {
        "clips": _intervals(alignment.clips),
        "words": _intervals(word for clip in alignment.clips for word in clip.words),
    }
    total = max(round(alignment.seconds * 1000), 1, *(t[-1][1] for t in tiers.values() if t))
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "")
    yield from ("xmin = 0", f"xmax = {total / 1000}", "tiers? <exists>")
    yield from (f"size = {len(tiers)}", "item []:")
    for tier_number, (name, intervals) in enumerate(tiers.items(), 1):
        if (reached := intervals[-1][1] if intervals else 0) < total:
            intervals.append((reached, total, ""))
        yield f"    item [{tier_number}]:"
        yield '        class = "IntervalTier"'
        yield f'        name = "{name}"'
        yield "        xmin = 0"
        yield f"        xmax = {total / 1000}"
        yield f"        intervals: size = {len(intervals)}"
        for number, (start, end, text) in enumerate(intervals, 1):
            quoted = " ".join(text.split()).replace('"', '""')
            yield f"        intervals [{number}]:"
            yield f"            xmin = {start / 1000}"
            yield f"            xmax = {end / 1000}"
            yield f'            text = "{quoted}"'


def _intervals(spans: Iterable[Clip | AlignedWord]) -> list[_Interval]:
    """In milliseconds. Praat wants no gap, no overlap and no interval without length."""
    intervals, reached = list[_Interval](), 0
    for span in spans:
        start = max(round(span.start * 1000), reached)
        if start > reached:
            intervals.append((reached, start, ""))
        reached = max(round(span.end * 1000), start + 1)
        intervals.append((start, reached, span.text))
    return intervals


def ctm_lines(alignment: Alignment, name: str) -> Iterator[str]:
    """Recording, channel, start, duration, word and confidence. No field may hold a space."""
    recording = "_".join(name.split())
    for clip in alignment.clips:
        for text, start, end, confidence in clip.words:
            word = "_".join(text.split())
            yield f"{recording} 1 {start:.3f} {end - start:.3f} {word} {confidence:.3f}"
