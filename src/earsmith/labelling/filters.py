"""The signs that a label is wrong. All of them work on normalised text, in any script."""

import re
import unicodedata

from rapidfuzz.distance import Levenshtein

from earsmith.labelling.journal import Candidate
from earsmith.text.normalise import Normaliser

# Ordinary speech has 10 to 18 letters a second, without its pauses. Spelling aloud has few
# letters but enough words, and a script without spaces has few words but enough letters.
MOST_LETTERS_PER_SECOND = 30
LEAST_LETTERS_PER_SECOND, LEAST_WORDS_PER_SECOND = 5, 1
# The rate of a word or two says little, so each limit is this much wider.
_SPARE_SECONDS = 1.0
# People do say "no, no, no" and "zero zero zero zero", which are shorter than this.
LEAST_LOOP_LETTERS = 28
MOST_DISAGREEMENT = 0.15

_REPEATS = re.compile(r"(.{1,80}?)\1{2,}")
# A character of these scripts is a syllable, and takes as long to say as this many letters.
_SYLLABLES = (
    (re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"), 3),  # Han
    (re.compile("[\u1200-\u167f\u3040-\u30ff\ua000-\ua48c]"), 2),  # Ethiopic to Cree, kana, Yi
)
_HANGUL = re.compile("[\uac00-\ud7a3]+")


def fault_of(candidate: Candidate, normaliser: Normaliser) -> str | None:
    """The reason to drop a clip whatever its confidence, if there is one."""
    text = normaliser(candidate.text)
    letters, seconds = letter_count(text), candidate.speech_seconds
    if not letters:
        return "no-words"
    if candidate.has_looped or is_repetitive(text):
        return "repetition"
    # The detector misses some quiet speech, so the upper limit goes by the whole clip.
    if letters > MOST_LETTERS_PER_SECOND * max(candidate.duration, _SPARE_SECONDS):
        return "too-fast"
    enough = max(letters / LEAST_LETTERS_PER_SECOND, len(text.split()) / LEAST_WORDS_PER_SECOND)
    return "too-slow" if seconds > enough + _SPARE_SECONDS else None


def letter_count(text: str) -> int:
    """The length of a normalised text without its spaces, in the letters of an alphabet."""
    text = _HANGUL.sub(lambda found: unicodedata.normalize("NFD", found[0]), text)
    extra = sum((letters - 1) * len(script.findall(text)) for script, letters in _SYLLABLES)
    return len(text) - text.count(" ") + extra


def is_repetitive(text: str) -> bool:
    """Whether something is said three times or more in a row, at some length."""
    repeats = _REPEATS.finditer(text.replace(" ", ""))
    return any(letter_count(found[0]) >= LEAST_LOOP_LETTERS for found in repeats)


def disagreement(text: str, other: str, normaliser: Normaliser) -> float:
    """The share of characters that differ. Spaces do not count, as models differ on compounds."""
    one, two = (normaliser(each).replace(" ", "") for each in (text, other))
    return Levenshtein.normalized_distance(one, two)
