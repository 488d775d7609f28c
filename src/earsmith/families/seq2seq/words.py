"""From tokens and their frames to words and segments, with their times."""

import codecs
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from earsmith.audio import speech
from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.hypothesis import Segment, Word
from earsmith.families.seq2seq.backend import Alignment
from earsmith.features.whisper_mel import FRAME_SAMPLES
from earsmith.text.whisper_tokenizer import WhisperTokenizer
from earsmith.text.words import WORD, has_unspaced
from earsmith.text.written import SENTENCE_ENDS

SEGMENT_PAUSE_SECONDS, LEAST_WORD_SECONDS = 1.0, 0.02
# A word that holds a pause of this many of the detector's frames has taken in its neighbour's time.
_PAUSE_FRAMES = 6
_SENTENCE_END = re.compile(rf"[{SENTENCE_ENDS}]\W*$")


def words_of(
    ids: Sequence[int], alignment: Alignment, stretch: speech.Stretch, tokenizer: WhisperTokenizer
) -> list[Word]:
    """Times count from the start of the recording."""
    text, token_bounds = _characters(ids, tokenizer)
    seconds = np.minimum(alignment.frames * FRAME_SAMPLES / SAMPLE_RATE, stretch.seconds)
    words, earliest, offset = [], 0.0, stretch.start / SAMPLE_RATE
    for first, end in _word_spans(text):
        # The pause after a word is mostly given to its punctuation.
        spoken = [at for at in range(first, end) if not _is_mark(text[at])] or [first]
        first_token, end_token = token_bounds[spoken[0]][0], token_bounds[spoken[-1]][1]
        start, stop = _without_pauses(seconds[first_token], seconds[end_token], stretch)
        start = max(start, earliest)
        earliest = stop = min(max(stop, start + LEAST_WORD_SECONDS), stretch.seconds)
        probabilities = alignment.probabilities[first_token:end_token]
        words.append(
            Word(
                word=text[first:end],
                start=round(offset + start, 3),
                end=round(offset + stop, 3),
                confidence=round(float(probabilities.prod() ** (1 / len(probabilities))), 4),
            )
        )
    return words


def segments_of(words: Sequence[Word], text: str, *, has_looped: bool) -> list[Segment]:
    """Sentences, which a long pause also ends. A loop is at the end of the last."""
    segments, first_word, first_character, position = list[Segment](), 0, 0, 0
    for index, word in enumerate(words, 1):
        position = text.index(word["word"], position) + len(word["word"])
        is_last = index == len(words)
        if (
            is_last
            or _SENTENCE_END.search(word["word"])
            or words[index]["start"] - word["end"] >= SEGMENT_PAUSE_SECONDS
        ):
            segments.append(
                Segment(
                    start=words[first_word]["start"],
                    end=word["end"],
                    text=text[first_character:position].strip(),
                    looped=has_looped and is_last,
                )
            )
            first_word, first_character = index, position
    return segments


def joined(texts: Sequence[str]) -> str:
    """With spaces, unless the script has none."""
    parts = list[str]()
    for text in filter(None, texts):
        is_tight = not parts or (has_unspaced(parts[-1][-2:]) and has_unspaced(text[0]))
        parts.append(text if is_tight else f" {text}")
    return "".join(parts)


def _characters(
    ids: Sequence[int], tokenizer: WhisperTokenizer
) -> tuple[str, list[tuple[int, int]]]:
    """The text, and the first and end token of each of its characters."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text, bounds, first = "", list[tuple[int, int]](), 0
    for end, token in enumerate(ids, 1):
        if piece := decoder.decode(tokenizer.bytes_of(token), final=end == len(ids)):
            text += piece
            bounds += [(first, end)] * len(piece)
            first = end
    return text, bounds


def _word_spans(text: str) -> Iterator[tuple[int, int]]:
    """In a script without spaces, a character with the marks after it counts as a word."""
    first = end = 0
    for found in WORD.finditer(text):
        if found.start() > end or not all(map(_is_mark, found[0])):
            if end:
                yield first, end
            first = found.start()
        end = found.end()
    if end:
        yield first, end


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] in "PM"


def _without_pauses(start: float, end: float, stretch: speech.Stretch) -> tuple[float, float]:
    """The alignment gives every frame to some token. This keeps the longest run of speech."""
    rate = speech.FRAMES_PER_SECOND
    first = int(start * rate)
    heard = first + np.flatnonzero(stretch.speech[first : int(end * rate) + 1] >= speech.POSSIBLE)
    if not len(heard):
        return float(start), float(end)
    run = max(np.split(heard, np.flatnonzero(np.diff(heard) > _PAUSE_FRAMES) + 1), key=len)
    return float(max(start, (run[0] - 1) / rate)), float(min(end, (run[-1] + 1) / rate))
