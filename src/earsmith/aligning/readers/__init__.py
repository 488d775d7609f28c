"""Reading a loose transcript of any format into passages, in the order in which they are spoken."""

from collections.abc import Sequence
from pathlib import Path

from earsmith.aligning.readers.elan import elan_tiers
from earsmith.aligning.readers.plain_text import plain_passages
from earsmith.aligning.readers.subtitles import has_cues, subtitle_passages
from earsmith.aligning.readers.textgrid import textgrid_tiers
from earsmith.aligning.readers.tiers import spoken_passages
from earsmith.aligning.records import Passage
from earsmith.corpora.text_files import open_text
from earsmith.corpora.trees import Folder
from earsmith.errors import UserError

TIER_SUFFIXES = (".eaf", ".textgrid")
# In order of preference: the earlier formats say more about who speaks and when.
SUFFIXES = (*TIER_SUFFIXES, ".srt", ".vtt", ".txt")
FORMAT_NAMES = ".txt, .srt, .vtt, .eaf or .TextGrid"
# Ten hours of speech are about 600,000 characters. Markup and further tiers take many times that.
MAX_PLAIN_CHARACTERS, MAX_MARKED_UP_CHARACTERS = 5_000_000, 50_000_000


def read_passages(
    path: Path,
    language: str | None = None,
    tiers: Sequence[str] = (),
    *,
    recording_name: str = "",
    quiet: bool = False,
) -> list[Passage]:
    """`quiet` leaves out the notes, for a file that is read a second time."""
    suffix, location = path.suffix.lower(), str(path)
    text = _text_of(path, language, quiet)
    if suffix == ".eaf":
        found = elan_tiers(text, location, recording_name)
        passages = spoken_passages(found, tiers, location, quiet)
    elif suffix == ".textgrid":
        passages = spoken_passages(textgrid_tiers(text, location), tiers, location, quiet)
    elif suffix != ".txt" or has_cues(text):
        passages = subtitle_passages(text, location)
    else:
        passages = plain_passages(text)
    if not passages:
        raise UserError(f"{path} holds no words that could be spoken. Check it.")
    return passages


def _text_of(path: Path, language: str | None, quiet: bool) -> str:
    limit = MAX_PLAIN_CHARACTERS if path.suffix.lower() == ".txt" else MAX_MARKED_UP_CHARACTERS
    if not path.is_file():
        raise UserError(f"{path} is not a file, or is a link to one that is gone. Check it.")
    with path.open("rb") as file:
        magic = file.read(12)
    if magic == b"ooBinaryFile":
        raise UserError(f"{path} is in Praat's binary form. In Praat, use Save as text file.")
    if magic.startswith((b"PK\x03\x04", b"%PDF-", b"{\\rtf", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a document, and not plain text. Save it as plain text.")
    with open_text(Folder(path, language), str(path.absolute()), quiet=quiet) as stream:
        text = stream.read(limit + 1)
    if len(text) > limit:
        raise UserError(
            f"{path} has more than {limit:,} characters, the limit for its format. "
            "Keep only the text of this recording, or divide both."
        )
    # DOS ends a file with Ctrl-Z, and some programs pad one with zeros.
    if "\0" in (text := text.rstrip("\x1a\0")):
        raise UserError(f"{path} is not text, or is damaged. Save it again as UTF-8.")
    return text
