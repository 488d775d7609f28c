"""The steps of `prepare` that concern transcripts: their alphabet, digits and symbols.

Each reads `Listing.transcripts`, so in a corpus of labels it finds nothing to do.
"""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.store.listing import Listing, iter_column, string_column
from earsmith.store.reader import StoreHeader
from earsmith.text.alphabet import find_strays
from earsmith.text.languages import UNKNOWN

# The normaliser drops these, although a speaker probably read them aloud.
_SPOKEN_SYMBOLS = "[%&€$£¥₹+=@°§½¼¾²³]"


def with_alphabet(listing: Listing, alphabet: str | None) -> Listing:
    """Fold stray letters in every split, and reject training clips whose letters do not fold."""
    normaliser, is_train = listing.normaliser, listing.in_splits("train") & listing.usable
    clips_per_letter: Counter[str] = Counter()
    for text, in_train in zip(iter_column(listing.transcripts()), is_train.tolist(), strict=True):
        # Letters outside train are entered with a count of 0, so that they are folded too.
        clips_per_letter.update(set(text) if in_train else dict.fromkeys(text, 0))
    allowed = None if alphabet is None else normaliser.lowered(alphabet)
    strays = find_strays(clips_per_letter, int(is_train.sum()), normaliser.language, allowed)
    if strays.folds:
        normaliser = replace(normaliser, folds=strays.folds)
        texts = string_column(map(normaliser.folded, listing.values("text")))
        listing = replace(listing, normaliser=normaliser).with_column("text", texts)
        listing = listing.with_rejections(pc.equal(texts, ""), "empty-text", "no letter is left")
    if strays.foreign:
        foreign = (sorted(strays.foreign.intersection(text)) for text in listing.values("text"))
        details = string_column(
            f"outside the alphabet: {' '.join(letters)}" if letters else None for letters in foreign
        )
        listing = listing.with_rejections(
            is_train & np.array(details.is_valid()), "foreign-letters", details
        )
    return listing


def clips_with_digits(listing: Listing) -> int:
    return _count_matches(listing.transcripts(), r"\p{Nd}")


def clips_with_symbols(listing: Listing) -> int:
    return _count_matches(listing.transcripts("raw_text"), _SPOKEN_SYMBOLS)


def _count_matches(texts: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(texts, pattern)).as_py() or 0)


def transcript_notes(header: StoreHeader) -> list[str]:
    """Sentences for the user on kept digits, dropped symbols and folded letters."""
    findings, normaliser, notes = header["findings"], header["normaliser"], []
    if count := findings["clips_with_digits"]:
        fix = (
            "Give --language to spell them out."
            if normaliser["language"] == UNKNOWN
            else "Spell them with data.replacements."
        )
        notes.append(f"{count:,} transcript(s) keep their digits. {fix}")
    replaces_symbols = any(re.search(_SPOKEN_SYMBOLS, old) for old in normaliser["replacements"])
    if (count := findings["clips_with_symbols"]) and not replaces_symbols:
        notes.append(
            f"{count:,} transcript(s) hold symbols such as % or &, which are dropped. "
            "If they are spoken, spell them with data.replacements."
        )
    if folds := normaliser["folds"]:
        examples = " ".join(f"{old}→{new or '∅'}" for old, new in list(folds.items())[:30])
        notes.append(f"{len(folds)} stray letter(s) are folded: {examples}")
    return notes
