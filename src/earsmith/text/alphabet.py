"""Which letters belong in a corpus's alphabet, and what becomes of the others."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from earsmith.text.languages import own_letters

# With fewer clips, being rare says nothing about a letter.
LARGE_CORPUS_CLIPS = 500
RARE_SHARE, RARE_CLIPS = 0.001, 3
MAIN_SCRIPT_SHARE = 0.01

# Letters that Unicode does not take apart.
_FOLDS = {"æ": "ae", "œ": "oe", "ß": "ss", "þ": "th", **dict.fromkeys("ʻʼʿʾ", "")}
_FOLDS |= dict(zip("øłđðıħəŧ", "olddihet", strict=True))
_ONE_SCRIPT = {"HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC", "HANGUL"}


@dataclass(frozen=True)
class Strays:
    folds: dict[str, str]
    foreign: frozenset[str]
    """Letters with no stand-in. A training clip that holds one is rejected."""


def find_strays(
    clips_with: Mapping[str, int], clips: int, language: str, alphabet: str | None
) -> Strays:
    """`clips_with` counts the training clips that hold each letter. `alphabet` is the user's."""
    letters = set(clips_with) - {" "}
    if alphabet is not None:
        kept = set(alphabet)
    elif clips < LARGE_CORPUS_CLIPS:
        kept = letters
    else:
        kept = _belonging(clips_with, clips, language)
    folds = {letter: _fold(letter, kept) for letter in sorted(letters - kept)}
    return Strays(
        {letter: fold for letter, fold in folds.items() if fold is not None},
        frozenset(letter for letter, fold in folds.items() if fold is None),
    )


def _belonging(clips_with: Mapping[str, int], clips: int, language: str) -> set[str]:
    rare = max(RARE_CLIPS, RARE_SHARE * clips)
    kept = {letter for letter, count in clips_with.items() if count > rare} | {"'"}
    if (own := own_letters(language)) is not None:
        return kept | own
    scripts: Counter[str] = Counter()
    for letter, count in clips_with.items():
        scripts[_script(letter)] += count
    main = {script for script, count in scripts.items() if count >= MAIN_SCRIPT_SHARE * clips}
    shared = {"COMBINING", "MODIFIER", "ZERO", "DIGIT"}
    return kept | {letter for letter in clips_with if _script(letter) in main | shared}


def _script(letter: str) -> str:
    word = unicodedata.name(letter, "CJK").split()[0]
    return "CJK" if word in _ONE_SCRIPT else word


def _fold(letter: str, kept: set[str]) -> str | None:
    if letter == "'" or unicodedata.name(letter, "").startswith("COMBINING"):
        return ""
    base = unicodedata.normalize("NFD", letter)[0]
    for fold in (base, _FOLDS.get(base)):
        if fold is not None and set(fold) <= kept:
            return fold
    return None
