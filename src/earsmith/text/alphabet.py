"""Finding the stray letters of a corpus, which are folded or get their clips rejected."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from earsmith.text.languages import native_letters

# In a smaller corpus, even the letters of its own language can be rare.
LARGE_CORPUS_CLIPS = 500
RARE_SHARE, RARE_CLIPS = 0.001, 3
MAIN_SCRIPT_SHARE = 0.01

# Unicode has no decomposition for these letters, so their folds are listed here.
_EXTRA_FOLDS = {"æ": "ae", "œ": "oe", "ß": "ss", "þ": "th", **dict.fromkeys("ʻʼʿʾ", "")}
_EXTRA_FOLDS |= dict(zip("øłđðıħəŧ", "olddihet", strict=True))
# The colon, the gershayim and the tsheg, where they are part of a word.
_INNER_MARKS = frozenset(":\u05f4\u0f0b")
_CJK_SCRIPTS = {"HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC", "HANGUL"}


@dataclass(frozen=True)
class StrayLetters:
    folds: dict[str, str]
    """The replacement for each stray letter that has one, such as e for é."""
    foreign: frozenset[str]
    """Stray letters with no replacement. A training clip that holds one is rejected."""


def find_strays(
    clips_per_letter: Mapping[str, int], clips: int, language: str, alphabet: str | None
) -> StrayLetters:
    """Find the letters outside `alphabet`, which is inferred from the corpus if it is None.

    `clips_per_letter` counts the training clips that hold each letter, out of `clips` in all.
    """
    letters = set(clips_per_letter) - {" "}
    if alphabet is not None:
        kept = set(alphabet)
    elif clips < LARGE_CORPUS_CLIPS:
        kept = letters
    else:
        kept = _infer_alphabet(clips_per_letter, clips, language)
    folds = {letter: fold_letter(letter, kept) for letter in sorted(letters - kept)}
    return StrayLetters(
        {letter: fold for letter, fold in folds.items() if fold is not None},
        frozenset(letter for letter, fold in folds.items() if fold is None),
    )


def _infer_alphabet(clips_per_letter: Mapping[str, int], clips: int, language: str) -> set[str]:
    """The common letters, plus the language's own or else those of the corpus's main scripts."""
    rare_clips = max(RARE_CLIPS, RARE_SHARE * clips)
    kept = {letter for letter, count in clips_per_letter.items() if count > rare_clips}
    kept |= {"'", *_INNER_MARKS}
    if (native := native_letters(language)) is not None:
        return kept | native
    scripts: Counter[str] = Counter()
    for letter, count in clips_per_letter.items():
        scripts[_script(letter)] += count
    main_scripts = {
        script for script, count in scripts.items() if count >= MAIN_SCRIPT_SHARE * clips
    }
    script_neutral = {"COMBINING", "MODIFIER", "ZERO", "DIGIT"}
    return kept | {
        letter for letter in clips_per_letter if _script(letter) in main_scripts | script_neutral
    }


def _script(letter: str) -> str:
    word = unicodedata.name(letter, "CJK").split()[0]
    return "CJK" if word in _CJK_SCRIPTS else word


def fold_letter(letter: str, kept: set[str]) -> str | None:
    """The replacement for `letter` that uses only `kept` letters, or None if there is none."""
    if letter == "'" or unicodedata.name(letter, "").startswith("COMBINING"):
        return ""
    if letter in _INNER_MARKS:
        return " "
    base = unicodedata.normalize("NFD", letter)[0]
    for fold in (base, _EXTRA_FOLDS.get(base)):
        if fold is not None and set(fold) <= kept:
            return fold
    return None
