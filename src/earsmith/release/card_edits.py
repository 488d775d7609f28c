"""Writing a card, and keeping the edits that its user made to the one before."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from earsmith.checksums import checked_record, file_checksum, with_checksum
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import write_json
from earsmith.release.card import CardFacts, card_text, plain_name
from earsmith.release.merging import merge_cards, with_comment
from earsmith.runs.model import CARD, CARD_VERSION, FACTS, whole_folder

_NAMED = re.compile(r"""^(?:earsmith transcribe '?|pipeline\(".*?", ")([\w./-]+)""", re.MULTILINE)


@dataclass(frozen=True)
class OldCard:
    text: str
    """As it is now."""
    generated: str | None
    """As it was before any edit. None if that is lost, and empty if it is not earsmith's."""
    received: str | None = None

    @classmethod
    def in_folder(cls, folder: Path) -> "OldCard | None":
        paths = (whole_folder(folder) / name for name in (CARD, FACTS))
        card, facts = (path.read_bytes() if path.is_file() else None for path in paths)
        return cls.of(card, facts, folder.resolve().name)

    @classmethod
    def of(cls, card: bytes | None, facts: bytes | None, name: str) -> "OldCard | None":
        """From the content of README.md and card.json. `name` is what the model is called."""
        text = (card or b"").decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        if not text.strip():
            return None
        with suppress(UserError, ValueError, TypeError, AttributeError, RecursionError):
            saved = checked_record(json.loads(facts or b""))
            if "generated" in saved:
                return cls(text, saved["generated"], saved["received"])
            # An earlier release did not keep the text, nor the name, which may have changed since.
            if (named := _NAMED.search(text)) and named[1] != plain_name(name):
                name = named[1]
            return cls(text, card_text(cast(CardFacts, saved), name, is_older=True))
        return cls(text, None if facts or "library_name: earsmith" in text.replace('"', "") else "")


def write_card(
    folder: Path, facts: CardFacts, name: str, old: OldCard | None, own: OldCard | None = None
) -> None:
    """Add the card and card.json to a model's other files.

    `name` is what a user gives as MODEL. `old` is the card that this one will replace, and `own`
    the one that these files had in the folder that they come from.
    """
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    checksums = {path.relative_to(folder).as_posix(): file_checksum(path) for path in paths}
    text = generated = card_text(facts, name)
    if own:
        text = _with_edits(text, own.text, own.generated)
    received = text if text != generated else None
    if old:  # The edits that came with an export last time give way to those that come now.
        text = _with_edits(text, old.text, (own and old.received) or old.generated)
    record = {
        "format": "earsmith-card",
        "version": CARD_VERSION,
        **facts,
        "files": sorted({*checksums, CARD, FACTS}),
        "checksums": checksums,
        "generated": generated,
        "received": received,
    }
    write_json(folder / FACTS, with_checksum(record))
    (folder / CARD).write_text(text, "utf-8", "surrogateescape")


def _with_edits(new: str, edited: str, base: str | None) -> str:
    if base is None:
        if edited == new:
            return new
        warn(
            f"The old {FACTS} is lost or damaged, so the edits to {CARD} cannot be told from old "
            "results. The old card is kept in a comment at the end of the new one."
        )
        return with_comment(new, [edited.removesuffix("\n") + "\n"])
    text, set_aside = merge_cards(base, edited, new)
    if set_aside:
        warn(
            f"{len(set_aside)} edited line(s) of {CARD} do not fit the new model or its results. "
            "They are kept in a comment at its end."
        )
    return text
