"""The steps of `prepare` that concern transcripts: their alphabet, digits and symbols.

Each reads `Listing.transcripts`, so in a corpus of labels it finds nothing to do.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.store.header import StoreHeader
from earsmith.store.listing import Listing, iter_column, string_column
from earsmith.text.alphabet import find_strays
from earsmith.text.languages import UNKNOWN

# Unless they go with a number, these are dropped, although a speaker probably read them aloud.
_SPOKEN_SYMBOLS = "[%&€$£¥₹+=@°§½¼¾²³]"


class TranscriptFindings(TypedDict):
    """The part of `Findings` that concerns transcripts."""

    clips_with_digits: int
    clips_with_symbols: int
    clips_with_guessed_numbers: NotRequired[int]


def with_alphabet(listing: Listing, alphabet: str | None) -> Listing:
    """Fold stray letters in every split, and reject training clips whose letters do not fold."""
    normaliser, is_train = listing.normaliser, listing.in_splits("train") & listing.usable
    clips_per_letter: Counter[str] = Counter()
    for text, in_train in zip(iter_column(listing.transcripts()), is_train.tolist(), strict=True):
        # Letters outside train are entered with a count of 0, so that they are folded too.
        clips_per_letter.update(set(text) if in_train else dict.fromkeys(text, 0))
    allowed = None if alphabet is None else normaliser.lowered(alphabet)
    if allowed:  # A letter may be typed in a form that the texts no longer have.
        allowed += "".join(map(normaliser.respelled, allowed))
    strays = find_strays(clips_per_letter, int(is_train.sum()), normaliser.language, allowed)
    if strays.folds:
        normaliser = replace(normaliser, folds=strays.folds)
        texts = string_column(map(normaliser.folded, listing.values("text")))
        listing = replace(listing, normaliser=normaliser).with_column("text", texts)
        is_empty = np.array(pc.equal(texts, ""), bool) & ~listing.in_splits("dev", "test")
        listing = listing.with_rejections(is_empty, "empty-text", "no letter is left")
    if strays.foreign:
        foreign = (sorted(strays.foreign.intersection(text)) for text in listing.values("text"))
        details = string_column(
            f"outside the alphabet: {' '.join(letters)}" if letters else None for letters in foreign
        )
        listing = listing.with_rejections(
            is_train & np.array(details.is_valid()), "foreign-letters", details
        )
    return listing


def transcript_findings(listing: Listing) -> TranscriptFindings:
    """Only the transcripts that hold a digit or a symbol are read again."""
    raw, normaliser = listing.transcripts("raw_text"), listing.normaliser
    digits = _count_matches(listing.transcripts(), r"\p{Nd}")
    if normaliser.version == 1:
        symbols = _count_matches(raw, _SPOKEN_SYMBOLS)
        return {"clips_with_digits": digits, "clips_with_symbols": symbols}
    symbols = guesses = 0
    may_count = pc.match_substring_regex(raw, rf"\p{{Nd}}|{_SPOKEN_SYMBOLS}")
    for text in iter_column(raw.filter(may_count)):
        spoken = normaliser.spoken(normaliser.lowered(text))
        symbols += bool(re.search(_SPOKEN_SYMBOLS, spoken.text))
        guesses += spoken.guessed
    return {
        "clips_with_digits": digits,
        "clips_with_symbols": symbols,
        "clips_with_guessed_numbers": guesses,
    }


def _count_matches(texts: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(texts, pattern)).as_py() or 0)


def transcript_notes(header: StoreHeader) -> list[str]:
    """Notes for the user on kept digits, guessed numbers, dropped symbols and folded letters."""
    findings, normaliser, notes = header["findings"], header["normaliser"], []
    if count := findings["clips_with_digits"]:
        fix = (
            "Give --language to spell them out."
            if normaliser["language"] == UNKNOWN
            else "Spell them with data.replacements."
        )
        notes.append(f"{count:,} transcript(s) keep their digits. {fix}")
    if count := findings.get("clips_with_guessed_numbers", 0):
        notes.append(
            f"{count:,} transcript(s) have a number whose reading is a guess, such as a year, a "
            "time or an inflected form. Compare the index's text with its raw_text, and write out "
            "wrong ones in the corpus or with data.replacements."
        )
    # Version 1 counted the symbols before the replacements were made.
    replaces_symbols = "version" not in normaliser and any(
        re.search(_SPOKEN_SYMBOLS, old) for old in normaliser["replacements"]
    )
    if (count := findings["clips_with_symbols"]) and not replaces_symbols:
        notes.append(
            f"{count:,} transcript(s) hold symbols such as % or &, which are dropped. "
            "If they are spoken, spell them with data.replacements."
        )
    if folds := normaliser["folds"]:
        examples = " ".join(f"{old}→{new or '∅'}" for old, new in list(folds.items())[:30])
        notes.append(f"{len(folds)} stray letter(s) are folded: {examples}")
    return notes
