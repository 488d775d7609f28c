import random
from itertools import pairwise

import pytest

from earsmith.inference.cues import CUE_SECONDS, LINE_COLUMNS, PAUSE_SECONDS, cues_of
from earsmith.inference.subtitles import subtitles, text_of_subtitles
from earsmith.text.words import WORD


def timed(texts, seconds=0.3):
    """A number among the texts is a pause."""
    words, now = [], 0.0
    for text in texts:
        if isinstance(text, str):
            words.append({"word": text, "start": now, "end": now + seconds})
        now += seconds if isinstance(text, str) else text
    return words


def lines_of(words, text=""):
    return [cue.lines for cue in cues_of(words, text)]


def test_cues_end_with_sentences_and_lines_with_clauses_but_not_after_a_title():
    text = "We left before dawn. When the road ended, Mr. Brown took us up the hill by foot."
    assert lines_of(timed(text.split())) == [
        ["We left before dawn."],
        ["When the road ended,", "Mr. Brown took us up the hill by foot."],
    ]


def test_a_word_that_overflows_is_not_left_alone():
    cues = lines_of(timed(["abcde"] * 15))
    assert len(cues) == 2
    assert all(len(line.split()) > 2 for lines in cues for line in lines)


def test_a_script_without_spaces_breaks_after_its_marks_and_gains_no_spaces():
    text = "今天早上我们很早就从家里出发了，因为要去的地方离城里非常远。路上一直在下雨。"
    characters = [text[at : at + 1 + (text[at + 1] in "，。")] for at in range(len(text) - 1)]
    words = timed([one for one in characters if one[0].isalpha()], 0.2)
    assert lines_of(words, text) == [[text[:16], text[16:30]], [text[30:]]]


def test_thai_keeps_its_spaces_and_its_vowels_with_their_consonants():
    text = " ".join(["เมื่อวานนี้ฉันไปเที่ยวที่เชียงใหม่กับเพื่อนแล้วก็ได้กินข้าวซอยที่ร้านเล็กๆ"] * 2)
    lines = [line for cue in lines_of(timed(WORD.findall(text), 0.1), text) for line in cue]
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert not any(line[0] in "ื่้ัีิ็าๆ" or line[-1] in "เแไใ" for line in lines)


@pytest.mark.parametrize("seed", range(30))
def test_phrases_that_fit_a_line_are_never_divided_and_all_limits_hold(seed):
    chance, texts, phrase_ends = random.Random(seed), [], set()
    marks = [",", "."] if seed % 2 else [""]
    for number in range(40):
        phrase = ["x" * chance.randint(1, 6) for _ in range(chance.randint(2, 5))]
        phrase[-1] += f"{number}{chance.choice(marks)}"
        phrase_ends.add(phrase[-1])
        for word in phrase:
            texts += [word, chance.uniform(0, 0.04)]
        texts.append(chance.choice([0.0 if seed % 2 else 0.3, 0.5, 2.0]))
    words = timed(texts, chance.uniform(0.15, 0.5))
    text = " ".join(word["word"] for word in words)
    cues = cues_of(words, text)
    for cue in cues:
        assert cue.end - cue.start <= CUE_SECONDS
        assert 1 <= len(cue.lines) <= 2
        assert all(len(line) <= LINE_COLUMNS and " " in line for line in cue.lines)
        assert cue.lines[-1].split()[-1] in phrase_ends
        own = [word for word in words if cue.start <= word["start"] < cue.end - 0.1]
        assert all(b["start"] - a["end"] <= PAUSE_SECONDS for a, b in pairwise(own))
    for kind in ("srt", "vtt"):
        assert text_of_subtitles(subtitles(words, words[-1]["end"], kind, text), kind) == text
