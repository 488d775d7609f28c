"""The verdicts that need no audio, and the findings that reject nothing."""

import re
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.console import warn
from earsmith.corpora.utterance import SPLITS
from earsmith.store.listing import Listing, strings
from earsmith.store.subsets import blocked, read_blocklist
from earsmith.text.alphabet import find_strays
from earsmith.text.languages import UNKNOWN

_SPOKEN_SYMBOLS = "[%&€$£¥₹+=@°§½¼¾²³]"


def without_blocked(listing: Listing, blocklist: Path) -> Listing:
    mask, unused = blocked(
        read_blocklist(blocklist), listing.values("path"), listing.values("start")
    )
    if unused:
        warn(f"{len(unused):,} line(s) of {blocklist} name no clip, such as {unused[0]}.")
    return listing.rejecting(mask, "excluded", "it is on the blocklist")


def with_alphabet(listing: Listing, alphabet: str | None) -> Listing:
    """Fold stray letters everywhere, and reject training clips whose letters do not fold."""
    if listing.task != "transcription":
        return listing
    normaliser, train = listing.normaliser, listing.within("train") & listing.usable
    clips_with: Counter[str] = Counter()
    for text, counts in zip(listing.values("text"), train.tolist(), strict=True):
        clips_with.update(set(text) if counts else dict.fromkeys(text, 0))
    allowed = None if alphabet is None else normaliser.lowered(alphabet)
    strays = find_strays(clips_with, int(train.sum()), normaliser.language, allowed)
    if strays.folds:
        normaliser = replace(normaliser, folds=strays.folds)
        texts = strings(map(normaliser.folded, listing.values("text")))
        listing = replace(listing, normaliser=normaliser).setting("text", texts)
        listing = listing.rejecting(pc.equal(texts, ""), "empty-text", "no letter is left")
    if strays.foreign:
        found = (" ".join(sorted(strays.foreign.intersection(t))) for t in listing.values("text"))
        details = strings(f"outside the alphabet: {text}" if text else None for text in found)
        listing = listing.rejecting(
            train & np.array(details.is_valid()), "foreign-letters", details
        )
    return listing


def findings(index: pa.Table, has_text: bool) -> dict[str, Any]:
    parts = {split: index.filter(pc.equal(index["split"], split)) for split in SPLITS}

    def shared(column: str) -> dict[str, int]:
        values = {split: part[column].unique() for split, part in parts.items()}
        counts = {
            f"{one} and {other}": pc.sum(
                pc.and_(pc.is_in(values[other], values[one]), pc.not_equal(values[other], ""))
            ).as_py()
            for one, other in combinations(SPLITS, 2)
        }
        return {pair: count for pair, count in counts.items() if count}

    def matching(column: str, pattern: str) -> int:
        return has_text and (pc.sum(pc.match_substring_regex(index[column], pattern)).as_py() or 0)

    return {
        "repeated_audio_in_train": len(parts["train"]) - len(parts["train"]["digest"].unique()),
        "shared_speakers": shared("speaker"),
        "shared_sentences": shared("text") if has_text else {},
        "clips_with_digits": int(matching("text", r"\p{Nd}")),
        "clips_with_symbols": int(matching("raw_text", _SPOKEN_SYMBOLS)),
    }


def described(header: dict[str, Any]) -> list[str]:
    """A store's findings as sentences."""
    found, normaliser, lines = header["findings"], header["normaliser"], []
    if count := found["repeated_audio_in_train"]:
        lines.append(f"{count:,} training clip(s) repeat the audio of another. They are kept.")
    for key, what in (("shared_speakers", "speaker(s)"), ("shared_sentences", "sentence(s)")):
        for pair, count in found[key].items():
            lines.append(f"{count:,} {what} are in both {pair}, which may flatter scores.")
    if count := found["clips_with_digits"]:
        unknown = normaliser["language"] == UNKNOWN
        fix = (
            "Give --language to spell them out."
            if unknown
            else "Spell them with data.replacements."
        )
        lines.append(f"{count:,} transcript(s) keep their digits. {fix}")
    if (count := found["clips_with_symbols"]) and not any(
        re.search(_SPOKEN_SYMBOLS, old) for old in normaliser["replacements"]
    ):
        lines.append(
            f"{count:,} transcript(s) hold symbols such as % or &, which are dropped. "
            "If they are spoken, spell them with data.replacements."
        )
    if folds := normaliser["folds"]:
        listed = " ".join(f"{old}→{new or '∅'}" for old, new in list(folds.items())[:30])
        lines.append(f"{len(folds)} stray letter(s) are folded: {listed}")
    return lines
