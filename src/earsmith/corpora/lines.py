"""The lines of a user's text file, however it was encoded."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from earsmith.console import note
from earsmith.corpora.trees import Tree
from earsmith.errors import UserError

MAX_LINE_CHARACTERS = 1_000_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK_BYTES = 1 << 20
_SAVE_AS_UTF8 = "Save the file as UTF-8."
# UTF-8 that was read as Windows-1252 and saved again: Ã¤ for ä, â€™ for an apostrophe.
_GARBLED = re.compile(
    "Ã[\u00a1-\u00aa\u00ac-\u00ba\u00bc-\u00bfŸ]|â€[\u2122\u0153\u017e\u201c\u201d]"
)
# Letters that Western text lacks or never has inside a word, but other code pages put there.
_NOT_WESTERN = re.compile(r"[^\W\d_][³¹¿±¶¼¾†‡ƒˆ§Ÿ][a-z]|[a-z][ŠŽ][a-z]|[À-ÿ]{4}")


def read_lines(
    tree: Tree, name: str, *, quiet: bool = False, limit: int = MAX_LINE_CHARACTERS
) -> Iterator[tuple[int, str]]:
    """Numbered lines without their endings. Only CR and LF end a line."""
    place = tree.place(name)
    with tree.open(name) as file:
        text = as_text(file, place, quiet=quiet)
        for number, line in enumerate(iter(partial(text.readline, limit + 1), ""), 1):
            line = line.removesuffix("\n")
            if len(line) > limit:
                raise UserError(
                    f"{place}, line {number}, is longer than {limit:,} characters. "
                    "Give each clip or sentence a line of its own."
                )
            if not line.isascii():
                line = line.lstrip("\ufeff")
                _check_letters(line, text.encoding, f"{place}, line {number},")
            yield number, line.rstrip("\x1a\0")


def as_text(file: IO[bytes], place: str, *, quiet: bool = False) -> io.TextIOWrapper:
    """This reads the file once to learn its encoding."""
    encoding = _encoding(file, place)
    if encoding == "cp1252" and not quiet:
        note(f"note: {place} is not UTF-8, and is read as Windows-1252.")
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace")


def _check_letters(line: str, encoding: str, place: str) -> None:
    if encoding == "cp1252" and (found := _NOT_WESTERN.search(line) or re.search("\ufffd", line)):
        raise UserError(
            f"{place} is not UTF-8, and reads as {found[0]!r} in Windows-1252, so its encoding "
            f"is unknown. {_SAVE_AS_UTF8}"
        )
    if found := _GARBLED.search(line):
        try:
            line.encode("cp1252").decode()
        except UnicodeError:
            return  # Other letters of the line are sound, so the corpus shipped with this flaw.
        note(f"note: {place} holds {found[0]!r}, which looks like UTF-8 that was encoded twice.")


def _encoding(file: IO[bytes], place: str) -> str:
    block = file.read(_BLOCK_BYTES)
    for mark, encoding in _MARKS:
        if block.startswith(mark):
            return encoding
    even, odd = block[0:4096:2].count(0), block[1:4096:2].count(0)
    if max(even, odd) > max(min(len(block), 4096) // 16, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    decoder, lines, has_utf8 = codecs.getincrementaldecoder("utf-8")(), 1, False
    while True:
        try:
            has_utf8 |= not decoder.decode(block, final=not block).isascii()
        except UnicodeDecodeError as error:
            # Windows-1252 holds a valid UTF-8 sequence now and then, but not as a rule.
            text = error.object.decode(errors="replace")
            bad = text.count("\ufffd")
            good = len(text) - len(text.encode("ascii", "ignore")) - bad
            if not has_utf8 and good <= bad // 10:
                return "cp1252"
            line = lines + error.object.count(b"\n", 0, error.start)
            raise UserError(
                f"{place}, line {line}, is not UTF-8, though other lines are. "
                f"Retype that line. {_SAVE_AS_UTF8}"
            ) from None
        if not block:
            return "utf-8"
        lines += block.count(b"\n")
        block = file.read(_BLOCK_BYTES)
