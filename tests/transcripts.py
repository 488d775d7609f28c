"""Loose transcripts in each format, for the tests of `align`."""

from xml.sax.saxutils import escape

from support import write_files

from earsmith.aligning.readers import read_passages


def read(folder, name, content, **options):
    return read_passages(write_files(folder, {name: content}) / name, **options)


def turns(passages):
    return [(passage.speaker, passage.text) for passage in passages]


def srt(cues):
    """`cues` has a start, an end and a text for each. All times are under a minute."""
    return "".join(
        f"{number}\n"
        + f"00:00:{start:06.3f} --> 00:00:{end:06.3f}".replace(".", ",")
        + f"\n{text}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )


def short_textgrid(tiers):
    """`tiers` maps names to intervals, or to points, which have one time."""
    values = [0, 60, "<exists>", len(tiers)]
    for name, entries in tiers.items():
        kind = "IntervalTier" if len(entries[0]) == 3 else "TextTier"
        values += [f'"{kind}"', f'"{name}"', 0, 60, len(entries)]
        for *times, text in entries:
            values += [*times, '"' + text.replace('"', '""') + '"']
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + "\n".join(map(str, values))


def eaf(*tiers, header=""):
    """Each tier is its attributes and annotations: (start, end, text), or (parent's id, text).

    An annotation's id is its text. A time of None is a slot without one.
    """
    slots, body = [], ""
    for attributes, annotations in tiers:
        body += f"<TIER {attributes}>\n"
        for *place, text in annotations:
            if len(place) == 1:
                kind, where = "REF", f'ANNOTATION_REF="{place[0]}"'
            else:
                kind = "ALIGNABLE"
                where = f'TIME_SLOT_REF1="t{len(slots)}" TIME_SLOT_REF2="t{len(slots) + 1}"'
                slots += ["" if at is None else f'TIME_VALUE="{round(at * 1000)}"' for at in place]
            body += (
                f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{escape(text)}" {where}>\n'
                f"<ANNOTATION_VALUE>{escape(text)}</ANNOTATION_VALUE>\n"
                f"</{kind}_ANNOTATION></ANNOTATION>\n"
            )
        body += "</TIER>\n"
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{n}" {at}/>\n' for n, at in enumerate(slots))
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT FORMAT="3.0">\n'
        f"<HEADER>{header}</HEADER>\n<TIME_ORDER>\n{order}</TIME_ORDER>\n{body}"
        "</ANNOTATION_DOCUMENT>\n"
    )
