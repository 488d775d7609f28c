import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transcripts import read, srt, turns

from earsmith import UserError
from earsmith.aligning.readers import MAX_PLAIN_CHARACTERS
from earsmith.aligning.readers.plain_text import plain_passages

PARAGRAPH = (
    "The ferry left the harbour (as it did on every working day) a little before seven, and "
    "nobody on the quay looked up to see it go"
)


def test_wrapped_lines_join_into_paragraphs_that_keep_their_breaks():
    wrapped = textwrap.fill(PARAGRAPH, 50)
    passages = plain_passages(f"CHAPTER I: The Ferry\n\n{wrapped}\n\n* * *\n\n{wrapped}\n")
    assert [(one.place, one.text) for one in passages] == [
        ("line 1", "CHAPTER I: The Ferry"),
        ("lines 3-5", wrapped),
        ("lines 9-11", wrapped),
    ]


def test_each_sentence_on_a_line_of_its_own_has_its_own_place():
    passages = plain_passages("It rained all day.\nWe stayed at home.\nNobody came to call.")
    assert [one.place for one in passages] == ["line 1", "line 2", "line 3"]


def test_one_line_may_hold_the_whole_text(tmp_path):
    text = " ".join([PARAGRAPH] * 8_000)
    assert [one.text for one in read(tmp_path, "a.txt", text)] == [text]


@given(st.lists(st.text("abcé,.'", min_size=1, max_size=9).map("w".__add__)), st.integers(10, 200))
def test_no_word_is_lost_or_moved_at_any_width(words, width):
    text = textwrap.fill(" ".join(words), width, break_long_words=False)
    assert " ".join(one.text for one in plain_passages(text)).split() == words


def test_a_word_that_the_margin_broke_is_whole_again():
    text = "An example of a rather well-\nknown kind is this last exam-\nple of ours"
    assert [one.text for one in plain_passages(text)] == [
        "An example of a rather well-known kind is this last example of ours"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Anna: So, why? [laughs]\nJan van Dam: She said: go (coughs) home.\nAnna: Oh.",
        "[00:01] Anna: So, why?\n\n[00:04] Jan van Dam: She said: go home.\n\n[00:09] Anna: Oh.",
        "00:00:01 Anna: So, why?\n00:00:04 Jan van Dam: She said: go home.\n00:00:09 Anna: Oh.",
        "Anna  0:01\nSo, why?\n\nJan van Dam  0:04\nShe said: go home.\n\nAnna  0:09\nOh.",
        "Anna (00:01):\nSo, why?\nJan van Dam (00:04):\nShe said: go home.\nAnna (00:09):\nOh.",
        "Anna:\tSo <laugh>, why? #00:00:04-2#\n[Jan van Dam]: She said: go ((hm)) home.\nAnna: Oh.",
    ],
)
def test_an_interview_loses_its_names_times_and_notes(text):
    assert turns(plain_passages(text)) == [
        ("Anna", "So, why?"),
        ("Jan van Dam", "She said: go home."),
        ("Anna", "Oh."),
    ]


def test_prose_keeps_what_only_looks_like_a_name_or_a_stamp():
    lines = ["It was late.", "Note: bring a coat.", "10:30 was the hour.", "He said: no.", "Fine."]
    assert turns(plain_passages("\n".join(lines))) == [("", line) for line in lines]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1251"])
def test_a_file_from_windows_reads_like_a_clean_one(tmp_path, encoding):
    content = "Привет, мир.\r\nКак дела?\r\n".encode(encoding)
    passages = read(tmp_path, "a.TXT", content, language="ru")
    assert [one.text for one in passages] == ["Привет, мир.", "Как дела?"]


def test_subtitles_that_are_saved_as_txt_are_read_as_subtitles(tmp_path):
    [passage] = read(tmp_path, "a.txt", srt([(1, 2, "Hello.")]))
    assert (passage.text, passage.start) == ("Hello.", 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no words"),
        ("[music]\n...\n", "holds no words"),
        (r"{\rtf1\ansi Hello}", "is a document"),
        (None, "not text|is not UTF"),
    ],
)
def test_a_file_without_plain_words_is_refused(tmp_path, content, message):
    content = b"RIFF" + bytes(range(1, 128)) * 9 + b"\0data" if content is None else content
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.txt", content)


def test_a_text_past_the_limit_is_refused(tmp_path):
    with pytest.raises(UserError, match="more than 5,000,000 characters"):
        read(tmp_path, "a.txt", "a" * (MAX_PLAIN_CHARACTERS + 1))
