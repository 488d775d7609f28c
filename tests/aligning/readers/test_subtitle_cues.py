import pytest
from transcripts import read, srt, turns

from earsmith import UserError


@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        ('{\\an8}<i>Salt &amp;</i>\n<font color="red">pepper</font>', [("", "Salt & pepper")]),
        ("- Ready?\n- Not yet,\nno.", [("", "Ready?"), ("", "Not yet, no.")]),
        ("-Ready? -No.", [("", "Ready?"), ("", "No.")]),
        ("It was\n-5 degrees", [("", "It was -5 degrees")]),
        (">> Ready? >> No.", [("", "Ready?"), ("", "No.")]),
        ("[door slams]\nOLD MAN: Who (gasps) is it?", [("OLD MAN", "Who is it?")]),
        ("Remember: it is late.", [("", "Remember: it is late.")]),
        ("(a car drives off\nin the rain)", []),
        ("♪ la la la\nla la ♪", []),
        ("* Musik *\nGuten Abend.", [("", "Guten Abend.")]),
        ("in the year\n1984", [("", "in the year 1984")]),
    ],
)
def test_only_what_is_said_is_kept_of_a_cue(tmp_path, cue, expected):
    passages = read(tmp_path, "a.srt", srt([(1, 2, "Well."), (3, 4, cue)]))
    assert turns(passages) == [("", "Well."), *expected]


def test_cues_come_in_the_order_of_their_times(tmp_path):
    passages = read(tmp_path, "a.srt", srt([(5, 6.5, "Second."), (1, 2, "First.")]))
    assert [one[:4] for one in passages] == [
        ("First.", "line 6", 1, 2),
        ("Second.", "line 2", 5, 6.5),
    ]


def test_webvtt_names_voices_and_its_comments_and_identifiers_are_not_speech(tmp_path):
    content = (
        "WEBVTT - a title\n\nSTYLE\n::cue { color: red }\n\n"
        "opening\n00:01.000 --> 00:02.000 line:0\n<v.loud Ann Lee>Born in\n1984\n\n"
        "NOTE checked\nby nobody\n\n"
        "b7c1/2-0\n01:00:03.000 --> 01:00:04.000\n"
        "<v Bo>Yes.</v> <v Cy><c.red>No&nbsp;way.</c></v>\n\n"
        "01:00:05.000 --> 01:00:06.000\n<ruby>漢<rt>かん</rt></ruby>字\n2\n\n"
        "01:00:07.000 --> 01:00:08.000\nNOTE this well.\n"
    )
    passages = read(tmp_path, "a.vtt", content)
    assert turns(passages) == [
        ("Ann Lee", "Born in 1984"),
        ("Bo", "Yes."),
        ("Cy", "No way."),
        ("", "漢字 2"),
        ("", "NOTE this well."),
    ]
    assert (passages[1].place, passages[1].start) == ("line 15", 3603)


def test_a_meeting_names_its_speaker_in_each_cue(tmp_path):
    cues = [(1, 2, "Ann Lee: Hello."), (3, 4, "Bo: Hi."), (5, 6, "Ann Lee: Shall we?")]
    assert turns(read(tmp_path, "a.srt", srt(cues))) == [
        ("Ann Lee", "Hello."),
        ("Bo", "Hi."),
        ("Ann Lee", "Shall we?"),
    ]


def test_youtubes_rolling_lines_are_read_once(tmp_path):
    cues = [
        (0, 2, " \nwe<00:00:00.500><c> went</c><00:00:01.000><c> out</c>"),
        (2, 2.01, "we went out\n "),
        (2.01, 4, "we went out\nand<00:00:02.500><c> it</c><00:00:03.000><c> rained</c>"),
        (4, 4.01, "and it rained\n "),
        (4.01, 6, "and it rained\nand<00:00:04.500><c> it</c><00:00:05.000><c> rained</c>"),
    ]
    content = "WEBVTT\nKind: captions\n\n" + "".join(
        f"00:00:{start:06.3f} --> 00:00:{end:06.3f} align:start position:0%\n{text}\n\n"
        for start, end, text in cues
    )
    assert [(one.start, one.text) for one in read(tmp_path, "a.vtt", content)] == [
        (0, "we went out"),
        (2.01, "and it rained"),
        (4.01, "and it rained"),
    ]


def test_captions_that_grow_word_by_word_are_read_once(tmp_path):
    texts = ["We", "We went", "We went\nout", "out today."]
    passages = read(tmp_path, "a.srt", srt([(n, n + 1, text) for n, text in enumerate(texts)]))
    assert [one.text for one in passages] == ["We", "went", "out", "today."]


def test_a_line_that_is_said_twice_in_ordinary_subtitles_stays(tmp_path):
    texts = ["Run!", "Run!", "Where to?", "Home."]
    passages = read(tmp_path, "a.srt", srt([(n, n + 1, text) for n, text in enumerate(texts)]))
    assert [one.text for one in passages] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (srt([(1, 2, "One.")]) + "2\n00:00:03 --> 00:00:04\nTwo.\n", "line 6, has times that"),
        ("Only words.\n", "has no subtitles with times"),
        ("WEBVTT\n", "holds no words"),
    ],
)
def test_subtitles_that_cannot_be_read_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.srt", content)
